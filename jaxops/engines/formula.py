"""Resizes a very long axis with no table: XLA computes the weights of one chunk at a time."""

import math
from collections.abc import Callable, Sequence
from fractions import Fraction
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops.plans.formula import Formula
from jaxops.primitive.factory import Call, NativePrimitive, Result
from jaxops.reference.sliding import long_sum
from jaxops.reference.taps import align, weighed

_CHUNK_WEIGHTS = 2**16


class ByFormula(NativePrimitive):
    """Follows `formula` along the negative `position`, or if `transposed`, its transpose.

    It is a primitive so that its transpose gathers too. JAX's own would scatter in every chunk.
    """

    def batch_rank(self, x: Any, *, position: int, **params: Any) -> int:
        return x.ndim + position

    def results(
        self, x: Any, *, formula: Formula, position: int, transposed: bool
    ) -> Sequence[Result]:
        shape = list(x.shape)
        shape[position] = formula.n if transposed else formula.m
        return [(tuple(shape), x.dtype)]

    def call(self, backend: str, *operands: Any, **params: Any) -> Call:
        raise ValueError("the native kernels follow tables, and a formula has none")

    def reference(
        self, x: Any, *, formula: Formula, position: int, transposed: bool
    ) -> Sequence[jax.Array]:
        def sums(x: jax.Array, index: jax.Array, weights: jax.Array) -> jax.Array:
            return long_sum(weighed(x, index, weights, position), position)

        def totals(index: jax.Array, weights: jax.Array) -> jax.Array:
            total = long_sum(weights, -1)
            return align(jnp.where(total == 0, 1, total), x, position)

        if not transposed:
            return [_by_chunks(formula, x, position, lambda *taps: sums(x, *taps) / totals(*taps))]
        g = x / _by_chunks(formula, x, position, totals)
        return [_by_chunks(formula.T, x, position, lambda *taps: sums(g, *taps))]


_BY_FORMULA = ByFormula("formula")


def by_formula(x: jax.Array, formula: Formula, position: int) -> jax.Array:
    """Resizes the axis at the negative `position` of a float32 or float64 array."""
    margins = [(0, 0)] * x.ndim
    margins[position] = formula.margins
    x = jnp.pad(x, margins, "edge") if any(formula.margins) else x
    params = {"formula": formula, "position": position, "transposed": False}
    return _BY_FORMULA(x, implementation="reference", **params)[0]


def _by_chunks(
    f: Formula, like: jax.Array, position: int, function: Callable[..., jax.Array]
) -> jax.Array:
    """Joins `function(index, weights)` of each chunk, both `(outputs, taps)`, along `position`.

    An output lies at the sum of its chunk's start and its own offset. Each is a whole number and a
    fraction in fixed point. One is rounded down and the other up, so a whole sum stays whole.
    """
    integer, bits = (np.int64, 61) if like.dtype == np.float64 else (np.int32, 29)
    half = math.ceil(Fraction(f.filter.radius) * f.stretch + Fraction(1, 2)) - 1
    taps = min(2 * half + 1, f.n)
    chunks = -(-f.m // max(1, _CHUNK_WEIGHTS // taps))
    length = -(-f.m // chunks)

    def progression(start: Fraction, step: Fraction, count: int, up: bool) -> list[jax.Array]:
        unit = math.lcm(start.denominator, step.denominator)
        exact = int(start * unit) + np.arange(count, dtype=object) * int(step * unit)
        fixed = (exact * 2**bits + up * (unit - 1)) // unit
        parts = fixed >> bits, fixed % 2**bits
        return [jnp.asarray(part.astype(np.int64).astype(integer)) for part in parts]

    offset, offset_rest = progression(Fraction(0), f.stride, length, up=True)

    def chunk(start: list[jax.Array]) -> jax.Array:
        rest = start[1] + offset_rest
        carry = (rest + 2 ** (bits - 1)) >> bits
        nearest = (start[0] + offset + carry)[:, None]
        beyond = (rest - (carry << bits)).astype(like.dtype)[:, None] * 2.0**-bits
        index = jnp.clip(nearest - half, 0, f.n - taps) + jnp.arange(taps, dtype=integer)[None]
        distance = (index - nearest).astype(like.dtype) - beyond
        return function(index, f.filter.weight(distance / float(f.stretch)))

    y = jax.lax.map(chunk, progression(f.origin, f.stride * length, chunks, up=False))
    axis = like.ndim + position
    y = jnp.moveaxis(y, 0, axis)
    y = y.reshape(*y.shape[:axis], chunks * length, *y.shape[axis + 2 :])
    return jax.lax.slice_in_dim(y, 0, f.m, axis=axis)
