"""Scales and inverts the small matrices of `warp`."""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np

from jaxops.reference.sampling.points import rounded_product


def normalize_scale(matrix: jax.Array) -> jax.Array:
    """Brings the last row of a perspective matrix near 1, which moves no point."""
    if matrix.shape[-2] != matrix.shape[-1]:
        return matrix
    return matrix * _compute_scale(jax.lax.stop_gradient(matrix[..., -1:, :]), -1)


@jax.custom_jvp
def inverted(matrix: jax.Array) -> jax.Array:
    """The inverse of square matrices, or of affine ones that lack their last row.

    It uses cofactors, which are exact for simple matrices. One that is singular to within rounding,
    or not finite, gives NaN and no gradient. Every product is rounded and every sum has one order,
    so the bits do not depend on the batch.
    """
    n = matrix.shape[-2]
    entries, signs = _expansion(n)
    # With rows and columns of moderate size, the determinant neither overflows nor underflows.
    row_scales = _compute_scale(matrix[..., :n], -1)
    column_scales = _compute_scale(matrix[..., :n] * row_scales, -2)
    scaled = matrix[..., :n] * row_scales * column_scales
    flat = scaled.reshape(*matrix.shape[:-2], n * n)
    signed = jax.lax.broadcast_to_rank(signs.astype(matrix.dtype), matrix.ndim + 1)
    terms = functools.reduce(rounded_product, (flat[..., factor] for factor in entries), signed)
    cofactors, top = _sum(terms), scaled[..., :1, :]
    determinant = _sum(rounded_product(cofactors[..., :1, :], top))[..., None]
    size = _sum(_sum(jnp.abs(terms[..., :1, :, :])) * jnp.abs(top))[..., None]

    inverse = cofactors.mT / determinant * column_scales.mT * row_scales.mT
    if n < matrix.shape[-1]:
        shift = _sum(rounded_product(inverse, matrix[..., None, :, n]))
        inverse = jnp.concatenate([inverse, -shift[..., None]], -1)
    regular = jnp.abs(determinant) > n * jnp.finfo(matrix.dtype).eps * size
    return jnp.where(regular & jnp.isfinite(inverse).all((-2, -1), keepdims=True), inverse, np.nan)


@inverted.defjvp
def _inverted_jvp(
    primals: tuple[jax.Array], tangents: tuple[jax.Array]
) -> tuple[jax.Array, jax.Array]:
    inverse = inverted(*primals)
    known, (n, columns) = jnp.where(jnp.isnan(inverse), 0, inverse), inverse.shape[-2:]
    last = jnp.eye(columns, dtype=known.dtype)[n:]
    square = jnp.concatenate([known, jnp.broadcast_to(last, (*known.shape[:-2], *last.shape))], -2)
    product = functools.partial(jnp.matmul, precision="highest")
    return inverse, -product(known[..., :n], product(*tangents, square))


def _compute_scale(matrix: jax.Array, axis: int) -> jax.Array:
    """The normal power of two that brings the largest magnitude along `axis` nearest to [1, 2)."""
    limits, largest = jnp.finfo(matrix.dtype), jnp.abs(matrix).max(axis, keepdims=True)
    exponent = jax.lax.bitcast_convert_type(largest, np.dtype(f"int{limits.bits}")) >> limits.nmant
    max_exponent = 2 * (limits.maxexp - 1)  # biased, as `exponent` is
    negated = jnp.clip(max_exponent - exponent, 1, max_exponent)
    return jax.lax.bitcast_convert_type(negated << limits.nmant, matrix.dtype)


def _sum(terms: jax.Array) -> jax.Array:
    return functools.reduce(jnp.add, jnp.unstack(terms, axis=-1))


@functools.lru_cache(4)
def _expansion(n: int) -> tuple[np.ndarray, np.ndarray]:
    """The flat index of each factor of each term, `(n - 1, n, n, terms)`, and the terms' signs."""
    orders = np.array(list(itertools.permutations(range(n))))
    signs = (-1) ** np.triu(orders[:, :, None] > orders[:, None, :]).sum((1, 2))
    chosen = np.array([[np.flatnonzero(orders[:, i] == j) for j in range(n)] for i in range(n)])
    flat = (orders + n * np.arange(n))[chosen]
    entries = np.stack([np.delete(flat[i], i, -1) for i in range(n)])
    return np.moveaxis(entries, -1, 0).astype(np.int32), signs[chosen]
