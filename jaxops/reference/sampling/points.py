"""Where a point lies, and the weights of the cells around it. `ffi/points.h` has the same formulas.

Coordinates come as a list of arrays, for x, y and z.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

from jaxops.fill import Mode
from jaxops.plans.interpolation import Lookup, Units
from jaxops.plans.plan import Shape
from jaxops.reference.fill import fold


class Taps(NamedTuple):
    """The flat cell and the weight of each tap, and the weight of a constant fill."""

    cells: list[jax.Array]
    weights: list[jax.Array]
    outside: jax.Array


class Place(NamedTuple):
    """A coordinate along one axis. `gain` is the derivative of `cell + fraction` in it."""

    cell: jax.Array
    fraction: jax.Array
    gain: jax.Array
    found: jax.Array


def rounded_product(a: jax.Array, b: jax.Array | float) -> jax.Array:
    """A product that XLA does not fuse with an addition, which could move a point's cell."""
    product = a * b
    return jnp.where(jnp.isnan(product), np.nan, product)


def positions(size: Shape, count: int, dtype: np.dtype) -> list[jax.Array]:
    """The x, y and z of the first `count` cells of `size`, and of more lines if it has fewer."""
    lines = -(-count // math.prod(size[1:]))
    shape = (lines, *size[1:])
    axes = reversed(range(len(size)))
    return [lax.broadcasted_iota(np.int32, shape, a).ravel()[:count].astype(dtype) for a in axes]


def transformed(matrix: jax.Array, at: Sequence[jax.Array]) -> list[jax.Array]:
    """Each row of `matrix` times the positions `at`, which end in an implied 1."""

    def row_times(row: jax.Array) -> jax.Array:
        total = row[..., -1:]
        for k in reversed(range(len(at))):
            total = (
                rounded_product(row[..., k : k + 1], lax.broadcast_to_rank(at[k], row.ndim)) + total
            )
        return total

    return [row_times(matrix[..., i, :]) for i in range(matrix.shape[-2])]


def coordinates(guide: jax.Array, lookup: Lookup) -> list[jax.Array]:
    if not lookup.matrix:
        return list(jnp.unstack(guide, axis=-1))
    rows = transformed(guide, positions(lookup.points, math.prod(lookup.points), guide.dtype))
    return [row / rows[-1] for row in rows[:-1]] if len(rows) > lookup.rank else rows


def _locate(coordinate: jax.Array, n: int, lookup: Lookup) -> Place:
    mode, u, scale = lookup.fill.mode, coordinate, 1.0
    if lookup.units != Units.PIXELS:
        scale = (n - (lookup.units == Units.CENTRES)) / 2
        u = rounded_product(u + 1, scale) - (lookup.units == Units.EDGES) / 2
    largest = float(jnp.finfo(u.dtype).max)
    u, gain = jnp.clip(u, -largest, largest), jnp.full_like(u, scale)
    repeats = mode not in (Mode.CONSTANT, Mode.EDGE) and n > 1
    period = float(n if mode == Mode.WRAP else 2 * (n - (mode == Mode.REFLECT)))
    if lookup.folds_point:
        if repeats:
            margin = (mode == Mode.SYMMETRIC) / 2
            ahead = jnp.fmod(jnp.abs(u + margin), period)
            gain = jnp.where((u < -margin) ^ (ahead > period - ahead), -gain, gain)
            u = jnp.minimum(ahead, period - ahead) - margin
        gain = jnp.where((u > 0) & (u < n - 1), gain, 0)
        u = jnp.clip(u, 0, n - 1)
    cell = jnp.rint(u) if lookup.taps == 1 else jnp.floor(u)
    found = jnp.isfinite(coordinate)
    if mode == Mode.CONSTANT:
        found &= (cell >= -(lookup.taps // 2)) & (cell <= n - 1 + lookup.taps // 4)
    near = jnp.fmod(cell, period) if repeats else jnp.clip(cell, -2, n)
    return Place(
        jnp.where(found, near, 0).astype(np.int32), jnp.where(found, u - cell, 0), gain, found
    )


def _cubic_side(order: int, f: jax.Array, h: jax.Array) -> tuple[jax.Array, jax.Array]:
    """The outer and the inner weight on the side of a point that is `f` away. `h` is 1 - f."""
    if order == 0:
        return -0.75 * f * h * h, h * (1 + f - 1.25 * f * f)
    if order == 1:
        return -0.75 * h * (1 - 3 * f), f * (3.75 * f - 4.5)
    if order == 2:
        return 3 - 4.5 * f, 7.5 * f - 4.5
    return jnp.full_like(f, -4.5), jnp.full_like(f, 7.5)


def _weights(taps: int, order: int, f: jax.Array, gain: jax.Array) -> list[jax.Array]:
    if taps == 1:
        return [jnp.ones_like(f)]
    if taps == 2:
        return [-gain, gain] if order else [1 - f, f]
    before, after = _cubic_side(order, f, 1 - f), _cubic_side(order, 1 - f, f)
    return [w * gain**order for w in before] + [w * (-gain) ** order for w in after[::-1]]


def _axis_taps(place: Place, n: int, order: int, lookup: Lookup, dtype: np.dtype) -> Taps:
    weights = _weights(lookup.taps, order, place.fraction.astype(dtype), place.gain.astype(dtype))
    cells = [place.cell + (t - lookup.taps // 4) for t in range(lookup.taps)]
    outside = jnp.zeros_like(weights[0])
    for t, cell in enumerate(cells):
        inside = place.found
        if lookup.fill.mode == Mode.CONSTANT:
            inside &= (cell >= 0) & (cell < n)
            outside += jnp.where(inside, 0, weights[t])
        cells[t], weights[t] = fold(cell, n, lookup.fill.mode), jnp.where(inside, weights[t], 0)
    if lookup.taps == 2:
        same = cells[0] == cells[1]
        weights = [weights[0] + jnp.where(same, weights[1], 0), jnp.where(same, 0, weights[1])]
    return Taps(cells, weights, outside)


def taps_of(guide: jax.Array, lookup: Lookup, dtype: np.dtype) -> Taps:
    """The taps of the points of `guide`, with weights of `dtype`."""
    sizes = lookup.cells[::-1]
    places = [_locate(c, n, lookup) for c, n in zip(coordinates(guide, lookup), sizes, strict=True)]
    axes = [
        _axis_taps(*each, lookup, dtype) for each in zip(places, sizes, lookup.orders, strict=True)
    ]

    outside, whole = jnp.zeros_like(axes[0].outside), 1
    for axis, order in zip(axes, lookup.orders, strict=True):
        outside = (0 if order else outside) + (whole - outside) * axis.outside
        whole *= not order
    found = functools.reduce(jnp.logical_and, (place.found for place in places))

    cells, weights = [], []
    for taps in itertools.product(range(lookup.taps), repeat=lookup.rank):
        chosen = list(zip(axes[::-1], taps, strict=True))
        cell = jnp.zeros_like(places[0].cell)
        for (axis, t), n in zip(chosen, lookup.cells, strict=True):
            cell = cell * n + axis.cells[t]
        cells.append(cell)
        weights.append(functools.reduce(jnp.multiply, (axis.weights[t] for axis, t in chosen)))
    return Taps(cells, weights, jnp.where(found, outside, whole))
