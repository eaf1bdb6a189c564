"""Weighted windows: interpolating resize and average pooling.

The derivative is the same kernel on the transposed plan.
"""

import enum
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

from jaxops import dtypes
from jaxops.arguments import Implementation
from jaxops.engines.choice import Work, sums
from jaxops.engines.planned import PlannedPrimitive
from jaxops.engines.scratch import weighted_bytes
from jaxops.plans.axis import Axis
from jaxops.plans.packing import pack
from jaxops.plans.plan import Plan
from jaxops.primitive.derivatives import differentiable
from jaxops.primitive.factory import Call, Result
from jaxops.reference import weighted as reference
from jaxops.reference.regular import sliding_axes


class Arithmetic(enum.IntEnum):
    """How the kernel sums. `ffi/weighted.h` has the same values, and describes them."""

    REAL = 0
    MEAN = 1
    FIXED = 2


# Below this bound on |value| * divisor, a float32 quotient is never rounded across a half.
_FLOAT32_MEANS = 2**22


class Weighted(PlannedPrimitive):
    """Follows `plan`, or if `transposed`, its transpose. `ffi/weighted.h` describes `steady`."""

    def results(
        self, x: Any, *, plan: Plan, transposed: bool, dtype: np.dtype, **params: Any
    ) -> Sequence[Result]:
        return [((plan.source_shape if transposed else plan.result_shape)(x.shape), dtype)]

    def call(
        self,
        backend: str,
        x: Any,
        *,
        plan: Plan,
        transposed: bool,
        dtype: np.dtype,
        arithmetic: Arithmetic,
        steady: bool,
    ) -> Call:
        plan = plan.T if transposed else plan
        weight_type = dtypes.sum_dtype(x.dtype)
        if arithmetic == Arithmetic.MEAN:
            divisor = math.prod(round(1 / axis.weights.min()) for axis in plan.axes)
            if divisor << 8 * dtype.itemsize > _FLOAT32_MEANS:
                weight_type = np.dtype(np.float64)
            header, table = pack(plan, lambda w: np.rint(1 / w).astype(weight_type))
        else:
            header, table = pack(plan, lambda w: w.astype(weight_type))
        double = int(weight_type == np.float64)
        attributes = {"plan": header, "arithmetic": int(arithmetic), "double_weights": double}
        attributes["steady"] = int(steady)
        return Call(attributes, [table], weighted_bytes(plan, x) if backend == "cuda" else 0)

    def expansion(
        self, devices: int, g: Any, *, plan: Plan, transposed: bool, **params: Any
    ) -> Callable[..., Any] | None:
        """Spreads over a long axis from its few windows, where a table would list every input."""
        long = [
            (position, axis) for position, axis in plan.placed() if axis.is_cheaper_untransposed
        ]
        if not (transposed and long) or params["implementation"] == "native":
            return None
        (position, axis), dtype, wide = long[0], g.dtype, dtypes.sum_dtype(g.dtype)
        if position in sliding_axes(plan):
            return lambda g: reference.weighted(g, plan, dtype, transposed=True)
        axes = [Axis.identity(a.m) if p == position else a for p, a in plan.placed()]
        others = Plan(tuple(axes), plan.inner_rank)

        def spread(g: jax.Array) -> jax.Array:
            g = transposed_sum(g.astype(wide), others, params["implementation"])
            return reference.scattered(g, position, axis).astype(dtype)

        return spread

    def work(self, x: Any, *, plan: Plan, transposed: bool, **params: Any) -> Work | None:
        return sums(plan, transposed) if dtypes.is_float(x.dtype) else None

    def reference(
        self,
        x: Any,
        *,
        plan: Plan,
        transposed: bool,
        dtype: np.dtype,
        arithmetic: Arithmetic,
        **_: Any,
    ) -> Sequence[jax.Array]:
        if arithmetic == Arithmetic.REAL:
            return [reference.weighted(x, plan, dtype, transposed)]
        exact = reference.integer_mean if arithmetic == Arithmetic.MEAN else reference.fixed_point
        return [exact(x, plan)]


_WEIGHTED = Weighted("weighted")


def _apply(
    x: jax.Array,
    plan: Plan,
    dtype: np.dtype,
    implementation: Implementation,
    arithmetic: Arithmetic = Arithmetic.REAL,
    steady: bool = False,
) -> jax.Array:
    params = {"plan": plan, "dtype": dtype, "arithmetic": arithmetic, "steady": steady}
    (y,) = differentiable(_WEIGHTED, x, transposed=False, implementation=implementation, **params)
    return y


def weighted(
    x: jax.Array, plan: Plan, dtype: np.dtype, implementation: Implementation, steady: bool = False
) -> jax.Array:
    """Sums `x`, of any real type, with the weights of `plan`, and rounds once, to `dtype`.

    `steady` says that the result will become integers, and so must not depend on the batch.
    """
    steady |= not dtypes.is_float(dtype)
    if not dtypes.is_summed_into(x.dtype, dtype):
        wide = dtypes.sum_dtype(x.dtype, dtype)
        y = weighted(x.astype(wide), plan, wide, implementation, steady)
        return dtypes.rounded(y, dtype)
    return _apply(x, plan, dtype, implementation, steady=steady)


def mean(x: jax.Array, plan: Plan, implementation: Implementation) -> jax.Array:
    """`weighted` for a plan whose weights are reciprocals of divisors. Integers sum exactly."""
    if dtypes.is_float(x.dtype):
        return weighted(x, plan, x.dtype, implementation)
    dtype = dtypes.standard(x.dtype)
    return _apply(x.astype(dtype), plan, dtype, implementation, Arithmetic.MEAN).astype(x.dtype)


def fixed_point(x: jax.Array, plan: Plan, implementation: Implementation) -> jax.Array:
    """Sums uint8 exactly along the one axis of `plan` that is not `Axis.identity`.

    Its weights are multiples of 2^-22, and their magnitudes sum to less than 2 in each window.
    """
    return _apply(x, plan, x.dtype, implementation, Arithmetic.FIXED)


def transposed_sum(g: jax.Array, plan: Plan, implementation: Implementation) -> jax.Array:
    """The bare primitive on the transpose of `plan`, for the derivative rules of other engines."""
    params = {"plan": plan, "dtype": g.dtype, "arithmetic": Arithmetic.REAL, "steady": False}
    return _WEIGHTED(g, transposed=True, implementation=implementation, **params)[0]
