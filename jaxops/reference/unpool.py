"""Unpooling. An integer maximum finds each cell's last writer, and the rest is a gather."""

import math

import jax
import jax.numpy as jnp
import numpy as np

from jaxops.layout import Layout
from jaxops.plans.plan import Shape


def unpool(y: jax.Array, indices: jax.Array, layout: Layout, size: Shape) -> jax.Array:
    axis = y.ndim - layout.rank - layout.inner_rank
    writers = _last_writers(_flat(indices, axis, layout), axis, math.prod(size))
    planes = _take(_flat(y, axis, layout), writers, axis)
    return planes.reshape(*y.shape[:axis], *size, *y.shape[axis + layout.rank :])


def repool(g: jax.Array, indices: jax.Array, layout: Layout, size: Shape) -> jax.Array:
    """The transpose of `unpool`."""
    like = jnp.zeros_like(indices, g.dtype)
    return jax.linear_transpose(lambda y: unpool(y, indices, layout, size), like)(g)[0]


def _flat(x: jax.Array, axis: int, layout: Layout) -> jax.Array:
    return jax.lax.collapse(x, axis, axis + layout.rank)


def _last_writers(indices: jax.Array, axis: int, cells: int) -> jax.Array:
    """For each cell, the last position along `axis` that names it, or -1."""

    def of_row(row: jax.Array) -> jax.Array:
        positions = jnp.arange(len(row), dtype=np.int32)
        writers = jnp.full_like(row, -1, shape=(cells,))
        return writers.at[row].max(positions, mode="drop", wrap_negative_indices=False)

    return jnp.apply_along_axis(of_row, axis, indices)


def _take(values: jax.Array, positions: jax.Array, axis: int) -> jax.Array:
    taken = jnp.take_along_axis(values, jnp.maximum(positions, 0), axis, mode="clip")
    return jnp.where(positions >= 0, taken, jnp.zeros_like(taken))
