"""Substitutes a swap for each equation that a rule accepts, in a jaxpr and the jaxprs inside it.

A swap has the types of what it replaces, and every other equation is kept as it is. So effects,
names, shardings and derivative rules cannot change.
"""

from __future__ import annotations

import copy
import functools
import weakref
from collections.abc import Callable, Mapping
from typing import Any

import jax
from jax.extend.core import DropVar, Jaxpr, JaxprEqn, Primitive, Var, jaxpr_as_fun, primitives

from jaxops.accelerate import convolution, pooling, resizing
from jaxops.accelerate.fusion import mark_fusion
from jaxops.accelerate.report import Note
from jaxops.accelerate.site import Replacement, Site, Stock, require
from jaxops.primitive.swap import SWAP, Unsuitable

Rule = Callable[[Site], Replacement]

_RULES: dict[Any, Rule] = {**convolution.RULES, **pooling.RULES}
# The primitives whose jaxprs are ordinary code. A Pallas kernel's, for one, are not.
_TRANSPARENT = {
    primitives.jit_p.name,
    primitives.closed_call_p.name,
    primitives.scan_p.name,
    primitives.while_p.name,
    primitives.cond_p.name,
    primitives.remat_p.name,
    primitives.custom_jvp_call_p.name,
    primitives.custom_vjp_call_p.name,
    "eval_jaxpr",
    "shard_map",
}
# The same for hijax, which `jax_remat3`, `jax_custom_jvp3` and `jax_custom_vjp3` use.
_TRANSPARENT_HIJAX = {"RematTraced", "CustomJVPTraced", "CustomVJPTraced"}

# JAX compiles a jaxpr once for each object, so the same one must always become the same one.
_done: weakref.WeakKeyDictionary[Any, tuple[Any, list[Note]]] = weakref.WeakKeyDictionary()


def may_have_rule(primitive: Primitive, params: Mapping[str, Any]) -> bool:
    is_strided_slice = primitive is primitives.slice_p and params["strides"] is not None
    return primitive in _RULES or is_strided_slice or resizing.is_named_resize(primitive, params)


def apply_rule(site: Site) -> Note | None:
    """Returns None if the equation has no rule."""
    rule = resizing.resize if resizing.might_be_one(site) else _RULES.get(site.equation.primitive)
    if (rule := rule or convolution.find_slice_rule(site)) is None:
        return None
    try:
        require(all(0 not in a.shape for a in (*site.operands, site.result)), "it is empty")
        return Note(site.equation, rule(site))
    except Unsuitable as reason:
        return Note(site.equation, None, str(reason))


def rewrite_params(primitive: Primitive, params: Any, notes: list[Note]) -> Any:
    """The parameters of an equation, with swaps in any jaxprs that they hold."""
    if type(params.get("_prim")).__name__ in _TRANSPARENT_HIJAX:
        return {**params, "_prim": _rewrite_hijax(params["_prim"], notes)}
    if primitive.name not in _TRANSPARENT:
        return params
    params = {key: _rewrite_value(value, notes) for key, value in params.items()}
    if primitive is primitives.remat_p and params["policy"]:
        params["policy"] = _seeing_stock(params["policy"])
    return params


def _rewrite_value(value: Any, notes: list[Note]) -> Any:
    """A jaxpr or a tuple of them with swaps in it, or `value` itself if there is none to make."""
    if type(value) is tuple:
        parts = tuple(_rewrite_value(part, notes) for part in value)
        return value if all(a is b for a, b in zip(parts, value, strict=True)) else parts
    if not isinstance(value, Jaxpr):
        return value
    if value not in _done:
        found: list[Note] = []
        new = _rewrite_jaxpr(value, found)
        _done[value] = (None if new is value else new, found)  # or it would keep itself alive
    new, found = _done[value]
    notes += found
    return value if new is None else new


def _rewrite_jaxpr(jaxpr: Jaxpr, notes: list[Note]) -> Jaxpr:
    producers: dict[Var, JaxprEqn] = {}
    equations, replacements = [], []
    for equation in jaxpr.eqns:
        note = apply_rule(Site(equation, producers))
        notes += [note] if note else []
        if note and note.replacement:
            replacements.append(note)
            equations += _expand_replacement(equation, note.replacement)
        else:
            params = rewrite_params(equation.primitive, equation.params, notes)
            equations.append(equation.replace(params=params))
        producers |= dict.fromkeys(equation.outvars, equation)
    if replacements:
        # One rewritten jaxpr serves every caller, and a `scan` slices its inputs and outputs.
        mark_fusion(jaxpr.eqns, replacements, (*jaxpr.invars, *jaxpr.outvars))
    return jaxpr.replace(eqns=equations) if any(note.replacement for note in notes) else jaxpr


def _expand_replacement(equation: JaxprEqn, replacement: Replacement) -> list[JaxprEqn]:
    """The stock equation stays for any results after the first."""
    (swap, operands), (first, *saved) = replacement, equation.outvars
    equations = [equation.replace(outvars=[DropVar(first.aval), *saved])] if saved else []
    swapped = equation.replace(
        primitive=SWAP, params={"swap": swap}, invars=list(operands), outvars=[first]
    )
    if not swap.nan_checked:
        return [*equations, swapped]
    with equation.ctx.manager:
        check = jax.make_jaxpr(swap.expose_to_checkify)(first.aval)
    checks = [step.replace(source_info=equation.source_info) for step in check.eqns]
    checks[-1] = checks[-1].replace(outvars=[first])
    return [*equations, swapped.replace(outvars=list(check.invars)), *checks]


def _rewrite_hijax(operation: Any, notes: list[Note]) -> Any:
    """A copy of a `hijax.HiPrim` with swaps in its body, or `operation` itself if it has none."""
    key = "jaxpr" if "jaxpr" in operation.params else "traced"
    body = operation.params[key]
    jaxpr = body if key == "jaxpr" else body.jaxpr
    new = _rewrite_value(jaxpr, notes)
    if new is jaxpr:
        return operation
    if key == "traced":
        new = _trace_like(body, new)
    operation = copy.copy(operation)
    operation.params = {**operation.params, key: new}
    setattr(operation, key, new)
    return operation


def _trace_like(traced: Any, jaxpr: Jaxpr) -> jax.stages.Traced:
    """`jaxpr` as a traced function with the argument and result trees of `traced`."""

    def call(*args: Any) -> Any:
        return traced.out_tree.unflatten(jaxpr_as_fun(jaxpr)(*jax.tree.leaves(args)))

    call.__name__ = traced.fun_name
    args, _ = traced.in_tree.unflatten(jaxpr.in_avals)
    return jax.jit(call).trace(*args)


@functools.lru_cache(64)
def _seeing_stock(policy: Callable[..., Any]) -> Callable[..., Any]:
    """A checkpoint's policy, which saves of a swap what it would have of the stock operation."""

    def decide(primitive: Any, *avals: Any, **params: Any) -> Any:
        if primitive is SWAP and isinstance(stock := params["swap"].stock, Stock):
            primitive, params = stock.primitive, dict(stock.params)
        return policy(primitive, *avals, **params)

    return decide
