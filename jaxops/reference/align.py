"""RoIAlign, as a matrix of weights for each axis of each box.

`ffi/regions/samples.h` has the same formulas, and explains them.
"""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import dtypes
from jaxops.plans.sampling import Sampling
from jaxops.reference.rounding import unfused

# Boxes are taken in groups whose intermediate has about this many elements.
_GROUP_ELEMENTS = 2**24


def pool(x: jax.Array, boxes: jax.Array, s: Sampling) -> jax.Array:
    """Takes `(B, stack, planes, H, W, inner)` and `(B, K, 4)` to `(B, K, planes, h, w, inner)`.

    That is for one map. A box of 6 columns has zeros unless it names an image of the stack, and
    level 0.
    """
    wide = x.astype(boxes.dtype)

    def of_group(group: jax.Array) -> jax.Array:
        rows, columns = _matrices(group, x.shape[1], s)
        partial = _contract("bkySH,bSpHWc->bkpyWc", rows, wide)
        return _contract("bkxW,bkpyWc->bkpyxc", columns, partial).astype(pooled_dtype(x.dtype))

    pooled = jax.lax.map(of_group, _grouped(boxes, _group_size(x, boxes, s)))
    return jax.lax.collapse(jnp.moveaxis(pooled, 0, 1), 1, 3)[:, : boxes.shape[1]]


def pooled_dtype(dtype: np.dtype) -> np.dtype:
    return dtype if dtypes.is_float(dtype) else np.dtype(np.float32)


