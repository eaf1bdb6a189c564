"""Maximum windows: max pooling and mask propagation.

Under `ties="first"` the forward pass saves each window's winner, and `route` and `pick` are the
linear pair that follows them. Under `ties="all"` the primitive `ties` compares input and result
instead, and is its own transpose.
"""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import dtypes
from jaxops.arguments import Implementation
from jaxops.engines.choice import Work, maxima
from jaxops.engines.planned import PlannedPrimitive
from jaxops.engines.scratch import partials_bytes
from jaxops.plans.axis import MAX_LENGTH
from jaxops.plans.packing import pack
from jaxops.plans.plan import Plan
from jaxops.primitive.derivatives import differentiable
from jaxops.primitive.factory import Call, Result
from jaxops.reference import maximum as reference

# The two forms of a winner, as `ffi/maximum.h` describes them.
_TAP, _INDEX = np.dtype(np.uint8), np.dtype(np.int32)
_SIGNED: dict[np.dtype, type] = {np.dtype(np.uint32): np.int32, np.dtype(np.uint64): np.int64}


class Maximum(PlannedPrimitive):
    """Returns the maxima, and their winners if the parameter `winners` is a dtype."""

    def results(self, x: Any, *, plan: Plan, winners: Any, ties: str) -> Sequence[Result]:
        shape = plan.result_shape(x.shape)
        if winners == _INDEX and (cells := math.prod(axis.n for axis in plan.axes)) > MAX_LENGTH:
            raise ValueError(f"indices need a plane of at most {MAX_LENGTH} cells, got {cells}")
        return [(shape, dtype) for dtype in (x.dtype, winners) if dtype is not None]

    def call(self, backend: str, x: Any, *, plan: Plan, winners: Any, ties: str) -> Call:
        header, table = pack(plan)
        scratch = partials_bytes(plan, x.shape) if backend == "cuda" else 0
        return Call({"plan": header, "winners": int(winners is not None)}, [table], scratch)

    def work(self, x: Any, *, plan: Plan, winners: Any, ties: str) -> Work | None:
        # `ties` compares `x` with the result, and XLA might round a fused copy of `x` otherwise.
        fusable = dtypes.is_float(x.dtype) and ties == "first"
        return maxima(plan, winners is not None) if fusable else None

    def reference(self, x: Any, *, plan: Plan, winners: Any, ties: str) -> Sequence[jax.Array]:
        if winners is None:
            return [reference.maximum(x, plan)]
        return reference.with_winners(x, plan, winners)

    def linearize(self, x: Any, *, winners: Any, **params: Any) -> tuple[list[Any], list[Any]]:
        """Returns the results, and the operands that `pick` or `ties` needs besides a tangent."""
        if params["ties"] == "all":
            results = self(x, winners=winners, **params)
            return results, [x, results[0]]
        smallest = _TAP if params["plan"].taps <= 256 else _INDEX
        y, found = self(x, winners=smallest if winners is None else winners, **params)
        return [y] if winners is None else [y, found], [found]

    def jvp(self, operands: Any, tangents: Any, **params: Any) -> tuple[list[Any], list[Any]]:
        results, saved = self.linearize(*operands, **params)
        pick = _PICKS[params["ties"]]
        plan, implementation = params["plan"], params["implementation"]
        return results, pick(*tangents, *saved, plan=plan, implementation=implementation)

    def pullback(
        self, g: Any, saved: Any, x: Any, *, ties: str, winners: Any, **params: Any
    ) -> Any:
        return _PICKS[ties].transpose(g, x, *saved, **params)


class Pick(PlannedPrimitive):
    def reference(self, t: Any, winners: Any, *, plan: Plan) -> Sequence[jax.Array]:
        return [reference.pick(t, winners, plan)]

    def transpose(self, g: Any, t: Any, winners: Any, **params: Any) -> Sequence[Any]:
        return _ROUTE(g, winners, **params)


class Route(PlannedPrimitive):
    def results(self, g: Any, winners: Any, *, plan: Plan) -> Sequence[Result]:
        return [(plan.source_shape(g.shape), g.dtype)]

    def call(self, backend: str, g: Any, winners: Any, *, plan: Plan) -> Call:
        (header, table), (transposed_header, transposed_table) = pack(plan), pack(plan.T)
        return Call({"plan": header, "transposed": transposed_header}, [table, transposed_table])

    def expansion(
        self, devices: int, *operands: Any, plan: Plan, implementation: Implementation
    ) -> Callable[..., Any] | None:
        """The reference needs no table of every input of a long axis."""
        long = implementation is None and any(axis.is_cheaper_untransposed for axis in plan.axes)
        return functools.partial(reference.route, plan=plan) if long else None

    def work(self, g: Any, winners: Any, *, plan: Plan) -> Work | None:
        return maxima(plan, winners=True)

    def reference(self, g: Any, winners: Any, *, plan: Plan) -> Sequence[jax.Array]:
        return [reference.route(g, winners, plan)]

    def transpose(self, t: Any, g: Any, winners: Any, **params: Any) -> Sequence[Any]:
        return _PICKS["first"](t, winners, **params)


class Ties(PlannedPrimitive):
    """Picks every maximum, or with `routing`, on the transposed plan, routes to every maximum."""

    differentiable = (0, 1, 2)

    def call(self, backend: str, *operands: Any, plan: Plan, routing: bool = False) -> Call:
        header, table = pack(plan)
        return Call({"plan": header, "routing": int(routing)}, [table])

    def reference(self, *operands: Any, plan: Plan, routing: bool = False) -> Sequence[jax.Array]:
        values, keys, out_keys = operands
        return [reference.ties(values, keys, out_keys, plan)]

    def transpose(
        self, g: Any, /, *operands: Any, plan: Plan, routing: bool = False, **params: Any
    ) -> Sequence[Any]:
        _, keys, out_keys = operands
        return self(g, out_keys, keys, plan=plan.T, routing=not routing, **params)


_MAXIMUM = Maximum("maximum")
_ROUTE = Route("route")
_PICKS = {"first": Pick("pick"), "all": Ties("ties")}


def maximum(
    x: jax.Array,
    plan: Plan,
    implementation: Implementation,
    *,
    ties: str = "first",
    indices: bool = False,
) -> list[jax.Array]:
    """Returns the maximum of each window of `plan`, and with `indices` its flat index too."""
    params: dict[str, Any] = {"plan": plan, "ties": ties, "winners": _INDEX if indices else None}
    y, *rest = differentiable(_MAXIMUM, _comparable(x), implementation=implementation, **params)
    return [_restored(y, x.dtype), *rest]


def _comparable(x: jax.Array) -> jax.Array:
    """`x` in a type that the kernels take, with the same order."""
    if x.dtype in _SIGNED:
        return jax.lax.bitcast_convert_type(x ^ _top_bit(x.dtype), _SIGNED[x.dtype])
    return x.astype(dtypes.standard(x.dtype))


def _top_bit(dtype: np.dtype) -> np.ndarray:
    return np.array(1 << 8 * dtype.itemsize - 1, dtype)


def _restored(y: jax.Array, dtype: np.dtype) -> jax.Array:
    """Undoes `_comparable`. Only an empty window gives a value that `dtype` cannot hold."""
    if dtype in _SIGNED:
        return jax.lax.bitcast_convert_type(y, dtype) ^ _top_bit(dtype)
    if y.dtype != dtype:
        floor = dtypes.lowest(dtype).astype(y.dtype)
        y = jnp.where(y < floor, floor, y)
    return y.astype(dtype)
