"""Resized crops, one axis at a time. Both passes loop over the taps of the widest window."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops import dtypes
from jaxops.fill import Fill
from jaxops.layout import Layout
from jaxops.plans.plan import Shape
from jaxops.plans.rule import Rule
from jaxops.reference.resampling import Weights, fraction_bits, loop_sum, weigh
from jaxops.reference.shapes import mapped, resized
from jaxops.reference.taps import align, gather, weighed


@jax.tree_util.register_dataclass
@dataclasses.dataclass(frozen=True)
class _Axis:
    """Output `o` reads the cells from `first[o]` to `end[o]`. Neither ever goes back."""

    first: jax.Array
    end: jax.Array
    weights: Weights
    bits: jax.Array | None
    position: int = dataclasses.field(default=0, metadata={"static": True})

    def __getitem__(self, outputs: Any) -> _Axis:
        return jax.tree.map(lambda array: array[outputs], self)

    def weight(self, cell: jax.Array) -> jax.Array:
        """The weight that each output gives its `cell`, which is 0 outside its window."""
        inside = (cell >= self.first) & (cell < self.end)
        return jnp.where(inside, self.weights.share(self.weights.first + (cell - self.first)), 0)


def resized_crop(
    x: jax.Array,
    guide: jax.Array,
    layout: Layout,
    size: Shape,
    rule: Rule,
    fills: Sequence[Fill],
    fanned: bool,
) -> jax.Array:
    """If `fanned`, each image has a row of guides."""
    inner, outer = (fill.placed(layout, layout.image_rank) for fill in fills)
    sizes = layout.sizes(x.shape)

    def of_image(y: jax.Array, guide: jax.Array) -> jax.Array:
        axes = _axes(guide, layout, sizes, size, rule)
        if rule.picks:
            y = functools.reduce(lambda y, a: gather(y, a.first, a.position), axes, y)
        else:
            work = np.dtype(np.int32) if rule.fixed else dtypes.sum_dtype(x.dtype)
            apply = functools.partial(_pass, fill=inner.astype(work), ceiling=rule.ceiling)
            y = dtypes.rounded(_in_order(apply, y, axes, guide, rule), outer.dtype)
        for axis in axes:
            y = jnp.where(align(axis.first < axis.end, y, axis.position), y, outer)
        return y

    def of_fan(image: jax.Array, guides: jax.Array) -> jax.Array:
        return lax.map(functools.partial(of_image, image), guides)

    return mapped(of_fan if fanned else of_image, guide.ndim - 2 - fanned)(x, guide)


def spread(
    g: jax.Array, guide: jax.Array, layout: Layout, sizes: Shape, rule: Rule, fanned: bool
) -> jax.Array:
    """The transpose of `resized_crop`, into images of `sizes`."""
    work = dtypes.sum_dtype(g.dtype)

    def of_crop(x: jax.Array, guide: jax.Array) -> jax.Array:
        axes = _axes(guide, layout, sizes, layout.sizes(g.shape), rule)
        for axis, n in zip(axes, sizes, strict=True):
            x = _transposed_pass(x.astype(work), axis, n)
        return x

    def of_fan(crops: jax.Array, guides: jax.Array) -> jax.Array:
        zeros = jnp.zeros_like(crops, work, resized(crops.shape[1:], layout, sizes))
        return lax.scan(lambda x, step: (x + of_crop(*step), None), zeros, (crops, guides))[0]

    return mapped(of_fan if fanned else of_crop, guide.ndim - 2 - fanned)(g, guide).astype(g.dtype)


def _axes(guide: jax.Array, layout: Layout, sizes: Shape, size: Shape, rule: Rule) -> list[_Axis]:
    every = _outputs(guide, sizes, size, rule)
    ends, first = np.cumsum(size), -layout.rank - layout.inner_rank
    return [
        dataclasses.replace(every[int(end - m) : int(end)], position=first + i)
        for i, (m, end) in enumerate(zip(size, ends, strict=True))
    ]


def _outputs(guide: jax.Array, sizes: Shape, size: Shape, rule: Rule) -> _Axis:
    """The outputs of all the axes, end to end, which makes a smaller program than one for each."""

    def each(values: Any) -> jax.Array:
        return jnp.concatenate([jnp.full(m, values[i], np.int32) for i, m in enumerate(size)])

    start, n, m, offset = guide
    cells, grows = jnp.array(sizes, np.int32), (n < m).any()
    meets = (n > 0) & (m > 0) & (start < cells) & (start > -jnp.maximum(n, 0))
    start, n, m = jnp.where(meets, start, 0), jnp.where(meets, n, 1), jnp.where(meets, m, 1)
    offset = jnp.clip(jnp.where(meets, offset, m), -jnp.array(size, np.int32), m)
    bits = each(fraction_bits(rule, n, m)) if rule.fixed else None
    start, n, m, offset, cells = map(each, (start, n, m, offset, cells))

    low = jnp.maximum(-start, 0)
    high = low + jnp.minimum(n - low, cells - jnp.maximum(start, 0))
    y = jnp.concatenate([jnp.arange(outputs, dtype=np.int32) for outputs in size])
    before, after = y < -offset, y - m >= -offset
    w = weigh(rule, jnp.where(after, m - 1, jnp.maximum(y + offset, 0)), n, m, low, high, grows)
    first, end = (
        jnp.where(before, 0, jnp.where(after, cells, w.base + tap + start))
        for tap in (w.first, w.end)
    )
    return _Axis(first, end, w, bits)


def _in_order(
    apply: Callable[..., jax.Array], x: jax.Array, axes: list[_Axis], guide: jax.Array, rule: Rule
) -> jax.Array:
    """Only clipped passes have an order that matters."""
    if not rule.ceiling:
        return functools.reduce(apply, axes, x)
    if rule.reorders and len(axes) > 1:
        *axes, rows, columns = axes
        lost = jnp.maximum(guide[1], 0) - jnp.maximum(guide[2], 0)
        rows_first = (lost[-2] > 0) & (lost[-2] - jnp.maximum(lost[-1], 0) > lost[-1])
        x = jnp.where(rows_first, apply(apply(x, rows), columns), apply(apply(x, columns), rows))
    return functools.reduce(apply, axes[::-1], x)


def _pass(x: jax.Array, axis: _Axis, fill: np.ndarray, ceiling: int) -> jax.Array:
    """Sums in the dtype of `fill`, which in fixed point is int32."""

    def product(values: Any, weight: jax.Array) -> jax.Array:
        if axis.bits is not None:
            weight = lax.round(weight * (1 << axis.bits).astype(weight.dtype))
        weight = align(weight.astype(fill.dtype), x, axis.position)
        return jnp.where(weight != 0, values * weight, 0)

    def term(k: jax.Array) -> jax.Array:
        values = gather(x, axis.first + k, axis.position).astype(fill.dtype)
        return product(values, axis.weight(axis.first + k))

    y = loop_sum(axis.end - axis.first, _zeros(x, axis, len(axis.first), fill.dtype), term)
    y += product(fill, axis.weights.outside)
    if axis.bits is not None:
        y = (y + (1 << axis.bits[0] - 1)) >> axis.bits[0]
    return jnp.clip(y, 0, ceiling) if ceiling else y


def _transposed_pass(g: jax.Array, axis: _Axis, n: int) -> jax.Array:
    cell = jnp.arange(n, dtype=np.int32)
    search = jax.vmap(lambda bounds: jnp.searchsorted(bounds, cell, "right").astype(np.int32))
    first, end = search(jnp.stack([axis.end, axis.first]))

    def term(k: jax.Array) -> jax.Array:
        o = jnp.minimum(first + k, len(axis.first) - 1)
        weight = jnp.where(first + k < end, axis[o].weight(cell), 0).astype(g.dtype)
        return weighed(g, o, weight, axis.position)

    return loop_sum(end - first, _zeros(g, axis, n, g.dtype), term)


def _zeros(x: jax.Array, axis: _Axis, length: int, dtype: np.dtype) -> jax.Array:
    """Zeros like `x`, but for the length of `axis`."""
    shape = list(x.shape)
    shape[axis.position] = length
    return jnp.zeros_like(x, dtype, tuple(shape))
