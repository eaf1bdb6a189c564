"""Unpooling, and its transpose, which gives each cell back to its last writer."""

import math
from collections.abc import Sequence
from typing import Any

import jax

from jaxops.arguments import Implementation
from jaxops.engines.indexed import follow
from jaxops.layout import Layout
from jaxops.plans.plan import Shape
from jaxops.primitive.factory import Call, NativePrimitive, Result
from jaxops.reference import unpool as reference
from jaxops.reference.shapes import resized

# Every card gives a block this much shared memory. The writers of a larger plane need scratch.
_SHARED_BYTES = 64 << 10


class Unpool(NativePrimitive):
    """Takes values and indices to planes of `size`, or if `transposed`, planes to values."""

    def batch_rank(self, x: Any, indices: Any, *, layout: Layout, **params: Any) -> int:
        return x.ndim - layout.rank - layout.inner_rank

    def results(
        self, x: Any, indices: Any, *, layout: Layout, size: Shape, transposed: bool
    ) -> Sequence[Result]:
        return [(indices.shape if transposed else resized(x.shape, layout, size), x.dtype)]

    def call(
        self, backend: str, x: Any, indices: Any, *, layout: Layout, size: Shape, transposed: bool
    ) -> Call:
        ranks = {"spatial_rank": layout.rank, "inner_rank": layout.inner_rank}
        writers = 4 * math.prod(size) * math.prod(x.shape[x.ndim - layout.inner_rank :])
        scratch = writers if backend == "cuda" and writers > _SHARED_BYTES else 0
        return Call({**ranks, "transposed": int(transposed)}, scratch=scratch)

    def reference(
        self, x: Any, indices: Any, *, layout: Layout, size: Shape, transposed: bool
    ) -> Sequence[jax.Array]:
        return [(reference.repool if transposed else reference.unpool)(x, indices, layout, size)]


_UNPOOL = Unpool("unpool")


def unpool(
    y: jax.Array, indices: jax.Array, layout: Layout, size: Shape, implementation: Implementation
) -> jax.Array:
    """Puts each value of `y` at its int32 index in a plane of `size`, in row-major order."""
    if implementation == "reference":
        return reference.unpool(y, indices, layout, size)
    params = {"layout": layout, "size": size, "transposed": False}
    return follow(_UNPOOL, y, indices, implementation=implementation, **params)
