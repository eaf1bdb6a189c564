"""Maximum windows.

A winner is the maximum of pairs of a value and its flat index. Their order is total, so the pairs
can be combined along one axis after another, as the values can.
"""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops import dtypes
from jaxops.plans.axis import MAX_LENGTH
from jaxops.plans.plan import Plan
from jaxops.reference.regular import overlap, sliding_axes
from jaxops.reference.sliding import Monoid, slide, spread, total
from jaxops.reference.taps import Taps, align, gather, taps_of

_NO_CELL = np.int32(MAX_LENGTH)


def _tie(a: jax.Array, b: jax.Array) -> jax.Array:
    return (a == b) | ((a != a) & (b != b))


def _larger(a: jax.Array, b: jax.Array) -> jax.Array:
    return lax.select((a > b) | (a != a), a, b)


def _earlier_maximum(a: tuple[jax.Array, ...], b: tuple[jax.Array, ...]) -> tuple[jax.Array, ...]:
    (u, i), (v, j) = a, b
    wins = lax.select(_tie(u, v), i < j, (u > v) | (u != u))
    return lax.select(wins, u, v), lax.select(wins, i, j)


def _cells(x: jax.Array, identity: Any, taps: Taps, position: int) -> jax.Array:
    values = gather(x, taps.index, position)
    return jnp.where(align(taps.live, values, position), values, identity)


def _combined(x: Any, plan: Plan, monoid: Monoid) -> Any:
    sliding = sliding_axes(plan)
    x = slide(x, sliding, monoid)
    for position, axis in plan.placed():
        if position not in sliding:
            cells = functools.partial(_cells, taps=taps_of(axis), position=position)
            x = total(jax.tree.map(cells, x, monoid.identity), [position], monoid)
    return x


def maximum(x: jax.Array, plan: Plan) -> jax.Array:
    plain, careful = (
        functools.partial(_combined, plan=plan, monoid=Monoid(dtypes.lowest(x.dtype), combine))
        for combine in (lax.max, _larger)
    )
    if not dtypes.is_float(x.dtype):
        return plain(x)

    def on_a_cpu(x: jax.Array) -> jax.Array:
        """XLA's vectorised maxima drop NaN there, and the others are several times slower."""
        return lax.cond(jnp.isnan(x.sum()), careful, plain, x)

    return lax.platform_dependent(x, cpu=on_a_cpu, default=plain)


def with_winners(x: jax.Array, plan: Plan, form: np.dtype) -> tuple[jax.Array, jax.Array]:
    """The maxima, and their winners in one of the forms of `ffi/maximum.h`."""
    pairs = Monoid((dtypes.lowest(x.dtype), _NO_CELL), _earlier_maximum)
    y, index = _combined((x, _flat_index(x, plan)), plan, pairs)
    if form == np.int32:
        return y, jnp.where(index == _NO_CELL, -1, index)
    code, radix = jnp.zeros_like(index), 1
    for position, axis in reversed(plan.placed()):
        index, cell = _divmod(index, axis.n)
        code += (cell - align(taps_of(axis).index[:, 0], y, position)) // axis.step * radix
        radix *= axis.taps
    return y, jnp.where(_occupied(y, plan), code, 0).astype(form)


def _flat_index(x: jax.Array, plan: Plan) -> jax.Array:
    """Each cell's position in its plane."""
    index = jnp.zeros_like(x, np.int32)
    for position, axis in plan.placed():
        index = index * axis.n + align(jnp.arange(axis.n, dtype=np.int32), x, position)
    return index


def _divmod(a: jax.Array, b: int) -> tuple[jax.Array, jax.Array]:
    """For `a` of 0 or more, which spares the corrections of a floor."""
    return lax.div(a, np.int32(b)), lax.rem(a, np.int32(b))


def _occupied(y: jax.Array, plan: Plan) -> jax.Array:
    """Whether each window has a cell."""
    live = [align(taps_of(axis).live[:, 0], y, position) for position, axis in plan.placed()]
    return functools.reduce(jnp.logical_and, live)


def _as_index(winners: jax.Array, plan: Plan) -> jax.Array:
    """Winners of either form as flat indices."""
    if winners.dtype == np.int32:
        return winners
    code, index, pitch = winners.astype(np.int32), jnp.zeros_like(winners, np.int32), 1
    for position, axis in reversed(plan.placed()):
        code, tap = _divmod(code, axis.taps)
        index += (align(taps_of(axis).index[:, 0], index, position) + tap * axis.step) * pitch
        pitch *= axis.n
    return index


def pick(t: jax.Array, winners: jax.Array, plan: Plan) -> jax.Array:
    index = _as_index(winners, plan)

    def flatten(x: jax.Array) -> jax.Array:
        begin, end = x.ndim - plan.core_rank, x.ndim - plan.inner_rank
        return x.reshape(*x.shape[:begin], math.prod(x.shape[begin:end]), *x.shape[end:])

    picked = jnp.take_along_axis(flatten(t), flatten(index), -1 - plan.inner_rank, mode="clip")
    return jnp.where(_occupied(index, plan), picked.reshape(index.shape), 0)


def route(g: jax.Array, winners: jax.Array, plan: Plan) -> jax.Array:
    sliding = sliding_axes(plan)
    if len(sliding) == len(plan.axes) and not overlap(sliding):  # no sums, and so no scatter
        g, index = spread(g, sliding), spread(_as_index(winners, plan), sliding)
        return jnp.where(index == _flat_index(g, plan), g, 0)
    wide = g.astype(dtypes.sum_dtype(g.dtype))
    like = jnp.zeros_like(wide, shape=plan.source_shape(g.shape))
    (routed,) = jax.linear_transpose(lambda t: pick(t, winners, plan), like)(wide)
    return routed.astype(g.dtype)


def ties(values: jax.Array, keys: jax.Array, out_keys: jax.Array, plan: Plan) -> jax.Array:
    """Sums the values of each window whose keys tie with the window's. One step per tap."""
    taps = [(position, taps_of(axis)) for position, axis in plan.placed()]
    wide = values.astype(dtypes.sum_dtype(values.dtype))

    def add(cell: jax.Array, total: jax.Array) -> jax.Array:
        v, k, live = wide, keys, jnp.array(True)
        digits = jnp.unravel_index(cell, [axis.taps for axis in plan.axes])
        for (position, along), tap in zip(taps, digits, strict=True):
            v, k = (gather(a, along.index[:, tap], position) for a in (v, k))
            live &= align(along.live[:, tap], v, position)
        return total + jnp.where(live & _tie(k, out_keys), v, 0)

    zero = jnp.zeros_like(out_keys, wide.dtype)
    return jax.lax.fori_loop(0, plan.taps, add, zero).astype(values.dtype)
