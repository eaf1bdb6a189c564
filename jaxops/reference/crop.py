"""Cropping, and pasting crops back.

`lax.dynamic_slice` shifts a box to make it fit. So a crop is such a window, which holds all that
the box has of the image, and then a gather within the window.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops.fill import Mode
from jaxops.layout import Layout
from jaxops.plans.plan import Shape
from jaxops.reference.fill import fold
from jaxops.reference.shapes import mapped, resized


def windows(starts: jax.Array, sizes: Shape, size: Shape) -> tuple[jax.Array, jax.Array, Shape]:
    """The corners of the windows for boxes of `size`, the boxes' starts in them, and their size."""
    window = tuple(map(min, sizes, size))
    leading = tuple(range(starts.ndim - 1))
    n, m, w = (np.expand_dims(np.array(s, np.int32), leading) for s in (sizes, size, window))
    starts = jnp.clip(starts, -m, n)
    corners = jnp.clip(starts, 0, n - w)
    return corners, starts - corners, window


def crop(
    x: jax.Array, starts: jax.Array, layout: Layout, size: Shape, fill: np.ndarray, fanned: bool
) -> jax.Array:
    """If `fanned`, each image has a row of starts."""

    def of_image(image: jax.Array, start: jax.Array) -> jax.Array:
        corner, start, window = windows(start, layout.sizes(image.shape), size)
        shape = resized(image.shape, layout, window)
        image = lax.dynamic_slice(image, _placed(corner, image, layout), shape)
        for i, (n, m) in enumerate(zip(window, size, strict=True)):
            axis = image.ndim - layout.inner_rank - layout.rank + i
            index = start[i] + jnp.arange(m, dtype=np.int32)  # an overflow comes out negative
            taken = jnp.take(image, index, axis, mode="clip")
            inside = lax.broadcast_in_dim((index >= 0) & (index < n), taken.shape, (axis,))
            image = jnp.where(inside, taken, fill)
        return image

    function = jax.vmap(of_image, (None, 0)) if fanned else of_image
    return mapped(function, starts.ndim - 1 - fanned)(x, starts)


def paste(tiles: jax.Array, corners: jax.Array, layout: Layout, sizes: Shape) -> jax.Array:
    """Adds each image's row of windows to zeros. A loop fixes the order, as no scatter would."""

    def add(image: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        tile, at = step[0], _placed(step[1], image, layout)
        total = lax.dynamic_slice(image, at, tile.shape) + tile
        return lax.dynamic_update_slice(image, total, at), None

    def of_image(tiles: jax.Array, corners: jax.Array) -> jax.Array:
        zeros = jnp.zeros_like(tiles, shape=resized(tiles.shape[1:], layout, sizes))
        return lax.scan(add, zeros, (tiles, corners))[0]

    return mapped(of_image, corners.ndim - 2)(tiles, corners)


def _placed(corner: jax.Array, image: jax.Array, layout: Layout) -> list[Any]:
    """An index for every axis of `image`."""
    return list(resized((np.int32(0),) * image.ndim, layout, tuple(corner)))


def folded_crop(
    x: jax.Array, starts: jax.Array, layout: Layout, size: Shape, mode: Mode, fanned: bool
) -> jax.Array:
    """`crop` under a mode. No start is so large that its last index overflows."""

    def of_image(image: jax.Array, start: jax.Array) -> jax.Array:
        cells = _cells(start, layout, layout.sizes(image.shape), size, mode)
        return image.at[cells].get(mode="promise_in_bounds")

    function = jax.vmap(of_image, (None, 0)) if fanned else of_image
    return mapped(function, starts.ndim - 1 - fanned)(x, starts)


def uncrop(
    g: jax.Array, starts: jax.Array, layout: Layout, sizes: Shape, mode: Mode, fanned: bool
) -> jax.Array:
    """The transpose of `folded_crop`, into images of `sizes`."""

    def add(image: jax.Array, step: tuple[jax.Array, ...]) -> tuple[jax.Array, None]:
        cells = _cells(step[1], layout, sizes, layout.sizes(g.shape), mode)
        return image.at[cells].add(step[0], mode="promise_in_bounds"), None

    def of_image(crops: jax.Array, starts: jax.Array) -> jax.Array:
        if not fanned:
            crops, starts = crops[None], starts[None]
        zeros = jnp.zeros_like(crops, shape=resized(crops.shape[1:], layout, sizes))
        return lax.scan(add, zeros, (crops, starts))[0]

    return mapped(of_image, starts.ndim - 1 - fanned)(g, starts)


def _cells(start: jax.Array, layout: Layout, sizes: Shape, size: Shape, mode: Mode) -> Any:
    """The index of one image that gives its crop."""
    axes = enumerate(zip(sizes, size, strict=True))
    cells = [fold(start[i] + jnp.arange(m, dtype=np.int32), n, mode) for i, (n, m) in axes]
    return (..., *jnp.ix_(*cells), *[slice(None)] * layout.inner_rank)
