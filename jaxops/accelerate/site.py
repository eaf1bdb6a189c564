"""An equation of a jaxpr, as a rule sees it."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jax.extend.core import JaxprEqn, Literal, Primitive, Var, primitives

from jaxops import dtypes
from jaxops.accelerate.selection import select_kernels
from jaxops.primitive.swap import Function, Swap, Unsuitable

# The primitives with a rule in whose results `checkify` looks for NaN.
_NAN_CHECKED = {
    primitives.conv_general_dilated_p,
    primitives.reduce_window_p,
    primitives.reduce_window_sum_p,
}


class Replacement(NamedTuple):
    """Gives the equation's first result."""

    swap: Swap
    operands: Sequence[Var | Literal]


@dataclasses.dataclass(frozen=True)
class Stock:
    """A primitive's first result, as a function that can be compared and hashed.

    `constants` are its last operands, each a number and a dtype. `before` gives its first one.
    """

    primitive: Primitive
    params: tuple[tuple[str, Any], ...]
    constants: tuple[tuple[Any, np.dtype], ...] = ()
    before: Stock | None = None

    def __call__(self, x: Any, *others: Any) -> Any:
        constants = (np.array(*constant) for constant in self.constants)
        x = self.before(x) if self.before else x
        y = self.primitive.bind(x, *others, *constants, **dict(self.params))
        return y[0] if self.primitive.multiple_results else y


@dataclasses.dataclass(frozen=True)
class Site:
    equation: JaxprEqn
    producers: Mapping[Var, JaxprEqn]

    @property
    def params(self) -> Mapping[str, Any]:
        return self.equation.params

    @property
    def operands(self) -> list[Any]:
        """Their abstract values."""
        return [operand.aval for operand in self.equation.invars]

    @property
    def result(self) -> Any:
        return self.equation.outvars[0].aval

    def constant(self, position: int) -> Any:
        """The number that an operand is, or None if that is known only at run time."""
        operand = self.equation.invars[position]
        return np.asarray(operand.val).item() if isinstance(operand, Literal) else None

    def source(self, position: int, primitive: Primitive) -> Site | None:
        """The equation that made an operand, if it is one of `primitive`."""
        operand = self.equation.invars[position]
        found = self.producers.get(operand) if isinstance(operand, Var) else None
        return Site(found, self.producers) if found and found.primitive is primitive else None

    def stored_order(self, position: int) -> list[int]:
        """An operand's axes, in the order that they had before any transpose that made it.

        It leaves out axes of length 1 that were added afterwards.
        """
        operand = self.operands[position]
        if transpose := self.source(position, primitives.transpose_p):
            return np.argsort(transpose.params["permutation"]).tolist()
        expansion = self.source(position, primitives.broadcast_in_dim_p)
        if expansion and expansion.operands[0].size == operand.size:
            kept = expansion.params["broadcast_dimensions"]
            return [int(kept[axis]) for axis in expansion.stored_order(0)]
        return list(range(operand.ndim))

    def replacement(
        self,
        name: str,
        fast: Function,
        linear: tuple[int, ...] | None,
        *,
        constants: int = 0,
        before: Site | None = None,
        on_gpu: bool = False,
        nan_checked: bool = False,
    ) -> Replacement:
        """Puts `fast` in the place of this equation, and of `before` it.

        `fast` does not take the last `constants` operands. `before` has one array, and constants.
        `Swap` describes the other parameters.
        """
        stock, operands = self._stock(constants)
        if before:
            first, operands[:1] = before._stock(len(before.operands) - 1)
            stock = dataclasses.replace(stock, before=first)
        key = (stock, on_gpu, *(operand.aval for operand in operands))
        nan_checked |= stock.primitive in _NAN_CHECKED and dtypes.is_float(self.result.dtype)
        slots = tuple(range(len(operands) + 1))
        swap = Swap(name, key, stock, fast, select_kernels, linear, on_gpu, nan_checked, slots)
        return Replacement(swap, operands)

    def _stock(self, constants: int) -> tuple[Stock, list[Any]]:
        operands, arrays = self.equation.invars, len(self.operands) - constants
        numbers = [(self.constant(i), self.operands[i].dtype) for i in range(arrays, len(operands))]
        stock = Stock(self.equation.primitive, tuple(self.params.items()), tuple(numbers))
        return stock, list(operands[:arrays])


def require(condition: Any, otherwise: str) -> None:
    if not condition:
        raise Unsuitable(otherwise)


def require_fixed(*sizes: Any) -> None:
    require(all(isinstance(n, int) for n in sizes), "an axis besides the batch has a symbolic size")
