"""The log of what `accelerate` replaced, and of what it left and why."""

import logging
from collections.abc import Iterable
from typing import NamedTuple

import jax
from jax.extend.core import JaxprEqn

from jaxops.accelerate.site import Replacement
from jaxops.primitive.swap import Unsuitable

_LOG = logging.getLogger("jaxops")


class Note(NamedTuple):
    """A rule's verdict on an equation: its replacement, or else the reason for leaving it."""

    equation: JaxprEqn
    replacement: Replacement | None
    reason: str = ""


def log_notes(notes: Iterable[Note]) -> None:
    if _LOG.isEnabledFor(logging.INFO):
        for note in notes:
            _LOG.info("%s", _describe_note(note))


def _describe_note(note: Note) -> str:
    """Says what JAX's default platform compiles, if no transformation changes the equation."""
    equation = note.equation
    name = "resize" if "name" in equation.params else equation.primitive.name
    types = ", ".join(operand.aval.str_short() for operand in equation.invars)
    scope = str(equation.source_info.name_stack)
    subject = f"{name}({types})" + (f" in {scope}" if scope else "")
    if note.replacement is None:
        return f"left {subject}: {note.reason}"
    swap, operands = note.replacement
    backend = jax.default_backend()
    try:
        with equation.ctx.manager:
            swap.select(swap, "cuda" if backend == "gpu" else backend, [a.aval for a in operands])
    except Unsuitable as reason:
        return f"left {subject}: {reason}"
    return f"replaced {subject}, {swap.name}"
