"""What the primitives that follow a plan have in common."""

from collections.abc import Sequence
from typing import Any

from jaxops.plans.packing import pack
from jaxops.primitive.factory import Call, NativePrimitive, Result


class PlannedPrimitive(NativePrimitive):
    """Maps operand 0 through the parameter `plan`, to one result of the same dtype."""

    def batch_rank(self, x: Any, /, *others: Any, **params: Any) -> int:
        return x.ndim - params["plan"].core_rank

    def results(self, x: Any, /, *others: Any, **params: Any) -> Sequence[Result]:
        return [(params["plan"].result_shape(x.shape), x.dtype)]

    def call(self, backend: str, *operands: Any, **params: Any) -> Call:
        header, table = pack(params["plan"])
        return Call({"plan": header}, [table])
