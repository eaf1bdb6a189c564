"""Interpolation at points and its gradients, for one image, a tap at a time.

An image is `(planes, cells, inner)`, and the values of a list of points `(planes, points, inner)`.
"""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops import dtypes
from jaxops.plans.interpolation import Lookup
from jaxops.reference.sampling import matrices
from jaxops.reference.sampling.points import taps_of

# The terms that a scatter may add one after another, and how many it adds at a time past that.
_LONGEST_SUM, _BLOCK = 192, 64


def _weighted(weight: jax.Array, value: jax.Array) -> jax.Array:
    """A weight of 0 passes not even a NaN."""
    return jnp.where(weight != 0, weight * value, 0)


def _at(x: jax.Array, cell: jax.Array) -> jax.Array:
    return x.at[:, cell].get(mode="promise_in_bounds", wrap_negative_indices=False)


def _fill(x: jax.Array, lookup: Lookup) -> np.ndarray:
    values = lookup.fill.values
    return values.reshape((x.shape[0], 1, x.shape[2]) if values.size > 1 else (1, 1, 1))


def sample(x: jax.Array, guide: jax.Array, lookup: Lookup) -> jax.Array:
    """The values, in the type of the sums, or for nearest in that of `x`."""
    dtype = dtypes.sum_dtype(x.dtype)
    cells, weights, outside = taps_of(guide, lookup, dtype)
    if lookup.taps == 1:
        return jnp.where(weights[0][None, :, None] != 0, _at(x, cells[0]), _fill(x, lookup))
    total = _weighted(outside[None, :, None], jnp.asarray(_fill(x, lookup)))
    for cell, weight in zip(cells, weights, strict=True):
        total += _weighted(weight[None, :, None], _at(x, cell).astype(dtype))
    return total


def slopes(x: jax.Array, guide: jax.Array, g: jax.Array, lookup: Lookup) -> jax.Array:
    """The gradient in the guide: like a grid, or the parts of a matrix's."""
    dtype = dtypes.sum_dtype(x.dtype)
    values = [_at(x, cell) for cell in taps_of(guide, lookup, dtype).cells]
    values += [jnp.asarray(_fill(x, lookup))] * bool(lookup.fill.values.any())
    products = [(g.astype(dtype) * value.astype(dtype)).sum((0, 2)) for value in values]

    def along(axis: int) -> jax.Array:
        total = jnp.zeros_like(products[0])
        if slope := lookup.slope(axis):
            _, weights, outside = taps_of(guide, slope, dtype)
            total = sum(map(_weighted, [*weights, outside], products), total)
        return total.astype(guide.dtype)

    found = [along(axis) for axis in range(lookup.rank)]
    return matrices.pull(found, guide, lookup) if lookup.matrix else jnp.stack(found, -1)


def spread(g: jax.Array, guides: jax.Array, lookup: Lookup) -> jax.Array:
    """The gradient in the image, for several lists of points along the first axis."""
    dtype = dtypes.sum_dtype(g.dtype)
    taps = taps_of(guides, lookup, dtype)
    values = lax.collapse(jnp.moveaxis(g, 0, 1), 1, 3).astype(dtype)
    count = len(taps.cells)

    def add(total: jax.Array, tap: tuple[jax.Array, jax.Array]) -> tuple[jax.Array, None]:
        cell, weight = (a.ravel() for a in tap)
        cell, terms = _thinned(
            cell, _weighted(weight[None, :, None], values), _LONGEST_SUM // count
        )
        return _added(total, cell, terms), None

    zeros = jnp.zeros_like(values, shape=(g.shape[1], math.prod(lookup.cells), g.shape[3]))
    return lax.scan(add, zeros, (jnp.stack(taps.cells), jnp.stack(taps.weights)))[0].astype(g.dtype)


def _added(total: jax.Array, index: jax.Array, terms: jax.Array) -> jax.Array:
    return total.at[:, index].add(terms, mode="promise_in_bounds", wrap_negative_indices=False)


def _thinned(cell: jax.Array, terms: jax.Array, most: int) -> tuple[jax.Array, jax.Array]:
    """Adds terms of the same cell in blocks, and those in blocks, until each has `most` at most."""
    count = cell.shape[0]
    if not isinstance(count, int) or count <= most:
        return cell, terms
    position = jnp.arange(count)
    cell, order = lax.sort_key_val(cell, position)
    first = lax.cummax(jnp.where(cell != jnp.roll(cell, 1), position, 0))
    terms, block = _at(terms, order), 1
    while count > most * block:
        block *= _BLOCK
        terms = _added(jnp.zeros_like(terms), jnp.maximum(first, position // block * block), terms)
    return cell, terms
