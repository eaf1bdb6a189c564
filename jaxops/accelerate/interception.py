"""A JAX trace that passes each primitive on to the enclosing trace, with swaps substituted.

It has no tracers. The function gets its own arguments and computes with the enclosing trace's
values, so whatever it stores in an argument, a closure or a global is valid after it returns.
"""

from __future__ import annotations

import contextlib
import functools
import weakref
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jax.extend import core, linear_util, source_info_util
from jax.extend.core import JaxprEqn, Literal, Primitive, Var, primitives

from jaxops.accelerate import rewrite
from jaxops.accelerate.fusion import mark_fusion
from jaxops.accelerate.report import Note, log_notes
from jaxops.accelerate.site import Site

with jax.core.eval_context():
    _EAGER_STATE = core.get_opaque_trace_state()

# `jax.jit` runs a cached executable, with no call to the trace, if its key matches. `_Interceptor`
# has the key of the enclosing trace, so outside any transformation this context changes the key.
_intercepting_eagerly = jax.make_user_context(False)


def call_intercepted(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Calls `function`, and binds a swap for each of its primitives that a rule accepts."""
    is_eager = core.get_opaque_trace_state() == _EAGER_STATE
    with core.take_current_trace() as parent_trace:
        trace = _Interceptor(parent_trace, is_eager)
    cache_context = _intercepting_eagerly(True) if is_eager else contextlib.nullcontext()
    try:
        with cache_context, core.set_current_trace(trace):
            result = function(*args, **kwargs)
    finally:
        trace.bindings.clear()
    if not is_eager:  # where each primitive is a program of its own
        mark_fusion(trace.equations, trace.replacements, ())
    log_notes(trace.notes)
    return result


@linear_util.transformation2
def _intercept_wrapped(function: Callable[..., Any], *args: Any) -> Any:
    return call_intercepted(function, *args)


class _Binding(NamedTuple):
    """The atom of a live value, and the earlier values that a rule may need along with it."""

    reference: weakref.ref[Any]
    atom: Var | Literal
    sources: dict[Var, Any]


class _Interceptor(jax.core.Trace):
    """Records the primitives that it passes on as equations, which is how the rules read them."""

    def __init__(self, parent_trace: jax.core.Trace, is_eager: bool) -> None:
        super().__init__()
        self.parent_trace = parent_trace
        self.is_eager = is_eager
        self.requires_low = False
        # `get_opaque_trace_state` returns this reference. Flax NNX lets an object change only in
        # the state that it was created in, and here its values do belong to `parent_trace`.
        self._weakref = parent_trace._weakref
        self.bindings: dict[int, _Binding] = {}
        self.producers: dict[Var, JaxprEqn] = {}
        self.equations: list[JaxprEqn] = []
        self.replacements: list[Note] = []
        self.notes: list[Note] = []

    def stage_value(self, value: Any) -> Any:
        with core.set_current_trace(self.parent_trace):
            result = self.parent_trace.stage_value(value)
        if isinstance(atom := self._get_atom(value), Literal):
            self._bind_atom(result, atom)
        return result

    def process_primitive(self, primitive: Primitive, args: Any, params: Any, /) -> Any:
        if primitive is primitives.jit_p and not self.is_eager and _is_inlined(params):
            with core.set_current_trace(self):
                return core.jaxpr_as_fun(params["jaxpr"])(*args)
        atoms = [self._get_atom(arg) for arg in args]
        with core.set_current_trace(self.parent_trace):
            results = self._bind_replacement(primitive, args, atoms, params)
            if results is None:
                found = primitive.bind(
                    *args, **rewrite.rewrite_params(primitive, params, self.notes)
                )
                results = found if primitive.multiple_results else [found]
                self._record(primitive, args, atoms, params, results)
        return results if primitive.multiple_results else results[0]

    def process_custom_jvp_call(
        self, primitive: Primitive, fun: Any, jvp: Any, args: Any, /, **params: Any
    ) -> Any:
        return self._bind_call(primitive, (_intercept_wrapped(fun), jvp), args, params)

    def process_custom_vjp_call(
        self, primitive: Primitive, fun: Any, fwd: Any, bwd: Any, args: Any, /, **params: Any
    ) -> Any:
        return self._bind_call(primitive, (_intercept_wrapped(fun), fwd, bwd), args, params)

    def process_shard_map(self, primitive: Primitive, fun: Any, args: Any, **params: Any) -> Any:
        with core.set_current_trace(self.parent_trace):
            body = functools.partial(call_intercepted, fun)
            return primitive.bind(*args, subfuns=(body,), **params)

    def _bind_call(self, primitive: Primitive, subfuns: Any, args: Any, params: Any) -> Any:
        with core.set_current_trace(self.parent_trace):
            results = primitive.bind(*args, subfuns=subfuns, **params)
        self._record(primitive, args, [self._get_atom(arg) for arg in args], {}, results)
        return results

    def _bind_replacement(
        self, primitive: Primitive, args: Any, atoms: list[Any], params: Any
    ) -> list[Any] | None:
        """Returns the results, or None if no rule accepts the primitive."""
        if not rewrite.may_have_rule(primitive, params):
            return None
        avals, _ = primitive.abstract_eval(*(atom.aval for atom in atoms), **params)
        outvars = [Var(aval) for aval in (avals if primitive.multiple_results else [avals])]
        equation = _make_equation(primitive, atoms, outvars, params, source_info_util.current())
        note = rewrite.apply_rule(Site(equation, self.producers))
        self.notes += [note] if note else []
        if note is None or note.replacement is None:
            return None
        values = self._collect_values(atoms, args)
        swap, operands = note.replacement
        first = swap(*(values[atom] if isinstance(atom, Var) else atom.val for atom in operands))
        saved = primitive.bind(*args, **params)[1:] if len(outvars) > 1 else []
        results = [swap.expose_to_checkify(first), *saved]
        self.replacements.append(note)
        self._add_equation(equation, args, results)
        return results

    def _record(
        self, primitive: Primitive, args: Any, atoms: list[Any], params: Any, results: Any
    ) -> None:
        outvars = [Var(jax.typeof(result)) for result in results]
        is_conversion = primitive is primitives.convert_element_type_p
        if is_conversion and (literal := _convert_literal(atoms[0], results[0])):
            self._bind_atom(results[0], literal)
            return
        self._add_equation(_make_equation(primitive, atoms, outvars, params, None), args, results)

    def _add_equation(self, equation: JaxprEqn, args: Any, results: Sequence[Any]) -> None:
        self.equations.append(equation)
        sources = self._select_sources(Site(equation, self.producers), args)
        for var, result in zip(equation.outvars, results, strict=True):
            if self._find_binding(result) is None:  # otherwise an operand was passed through
                self.producers[var] = equation
                self._bind_atom(result, var, sources)

    def _select_sources(self, site: Site, args: Any) -> dict[Var, Any]:
        """The values that a rule would take as operands, if it merged `site` into a later equation.

        The rules merge a `pad`, and the convolution with a reversed kernel that may precede it.
        """
        primitive, atoms = site.equation.primitive, site.equation.invars
        if primitive is primitives.pad_p:
            if site.source(0, primitives.conv_general_dilated_p):
                return self._collect_values(atoms, args)
        elif not (
            primitive is primitives.conv_general_dilated_p and site.source(1, primitives.rev_p)
        ):
            return {}
        return {atom: arg for atom, arg in zip(atoms, args, strict=True) if isinstance(atom, Var)}

    def _collect_values(self, atoms: Sequence[Any], args: Any) -> dict[Var, Any]:
        """The values of `atoms` and of their sources."""
        values: dict[Var, Any] = {}
        for atom, arg in zip(atoms, args, strict=True):
            if isinstance(atom, Var):
                binding = self._find_binding(arg)
                values |= {atom: arg, **(binding.sources if binding else {})}
        return values

    def _find_binding(self, value: Any) -> _Binding | None:
        binding = self.bindings.get(id(value))
        return binding if binding and binding.reference() is value else None

    def _get_atom(self, value: Any) -> Var | Literal:
        aval = jax.typeof(value)
        if not isinstance(value, jax.core.Tracer) and _is_number(aval):
            return Literal(value, aval)
        if binding := self._find_binding(value):
            return binding.atom
        var = Var(aval)
        self._bind_atom(value, var)
        return var

    def _bind_atom(self, value: Any, atom: Var | Literal, sources: Any = None) -> None:
        """The reference is weak, so that an eager call frees its arrays as it would otherwise."""
        if isinstance(value, jax.Array):
            key, bindings = id(value), self.bindings
            reference = weakref.ref(value, lambda _: bindings.pop(key, None))
            bindings[key] = _Binding(reference, atom, sources or {})


def _is_inlined(params: Any) -> bool:
    """Whether a jaxpr would hold the body of this `jit`, as it does for most of `jax.numpy`."""
    shardings = (*params["in_shardings"], *params["out_shardings"])
    return (
        params["inline"] is jax.Inline.JAX_EARLY
        and not any(isinstance(sharding, jax.sharding.Sharding) for sharding in shardings)
        and not any((*params["in_layouts"], *params["out_layouts"]))
    )


def _convert_literal(operand: Var | Literal, result: Any) -> Literal | None:
    """The traced `result` of a conversion as a constant, if it equals the constant `operand`."""
    aval = jax.typeof(result)
    if not (
        isinstance(operand, Literal) and isinstance(result, jax.core.Tracer) and _is_number(aval)
    ):
        return None
    number = np.asarray(operand.val).item()
    with np.errstate(all="ignore"):
        converted = np.asarray(number).real.astype(aval.dtype)
    return Literal(converted, aval) if converted.item() == number else None


def _is_number(aval: Any) -> bool:
    return (
        isinstance(aval, jax.core.ShapedArray)
        and not aval.shape
        and isinstance(aval.dtype, np.dtype)
    )


def _make_equation(
    primitive: Primitive, invars: Any, outvars: Any, params: Any, source_info: Any
) -> JaxprEqn:
    return core.new_jaxpr_eqn(invars, outvars, primitive, params, core.no_effects, source_info)
