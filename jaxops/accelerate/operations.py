"""Reduces a jaxpr to what XLA runs of it: its heavy equations, and the copies between them."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
from jax.extend.core import Jaxpr, JaxprEqn, Var, jaxprs_in_params

CANCELED_SCOPE = "canceled"
"""The name scope of a transpose that undoes one outside the jaxpr, so that XLA drops both."""

_SYMBOLIC_SIZE = 8  # assumed for the batch of an export

_HEAVY_PREFIXES = (
    "conv_general_dilated",
    "dot_general",
    "gather",
    "jaxops_",
    "reduce_window",
    "scatter",
    "select_and_",
)
_RESHAPES = {"broadcast_in_dim", "pvary", "reshape", "reshard", "squeeze", "transpose"}

# How an array relates to a buffer: for each of its axes, the buffer's axis. It is None for an array
# that XLA has yet to compute, which it does in one fused loop.
Layout = tuple[int, ...] | None

Work = tuple[str, dict[str, float]]
"""A kind of operation, and how many it has of each unit that `rates.py` lists for that kind."""


class Copy(NamedTuple):
    """A fused loop that writes a buffer of type `aval`."""

    aval: Any
    transposes: bool


class Operation(NamedTuple):
    action: JaxprEqn | Copy
    repeats: int


def list_operations(jaxpr: Jaxpr) -> list[Operation]:
    operations: list[Operation] = []
    _walk_program(jaxpr, 1, operations)
    return operations


def get_avals(equation: JaxprEqn) -> list[Any]:
    """The types of its operands, and then of its results."""
    return [atom.aval for atom in (*equation.invars, *equation.outvars)]


def get_size(size: Any) -> int:
    return _SYMBOLIC_SIZE if jax.export.is_symbolic_dim(size) else int(size)


def get_shape(aval: Any) -> tuple[int, ...]:
    return tuple(map(get_size, aval.shape))


def count_elements(aval: Any) -> int:
    return math.prod(get_shape(aval))


def count_bytes(aval: Any) -> int:
    return count_elements(aval) * aval.dtype.itemsize


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def _walk_program(jaxpr: Jaxpr, repeats: int, operations: list[Operation]) -> None:
    layouts = _walk_body(jaxpr, [_identity(var) for var in jaxpr.invars], repeats, operations)
    _add_copies(jaxpr.outvars, layouts, repeats, operations)


def _walk_body(
    jaxpr: Jaxpr, inputs: Sequence[Layout], repeats: int, operations: list[Operation]
) -> list[Layout]:
    layouts = dict(zip(jaxpr.invars, inputs, strict=True))

    def get_layouts(atoms: Sequence[Any]) -> list[Layout]:
        return [
            layouts.get(atom, _identity(atom)) if isinstance(atom, Var) else None for atom in atoms
        ]

    for equation in _select_live_equations(jaxpr):
        name, operands = equation.primitive.name, get_layouts(equation.invars)
        bodies = list(jaxprs_in_params(equation.params))
        results: list[Layout] = [_identity(var) for var in equation.outvars]
        if name.startswith(_HEAVY_PREFIXES):
            _add_copies(equation.invars, operands, repeats, operations)
            operations.append(Operation(equation, repeats))
        elif name == "scan":
            length = get_size(equation.params["length"])
            _add_copies(equation.invars, operands, repeats, operations)
            _walk_program(bodies[0], repeats * length, operations)
            # It copies each slice of its results into their stack.
            operations += [
                Operation(Copy(v.aval, False), repeats * length) for v in bodies[0].outvars
            ]
        elif len(bodies) == 1 and len(bodies[0].invars) == len(operands):
            results = _walk_body(bodies[0], operands, repeats, operations)
        elif name in _RESHAPES:
            results = [_reshape_layout(equation, operands[0])]
        else:
            results = [None] * len(results)
        layouts.update(zip(equation.outvars, results, strict=True))
    return get_layouts(jaxpr.outvars)


def _select_live_equations(jaxpr: Jaxpr) -> list[JaxprEqn]:
    live_vars, equations = {atom for atom in jaxpr.outvars if isinstance(atom, Var)}, []
    for equation in reversed(jaxpr.eqns):
        if not live_vars.isdisjoint(equation.outvars):
            equations.append(equation)
            live_vars.update(atom for atom in equation.invars if isinstance(atom, Var))
    return equations[::-1]


def _reshape_layout(equation: JaxprEqn, layout: Layout) -> Layout:
    source, result = equation.invars[0], equation.outvars[0]
    if layout is None or count_elements(source.aval) != count_elements(result.aval):
        return None
    canceled = CANCELED_SCOPE in str(equation.source_info.name_stack)
    if equation.primitive.name == "transpose" and not canceled:
        return tuple(layout[axis] for axis in equation.params["permutation"])
    return _identity(result) if _is_in_order(source, layout) else _identity(result)[::-1]


def _add_copies(
    atoms: Sequence[Any], layouts: Sequence[Layout], repeats: int, operations: list[Operation]
) -> None:
    for atom, layout in zip(atoms, layouts, strict=True):
        if atom.aval.shape and (layout is None or not _is_in_order(atom, layout)):
            operations.append(Operation(Copy(atom.aval, layout is not None), repeats))


def _identity(atom: Any) -> tuple[int, ...]:
    return tuple(range(atom.aval.ndim))


def _is_in_order(atom: Any, layout: tuple[int, ...]) -> bool:
    axes = [axis for axis, n in zip(layout, get_shape(atom.aval), strict=True) if n > 1]
    return axes == sorted(axes)
