"""The derivative of a matrix's points in the matrix, whose entries come in parts.

Both functions are linear in their first argument, and each is the other's transpose.
"""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxops.plans.interpolation import POINTS_PER_PART, Lookup
from jaxops.reference.sampling.points import positions, transformed


class _Points(NamedTuple):
    """Arrays `(..., parts, POINTS_PER_PART)`. Where a point is not finite, they hold 0."""

    at: list[jax.Array]  # the positions, and then 1
    points: list[jax.Array]
    scale: jax.Array | None  # 1 over the divisor of a projective matrix


def parts_of(lookup: Lookup) -> int:
    return -(-math.prod(lookup.points) // POINTS_PER_PART)


def _in_parts(a: jax.Array) -> jax.Array:
    return a.reshape(*a.shape[:-1], a.shape[-1] // POINTS_PER_PART, POINTS_PER_PART)


def _points(matrix: jax.Array, lookup: Lookup) -> _Points:
    flat = positions(lookup.points, parts_of(lookup) * POINTS_PER_PART, matrix.dtype)
    at = [lax.broadcast_to_rank(_in_parts(a), matrix.ndim) for a in (*flat, jnp.ones_like(flat[0]))]
    if matrix.shape[-2] == lookup.rank:
        return _Points(at, [], None)
    *numerators, divisor = map(_in_parts, transformed(matrix, flat))
    finite = jnp.stack([jnp.isfinite(a / divisor) for a in (*numerators, divisor)]).all(0)
    scale = jnp.where(finite, 1 / jnp.where(finite, divisor, 1), 0)
    return _Points(at, [jnp.where(finite, a, 0) * scale for a in numerators], scale)


def push(tangent: jax.Array, matrix: jax.Array, lookup: Lookup) -> list[jax.Array]:
    """Takes a tangent `(..., parts, rows, columns)` to those of the points' x, y and z."""
    at, points, scale = _points(matrix, lookup)
    rows: list[Any] = [
        sum(tangent[..., i, k, None] * a for k, a in enumerate(at)) for i in range(matrix.shape[-2])
    ]
    if scale is not None:
        rows = [(row - p * rows[-1]) * scale for row, p in zip(rows[:-1], points, strict=True)]
    return [lax.collapse(row, -2)[..., : math.prod(lookup.points)] for row in rows]


def pull(slopes: Sequence[jax.Array], matrix: jax.Array, lookup: Lookup) -> jax.Array:
    """Takes the gradients in the points' x, y and z to the parts of that in the matrix."""
    at, points, scale = _points(matrix, lookup)
    padding = [(0, 0)] * (matrix.ndim - 2) + [(0, -math.prod(lookup.points) % POINTS_PER_PART)]
    rows = [_in_parts(jnp.pad(slope, padding)) for slope in slopes]
    if scale is not None:
        rows = [row * scale for row in rows]
        rows.append(-jnp.stack([row * p for row, p in zip(rows, points, strict=True)]).sum(0))
    return jnp.stack([jnp.stack([(row * a).sum(-1) for a in at], -1) for row in rows], -2)
