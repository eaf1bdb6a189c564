"""Weighted windows. An axis that is not regular gathers its taps."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import dtypes
from jaxops.plans.axis import Axis, Floats
from jaxops.plans.filters import FIXED_BITS
from jaxops.plans.plan import Plan
from jaxops.reference.regular import Windows, repeating_axes, sliding_axes
from jaxops.reference.sliding import addition, long_sum, slide, spread
from jaxops.reference.taps import align, taps_of, weighed

# Up to this many taps are gathered and added a few at a time, so that no array holds them all.
_MOST_LOOPED, _UNROLLED = 128, 8


def _sum(x: jax.Array, position: int, axis: Axis, weights: Floats) -> jax.Array:
    taps = taps_of(axis)
    weight = taps.weights(weights, x.dtype)
    if axis.taps > _MOST_LOOPED:
        return long_sum(weighed(x, taps.index, weight, position), position)
    return jax.lax.scan(
        lambda total, tap: (total + weighed(x, tap[0], tap[1], position), None),
        weighed(x, taps.index[:, 0], weight[:, 0], position),
        (taps.index.T[1:], weight.T[1:]),
        unroll=_UNROLLED,
    )[0]


def weighted(x: jax.Array, plan: Plan, dtype: np.dtype, transposed: bool = False) -> jax.Array:
    x = x.astype(dtypes.sum_dtype(x.dtype, dtype))
    sliding, repeating = sliding_axes(plan), repeating_axes(plan)
    others = [
        (p, a.T if transposed else a) for p, a in plan.placed() if p not in sliding | repeating
    ]
    summed, copied = (repeating, sliding) if transposed else (sliding, repeating)
    x = _scaled(slide(x, summed, addition(x.dtype)), plan, sliding)
    for position, axis in sorted(others, key=lambda placed: placed[1].m / placed[1].n):
        x = _sum(x, position, axis, axis.weights)
    return dtypes.rounded(spread(x, copied), dtype)


def scattered(g: jax.Array, position: int, axis: Axis) -> jax.Array:
    """Adds each output, weighted, to its window: a transpose that needs no table of its own."""
    taps, g = taps_of(axis), jnp.expand_dims(g, position)
    weight = align(taps.weights(axis.weights, g.dtype), g, position)
    after = g.shape[g.ndim + position + 1 :]
    zeros = jnp.zeros_like(g, shape=(*g.shape[: position - 1], axis.n, *after))
    cells = zeros.at[..., taps.index, *[slice(None)] * len(after)]
    return cells.add(jnp.where(weight != 0, g * weight, 0), mode="promise_in_bounds")


def _scaled(sums: jax.Array, plan: Plan, sliding: Windows) -> jax.Array:
    """Multiplies the sum of each sliding window by its one weight."""
    axes = [(position, axis) for position, axis in plan.placed() if position in sliding]
    factor = 1.0
    for position, axis in axes:
        if (axis.weights == axis.weights[0]).all():
            factor *= float(axis.weights[0])
        else:
            sums *= align(_of_outputs(axis, axis.weights.astype(sums.dtype)), sums, position)
    return sums * factor


def _of_outputs(axis: Axis, values: np.ndarray) -> jax.Array:
    """Each output's entry of `values`, which is laid out like the axis's weights."""
    return jnp.asarray(values)[taps_of(axis).weight_index[:, 0]]


def integer_mean(x: jax.Array, plan: Plan) -> jax.Array:
    """An exact mean without 64-bit integers.

    A float mean gives the quotient to within a few units. The int32 sum may wrap around, but the
    remainder that is left by that quotient is small, and so comes out exact.
    """
    guess = jnp.rint(weighted(x, plan, np.dtype(np.float32))).astype(np.int32)
    sliding = sliding_axes(plan)
    total, divisors = slide(x.astype(np.int32), sliding, addition(np.dtype(np.int32))), []
    for position, axis in plan.placed():
        if position not in sliding:
            total = _sum(total, position, axis, np.ones_like(axis.weights))
        divisor = _of_outputs(axis, np.rint(1 / axis.weights).astype(np.int32))
        divisors.append(align(divisor, x, position))
    divisor = math.prod(divisors[1:], start=divisors[0])
    correction, remainder = jnp.divmod(total - guess * divisor, divisor)
    floor, excess = guess + correction, remainder - (divisor - remainder)
    up = (excess > 0) | ((excess == 0) & (floor >= 0))
    return (floor + up.astype(np.int32)).astype(x.dtype)


def fixed_point(x: jax.Array, plan: Plan) -> jax.Array:
    for position, axis in plan.placed():
        if axis != Axis.identity(axis.n):
            total = _sum(x.astype(np.int32), position, axis, axis.weights * 2**FIXED_BITS)
            x = jnp.clip((total + 2 ** (FIXED_BITS - 1)) >> FIXED_BITS, 0, 255).astype(np.uint8)
    return x
