"""Static selection: nearest resize. It copies bits, and its derivative is a weighted sum."""

from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxops import dtypes
from jaxops.arguments import Implementation
from jaxops.engines.choice import Work, copies
from jaxops.engines.planned import PlannedPrimitive
from jaxops.engines.weighted import transposed_sum
from jaxops.plans.plan import Plan
from jaxops.primitive.derivatives import differentiable
from jaxops.reference import select as reference


class Select(PlannedPrimitive):
    def work(self, x: Any, *, plan: Plan) -> Work:
        return copies(plan)

    def reference(self, x: Any, *, plan: Plan) -> Sequence[jax.Array]:
        return [reference.select(x, plan)]

    def transpose(
        self, g: Any, x: Any, *, plan: Plan, implementation: Implementation
    ) -> Sequence[Any]:
        wide = g.astype(dtypes.standard(g.dtype))
        return [transposed_sum(wide, plan, implementation).astype(g.dtype)]


_SELECT = Select("select")


def select(x: jax.Array, plan: Plan, implementation: Implementation) -> jax.Array:
    """Copies the one input of each window of `plan`, whose weight is 1."""
    params = {"plan": plan, "implementation": implementation}
    return on_bytes(lambda x: differentiable(_SELECT, x, **params)[0], x)


def stored_dtype(dtype: np.dtype) -> np.dtype:
    """`dtype`, or for one of under a byte, which no kernel can address, a type that holds it."""
    packed = dtype != np.bool_ and jax.dtypes.itemsize_bits(dtype) < 8
    return dtypes.standard(dtype) if packed else dtype


def on_bytes(copy: Callable[[jax.Array], jax.Array], x: jax.Array) -> jax.Array:
    """Applies a function that only copies elements to `x`, in its `stored_dtype`."""
    return copy(x.astype(stored_dtype(x.dtype))).astype(x.dtype)