def spread(g: jax.Array, boxes: jax.Array, stack: int, s: Sampling) -> jax.Array:
    """The transpose of `pool`."""

    def add(total: jax.Array, group: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        rows, columns = _matrices(group[0], stack, s)
        partial = _contract("bkxW,bkpyxc->bkpyWc", columns, group[1].astype(boxes.dtype))
        return total + _contract("bkySH,bkpyWc->bSpHWc", rows, partial), None

    images = jnp.zeros_like(g.sum((1, 3, 4)), boxes.dtype)  # sharded as the batch is
    shape = (g.shape[0], stack, g.shape[2], *s.cells[0], g.shape[-1])
    zero = jax.lax.broadcast_in_dim(images, shape, (0, 2, 5))
    size = _group_size(zero, boxes, s)
    return jax.lax.scan(add, zero, (_grouped(boxes, size), _grouped(g, size)))[0].astype(g.dtype)


def _group_size(maps: jax.Array, boxes: jax.Array, s: Sampling) -> int:
    """Leaves the batch and the stack out, which may be symbolic."""
    channels, (height, width) = maps.shape[2] * maps.shape[-1], s.cells[0]
    each = s.bins[0] * (width * channels + height) + s.bins[1] * width
    groups = math.ceil(boxes.shape[1] / max(1, _GROUP_ELEMENTS // each))
    return math.ceil(boxes.shape[1] / groups) if groups else 1


def _grouped(x: jax.Array, size: int) -> jax.Array:
    """Takes `(B, K, ...)` to `(groups, B, size, ...)`, padded with zeros."""
    x = jnp.pad(x, [(0, 0), (0, -x.shape[1] % size)] + [(0, 0)] * (x.ndim - 2))
    return jnp.moveaxis(x.reshape(x.shape[0], x.shape[1] // size, size, *x.shape[2:]), 1, 0)


def _contract(formula: str, weights: jax.Array, x: jax.Array) -> jax.Array:
    """A product with weights of 0 or more, in which a zero weight stops a NaN or an infinity."""
    product = functools.partial(jnp.einsum, formula, precision="highest")

    def with_care() -> jax.Array:
        live = (weights > 0).astype(x.dtype)
        total = product(weights, jnp.where(jnp.isfinite(x), x, 0))
        for infinity in (np.inf, -np.inf):  # a NaN counts as both
            reached = product(live, ((x == infinity) | jnp.isnan(x)).astype(x.dtype))
            total += jnp.where(reached > 0, infinity, jnp.zeros_like(total))
        return total

    return jax.lax.cond(jnp.isfinite(x).all(), lambda: product(weights, x), with_care)


def _matrices(boxes: jax.Array, stack: int, s: Sampling) -> tuple[jax.Array, jax.Array]:
    """The weights of the rows, `(B, K, h, stack, H)`, and of the columns, `(B, K, w, W)`."""
    x1, y1, x2, y2, *place = jnp.split(boxes[..., None, :], boxes.shape[-1], axis=-1)
    rows, columns = (
        _weights(_samples(begin, end, n, bins, s), n)
        for begin, end, n, bins in zip((y1, x1), (y2, x2), s.cells[0], s.bins, strict=True)
    )
    if not place:
        return rows[..., None, :], columns
    own = (place[0] == jnp.arange(stack, dtype=boxes.dtype)[None, None, None]) & (place[1] == 0)
    return jnp.where(own[..., None], rows[..., None, :], 0), columns


def _samples(
    begin: jax.Array, end: jax.Array, n: int, bins: int, s: Sampling
) -> tuple[jax.Array, ...]:
    """The `first`, `step`, `count` and `share` of each bin's samples in the image."""
    dtype = begin.dtype
    start, stop = (unfused(x * s.scales[0]) - 0.5 * s.aligned for x in (begin, end))
    extent = stop - start
    index = jnp.arange(bins, dtype=dtype).reshape(1, 1, bins, 1)
    # Every divisor below depends on `index` through this, or XLA would multiply by its reciprocal.
    live = jnp.isfinite(extent + index) & ((extent > 0) | (s.ratio > 0 or not s.aligned))
    start = jnp.where(live, start, 0)
    extent = jnp.where(live, extent if s.aligned else jnp.maximum(extent, 1), 1)

    size = extent / jnp.where(live, bins, 1).astype(dtype)
    nearest = jnp.round(size)  # gives a ceiling that an inexact division cannot change
    grid = jnp.where(live, s.ratio or nearest + (nearest * bins < extent).astype(dtype), 1)
    grid = grid.astype(dtype)
    width, low = abs(size), start + unfused((index + (size < 0).astype(dtype)) * size)
    step = jnp.maximum(width / grid, 2.0**-60)

    def position(j: jax.Array) -> jax.Array:
        return low + (j + 0.5) * width / grid

    def below(limit: np.floating | float) -> jax.Array:
        j = jnp.clip(jnp.ceil((limit - low) / step - 0.5), 0, grid)
        too_few = (j < grid) & (position(j) < limit)
        return jnp.where((j > 0) & (position(j - 1) >= limit), j - 1, j + too_few.astype(dtype))

    skipped = below(-1.0)
    far = skipped > 2.0 ** (np.finfo(dtype).nmant - 1)
    first = jnp.where(far, step / 2 - 1, position(skipped))
    from_border = jnp.ceil((jnp.clip(low + width, -1.0, float(n)) - first) / step)
    count = below(np.nextafter(dtype.type(n), dtype.type(np.inf))) - skipped
    count = jnp.where(live, jnp.clip(jnp.where(far, from_border, count), 0, grid), 0)
    return jnp.clip(first, -1.0, float(n)), jnp.minimum(step, 2.0**60), count, 1 / grid


def _weights(samples: tuple[jax.Array, ...], n: int) -> jax.Array:
    first, step, count, share = samples
    cell = jnp.arange(n, dtype=np.int32).reshape(1, 1, 1, n)
    distance = cell.astype(first.dtype) - first
    a, b, c = (jnp.clip(jnp.ceil((distance + i) / step), 0, count) for i in (-1, 0, 1))
    before = (b - a) * jnp.clip(1 - (distance - (a + b - 1) * step / 2), 0, 1)
    behind = (c - b) * jnp.clip(1 + (distance - (b + c - 1) * step / 2), 0, 1)
    return (jnp.where(cell == 0, b, before) + jnp.where(cell == n - 1, count - b, behind)) * share
