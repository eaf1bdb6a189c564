"""The windows and weights of one axis of a resize whose sizes are traced.

`ffi/regions/resampling.h` has the same formulas, and explains them. Here positions are exact in
32-bit integers. A formula that rounds in doubles is followed only if JAX has them, and is otherwise
replaced by its exact form, which differs at ties.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.tree_util import Partial

from jaxops.plans.filters import FIXED_BITS
from jaxops.plans.rule import FixedPoint, Origin, Rule, Weighing
from jaxops.reference.rounding import unfused

_MOST_TERMS, _PEAK_OUTPUTS, _FLAT_STRETCH, _SLIVER = 8192, 512, 256, 1e-3
_FARTHEST = 2.0**31 - 128  # the last float32 that an int32 holds


class Weights(NamedTuple):
    """Output `o` weighs input `base[o] + t` by `share(t)[o]`, for `t` from `first[o]` to `end[o]`.

    Those are its taps in the image, and `outside` is what its taps on the fill weigh. Every array,
    those that `share` holds included, has an entry for each output.
    """

    base: jax.Array
    first: jax.Array
    end: jax.Array
    outside: jax.Array
    share: Partial


class _Taps(NamedTuple):
    """Windows from `base + first` to `base + end`, and the `raw` weight of a tap of each.

    With no filter they have a `total`, and all but the first and the last tap weigh 1.
    """

    base: jax.Array
    first: jax.Array
    end: jax.Array
    raw: Partial
    total: jax.Array | None = None


def real_dtype() -> np.dtype:
    return jax.dtypes.canonicalize_dtype(np.float64)


def weigh(rule: Rule, o: Any, n: Any, m: Any, low: Any, high: Any, grows: Any) -> Weights:
    """The weights of outputs `o` of `m`, over `n` inputs. The image has `[low, high)`."""
    # XLA would turn a division by what it sees to be constant into a product, which is not exact.
    n, m = lax.optimization_barrier((n, m))
    t = _filtered(rule, o, n, m) if rule.filter else _flat(rule, o, n, m, grows)
    real = real_dtype()
    inside = [jnp.clip(_integer(bound), low - t.base, high - t.base) for bound in (t.first, t.end)]
    first, end = t.first.astype(real), t.end.astype(real)
    if not rule.clamps:
        first = jnp.maximum(first, -t.base.astype(real))
        end = jnp.minimum(end, (n - t.base).astype(real))
    bounds = jnp.stack([first, *(bound.astype(real) for bound in inside), end])
    lengths = jnp.where((inside[0] < inside[1])[None], jnp.diff(bounds, axis=0), 0)
    lengths = lengths.at[1].set((inside[1] - inside[0]).astype(real))
    if t.total is None:
        before, within, after = _masses(t, bounds[:3], lengths)
        total = before + within + after
        total = jnp.where(total == 0, 1, total)
        outside = jnp.where(low > 0, before, 0) + jnp.where(high < n, after, 0)
    else:
        total, head, tail = t.total, t.raw(t.first), t.raw(t.end - 1)
        outside = jnp.where(t.first < inside[0], (inside[0] - t.first - 1).astype(real) + head, 0)
        outside += jnp.where(t.end > inside[1], (t.end - inside[1] - 1).astype(real) + tail, 0)

    def share(raw: Any, edges: Any, total: Any, tap: jax.Array) -> jax.Array:
        return (
            sum((jnp.where(tap == edge, clamped, 0) for edge, clamped in edges), raw(tap)) / total
        )

    edges = [(-t.base, before), (n - 1 - t.base, after)] if rule.clamps else []
    return Weights(
        t.base, inside[0], inside[1], outside / total, Partial(share, t.raw, edges, total)
    )


def fraction_bits(rule: Rule, n: jax.Array, m: jax.Array) -> jax.Array:
    """The bits after the point of the fixed-point weights of each axis."""
    if rule.fixed == FixedPoint.LONG:
        return jnp.full_like(n, FIXED_BITS)
    flat = (n // m >= _FLAT_STRETCH) & rule.stretches
    k = jnp.arange(_PEAK_OUTPUTS, dtype=np.int32)[None]
    o = jnp.clip(jnp.concatenate([k + 0 * m[:, None], m[:, None] - 1 - k], 1), 0, m[:, None] - 1)
    n, m = (jnp.repeat(x, o.shape[1]) for x in (jnp.where(flat, m, n), m))
    w = weigh(rule, o.ravel(), n, m, 0 * n, n, False)
    taps = jnp.stack([w.first, w.end - 1, *(jnp.clip(tap, w.first, w.end - 1) for tap in (0, 1))])
    peak = jax.vmap(w.share)(taps).reshape(-1, *o.shape).max((0, 2))
    bits = jnp.floor(jnp.log2(32767.5 / peak)).astype(np.int32)
    return jnp.where(flat, FIXED_BITS, jnp.clip(bits, 1, FIXED_BITS))


def loop_sum(
    count: jax.Array, zeros: jax.Array, term: Callable[[jax.Array], jax.Array]
) -> jax.Array:
    """Sums `term(k)` for `k` up to the largest `count`. Floats carry what each addition loses."""

    def add(k: jax.Array, sums: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        part = term(k) + sums[1]
        total = sums[0] + part
        return total, jnp.where(jnp.isfinite(total), part - (total - sums[0]), jnp.zeros_like(part))

    return lax.fori_loop(jnp.int32(0), count.max(), add, (zeros, zeros))[0]


def _masses(t: _Taps, first: jax.Array, lengths: jax.Array) -> jax.Array:
    """The sums of runs of taps. Long runs are sampled, but for the middle one, in the image."""
    most = np.array([[_MOST_TERMS], [np.inf], [_MOST_TERMS]], lengths.dtype)
    terms = jnp.minimum(lengths, most)
    step = jnp.where(terms < lengths, lengths / _MOST_TERMS, 1)
    raw = jax.tree.map(lambda number: number[None], t.raw)

    def term(k: jax.Array) -> jax.Array:
        k = k.astype(step.dtype)
        return jnp.where(k < terms, raw(first + (step - 1) / 2 + k * step), 0)

    return loop_sum(_integer(terms), jnp.zeros_like(terms), term) * step


def _integer(x: jax.Array) -> jax.Array:
    return x if x.dtype == np.int32 else jnp.clip(x, -_FARTHEST, _FARTHEST).astype(np.int32)


def _divided(o: jax.Array, n: jax.Array, m: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The quotient and the remainder of `o * n` by `m`, in uint32, for `o` up to `m`."""
    o, n, m = (x.astype(np.uint32) for x in (o, n, m))

    def reduced(whole: jax.Array, rest: jax.Array) -> tuple[jax.Array, jax.Array]:
        return whole + (rest >= m).astype(np.uint32), jnp.where(rest >= m, rest - m, rest)

    def step(i: jax.Array, found: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        whole, rest = reduced(2 * found[0], 2 * found[1])
        return reduced(whole, rest + (n >> (30 - i).astype(np.uint32) & 1) * o)

    zero = 0 * (o + n + m)
    return lax.fori_loop(0, 31, step, (zero, zero))


def _edges(o: jax.Array, n: jax.Array, m: jax.Array) -> tuple[jax.Array, jax.Array]:
    """`_divided` for where each output begins, and for where it ends."""
    return _divided(jnp.stack([o, o + 1]), n[None], m[None])


def _starts_on_input(origin: Origin, m: jax.Array) -> jax.Array:
    return (origin == Origin.INPUT) | ((origin == Origin.INPUT_IF_ALONE) & (m == 1))


def _centres(origin: Origin, o: Any, n: Any, m: Any) -> tuple[jax.Array, jax.Array]:
    """Each output's centre as `whole + rest / (2 m)`, where `whole` may be -1."""
    whole, rest = _divided(o, n, m)
    on_input = _starts_on_input(origin, m)
    n, m = n.astype(np.uint32), m.astype(np.uint32)
    more, later = jnp.divmod(rest + n // 2, m)
    later = 2 * later + n % 2  # the centre is half an input before this
    back = later < m
    moved = (whole + more).astype(np.int32) - back.astype(np.int32)
    return (
        jnp.where(on_input, whole.astype(np.int32), moved),
        jnp.where(on_input, 2 * rest, jnp.where(back, later + m, later - m)),
    )


def _filtered(rule: Rule, o: Any, n: Any, m: Any) -> _Taps:
    real, filter = real_dtype(), rule.filter
    assert filter is not None
    if rule.weighing == Weighing.BOX and real != np.float64:
        return _box(o, n, m)
    whole, rest = _centres(rule.origin, o, n, m)
    base = jnp.maximum(whole, 0)
    width = (jnp.maximum(n, m) if rule.stretches else m).astype(real)
    if real == np.float64 and (rule.fixed or rule.weighing == Weighing.BOX):
        n, m, index = n.astype(real), m.astype(real), base.astype(real)
        shift = jnp.where(_starts_on_input(rule.origin, m), (m - n) / (2 * m), 0)
        centre = unfused((o.astype(real) + 0.5) * (n / m)) + shift
        stretch = unfused(width / m)
        reach = unfused(filter.radius * stretch)
        first, end = (jnp.floor(unfused(centre + side) + 0.5) - index for side in (-reach, reach))

        def rounded(index: Any, centre: Any, shrink: Any, tap: jax.Array) -> jax.Array:
            return filter.weight((index + tap.astype(real) - centre + 0.5) * shrink)

        return _Taps(base, first, end, Partial(rounded, index, centre, 1 / stretch))

    unit = 2 * m.astype(real)
    rest = jnp.where(whole < 0, -(2 * m.astype(np.uint32) - rest).astype(real), rest.astype(real))
    reach = filter.radius * 2 * width

    def exact(unit: Any, rest: Any, stretched: Any, tap: jax.Array) -> jax.Array:
        distance = tap.astype(real) * unit - rest
        nearest = jnp.round(distance / stretched)  # at which a weight is exactly 0 or 1
        on_knot = nearest * stretched == distance
        return filter.weight(jnp.where(on_knot, nearest, distance / stretched))

    first, end = jnp.floor((rest - reach) / unit) + 1, jnp.ceil((rest + reach) / unit)
    return _Taps(base, first, end, Partial(exact, unit, rest, 2 * width))


def _run(first: Any, count: Any, head: Any = 1, tail: Any = 1, total: Any = None) -> _Taps:
    """`count` taps that weigh 1, but for the first and the last."""
    first, count = first.astype(np.int32), count + jnp.zeros_like(first, np.int32)
    head, tail, total = (
        jnp.broadcast_to(jnp.asarray(x).astype(real_dtype()), first.shape)
        for x in (head, tail, count if total is None else total)
    )

    def raw(head: Any, tail: Any, count: Any, tap: jax.Array) -> jax.Array:
        return jnp.where(tap == 0, head, jnp.where(tap == count - 1, tail, 1))

    return _Taps(first, jnp.zeros_like(count), count, Partial(raw, head, tail, count), total)


def _box(o: Any, n: Any, m: Any) -> _Taps:
    """The inputs whose centres an output covers, or if it covers less than one, the nearest."""
    whole, rest = _edges(o, n, m)
    first, end = (whole + (2 * rest >= m.astype(np.uint32)[None]).astype(np.uint32)).astype(
        np.int32
    )
    nearest = _rounded_centres(Weighing.FLOOR, 0.5, Origin.EDGE, o, n, m)
    return _run(jnp.where(n < m, nearest, first), jnp.where(n < m, 1, end - first))


def _flat(rule: Rule, o: Any, n: Any, m: Any, grows: Any) -> _Taps:
    """Means and picks."""
    real = real_dtype()
    if rule.picks:
        return _run(jnp.where(n == m, o, jnp.clip(_picked(rule, o, n, m), 0, n - 1)), 1)
    (first, last), (rest, more) = _edges(o, n, m)
    count = (last - first).astype(np.int32) + (more > 0).astype(np.int32)
    if rule.weighing == Weighing.TOUCHED:
        return _run(first, count)
    first, outputs, inputs = first.astype(np.int32), m.astype(real), n.astype(real)
    total = inputs / outputs
    head = jnp.where(count == 1, total, (m - rest.astype(np.int32)).astype(real) / outputs)
    tail = jnp.where(more > 0, more.astype(real) / outputs, 1)
    if rule.weighing == Weighing.OVERLAP:
        return _run(first, count, head, tail, total)

    beyond = (rest.astype(np.int32) - m + n).astype(real) / inputs
    if real == np.float64:
        scale = unfused(outputs / inputs)
        stride = unfused(1 / scale)
        start = unfused(o.astype(real) * stride)
        stop, cell = jnp.minimum(start + stride, inputs), jnp.minimum(jnp.floor(start), inputs - 1)
        end = jnp.maximum(jnp.ceil(stop), cell + 1)
        first, count = cell.astype(np.int32), (end - cell).astype(np.int32)
        head, tail, total = jnp.minimum(cell + 1, stop) - start, stop - (end - 1), stop - start
        beyond = o.astype(real) + 1 - unfused((cell + 1) * scale)
    two = first < n - 1
    second = jnp.where(two & (beyond > 0.5 / inputs), beyond.astype(np.float32) % 1, 0).astype(real)
    return _run(
        first,
        jnp.where(grows, 1 + two.astype(np.int32), count),
        jnp.where(grows, 1 - second, jnp.where(head > _SLIVER, head, 0)),
        jnp.where(grows, second, jnp.where(tail > _SLIVER, tail, 0)),
        jnp.where(grows, 1, total),
    )


def _picked(rule: Rule, o: Any, n: Any, m: Any) -> jax.Array:
    kind, shift = rule.weighing, rule.parameter
    if kind in (Weighing.FLOOR, Weighing.CEILING):
        return _rounded_centres(kind, shift, rule.origin, o, n, m)
    single = kind in (Weighing.SINGLE_PRODUCT, Weighing.SINGLE_QUOTIENT)
    if not single and real_dtype() != np.float64:
        if kind == Weighing.DOUBLE_PRODUCT:
            return _rounded_centres(Weighing.FLOOR, 0, Origin.INPUT, o, n, m)
        return _rounded_centres(Weighing.FLOOR, 0.5, Origin.EDGE, o, n, m)
    o, n, m = (x.astype(np.float32 if single else np.float64) for x in (o, n, m))
    if kind == Weighing.SINGLE_PRODUCT:
        position = (o + shift) * unfused(n / m)
    elif kind == Weighing.SINGLE_QUOTIENT:
        position = o / unfused(m / n)
    elif kind == Weighing.DOUBLE_PRODUCT:
        position = o * unfused(1 / unfused(m / n))
    else:
        position = _running_sum(o, n / m)
    return position.astype(np.int32)  # which saturates


def _rounded_centres(kind: Weighing, shift: float, origin: Origin, o: Any, n: Any, m: Any) -> Any:
    whole, rest = _centres(origin, o, n, m)
    half = m.astype(np.uint32)
    if kind == Weighing.FLOOR:
        return whole + (rest >= half).astype(np.int32) if shift else whole
    return whole + (rest > (half if shift else 0)).astype(np.int32)


def _running_sum(steps: jax.Array, stride: jax.Array) -> jax.Array:
    def above(x: jax.Array) -> jax.Array:
        """The next power of two."""
        bits = lax.bitcast_convert_type(x, np.int64)
        return lax.bitcast_convert_type((bits >> 52) + 1 << 52, np.float64)

    def advance(state: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, jax.Array]:
        total, steps = state
        top = above(total)
        total, steps = jnp.where(steps > 0, total + stride, total), jnp.maximum(steps - 1, 0)
        step = unfused(total + stride) - total
        jumps = jnp.clip(jnp.floor((top - total) / step) - 1, 0, steps)
        return total + jumps * step, steps - jumps

    return lax.while_loop(lambda state: (state[1] > 0).any(), advance, (stride / 2, steps))[0]
