"""Finds the neighbours that XLA could fuse with a stock operation, and not with a custom call."""

import collections
from collections.abc import Iterable, Sequence
from typing import Any

from jax.extend.core import JaxprEqn, Var, jaxprs_in_params

from jaxops.accelerate.operations import count_elements
from jaxops.accelerate.report import Note

# These move no data, or their neighbour decides whether they do.
_VIEWS = {
    "name",
    "pvary",
    "reshape",
    "reshard",
    "sharding_constraint",
    "squeeze",
    "stop_gradient",
    "transpose",
}
# These read and write whole buffers. XLA can fuse any other primitive into a loop.
_UNFUSED_PREFIXES = (
    "cond",
    "conv_general_dilated",
    "dot_general",
    "fft",
    "ffi_call",
    "jaxops_",
    "reduce_window",
    "scan",
    "scatter",
    "select_and_",
    "sort",
    "while",
)


def mark_fusion(
    equations: Sequence[JaxprEqn], replacements: Iterable[Note], boundary: Iterable[object]
) -> None:
    """Fills in `Swap.fused_slots` for the `replacements` of some of `equations`.

    `boundary` holds the inputs and outputs beyond which a fusible neighbour is to be assumed.
    """
    producers = {var: equation for equation in equations for var in equation.outvars}
    consumers = collections.defaultdict(list)
    for equation in equations:
        for var in _select_vars(equation.invars):
            consumers[var].append(equation)
    boundary_vars = set(_select_vars(boundary))

    def has_fusible_producer(var: Any) -> bool:
        while (producer := producers.get(var)) and _is_view(producer):
            var = producer.invars[0]
        return _is_fusible(producer) if producer else var in boundary_vars

    def has_fusible_consumer(var: Var) -> bool:
        return var in boundary_vars or any(
            has_fusible_consumer(consumer.outvars[0])
            if _is_view(consumer)
            else _is_fusible(consumer)
            for consumer in consumers[var]
        )

    for note in replacements:
        assert note.replacement is not None
        swap, operands = note.replacement
        fused = [isinstance(atom, Var) and has_fusible_producer(atom) for atom in operands]
        fused.append(has_fusible_consumer(note.equation.outvars[0]))
        swap.fused_slots.update(slot for slot in swap.slots if fused[slot])


def _select_vars(atoms: Iterable[object]) -> list[Var]:
    return [atom for atom in atoms if isinstance(atom, Var)]


def _is_view(equation: JaxprEqn) -> bool:
    name = equation.primitive.name
    if name not in _VIEWS and name != "broadcast_in_dim":
        return False
    source, result = equation.invars[0], equation.outvars[0]
    return isinstance(source, Var) and count_elements(source.aval) == count_elements(result.aval)


def _is_fusible(equation: JaxprEqn) -> bool:
    """XLA inlines a call, and then its first or last equation decides. This tests both."""
    if equation.primitive.name.startswith(_UNFUSED_PREFIXES):
        return False
    bodies = [jaxpr.eqns for jaxpr in jaxprs_in_params(equation.params)]
    return all(not body or _is_fusible(body[0]) or _is_fusible(body[-1]) for body in bodies)
