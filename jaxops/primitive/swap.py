"""A primitive that holds a stock operation and its equal in jaxops, until a platform is known.

Every transformation is applied to both. So where there is no kernel for the work, what is
compiled is what stock JAX would have compiled, derivatives included.
"""

from __future__ import annotations

import dataclasses
import functools
import operator
from collections.abc import Callable, Hashable, Sequence
from typing import Any

import jax
import numpy as np
from jax.extend.core import Jaxpr, Primitive, jaxpr_as_fun
from jax.interpreters import ad, batching, mlir

from jaxops.primitive.factory import run_jitted
from jaxops.primitive.lowering import like

Function = Callable[..., jax.Array]


class Unsuitable(Exception):
    """Raised, with the reason, to leave a stock operation as it is."""


@dataclasses.dataclass(frozen=True, repr=False)
class Swap:
    """Two functions of the same arrays, which give the same array.

    Attributes:
        key: tells swaps apart for JAX's caches.
        select: given the swap, a platform and the operands' types, returns the jaxpr of `fast` if
            that is the one to compile, and otherwise raises `Unsuitable`.
        linear: the operands in each of which the result is linear. It is piecewise constant in the
            others. If there are none, the one operand has a derivative like a maximum's. If it is
            None, only `stock` has the right derivative.
        on_gpu: whether a GPU may run `fast`.
        nan_checked: whether `checkify` would look for NaN in the result of `stock`.
        slots: for each operand and then the result, its position among those of the equation that
            was replaced. A transposed swap has two of them exchanged.
        fused_slots: the positions at which XLA could fuse `stock` with a neighbour. Derived swaps
            share the set, which is filled in once the equations that follow have been traced.
    """

    name: str
    key: Hashable
    stock: Function = dataclasses.field(compare=False)
    fast: Function = dataclasses.field(compare=False)
    select: Callable[[Swap, str, Sequence[Any]], Jaxpr] = dataclasses.field(compare=False)
    linear: tuple[int, ...] | None
    on_gpu: bool
    nan_checked: bool
    slots: tuple[int, ...]
    fused_slots: set[int] = dataclasses.field(default_factory=set, hash=False)

    def __call__(self, *operands: Any) -> jax.Array:
        return SWAP.bind(*operands, swap=self)

    def __repr__(self) -> str:
        return self.name

    def under(self, transform: Callable[..., Any], *how: Hashable, **changes: Any) -> Swap:
        """Replaces each function `f` by `transform(f, *how, *operands)`."""
        stock, fast = (functools.partial(transform, f, *how) for f in (self.stock, self.fast))
        key = (self.key, transform, how)
        return dataclasses.replace(self, key=key, stock=stock, fast=fast, **changes)

    def expose_to_checkify(self, result: jax.Array) -> jax.Array:
        """Multiplies `result` by 1, which `checkify` checks for NaN and XLA removes.

        `checkify` has no public way to register a check for a primitive.
        """
        if not (self.nan_checked and isinstance(result, jax.core.Tracer)):
            return result
        return jax.lax.mul(result, np.ones((), result.dtype))


def _mapped(f: Function, dims: Sequence[int | None], *operands: Any) -> Any:
    return jax.vmap(f, dims)(*operands)


def _tangent(f: Function, t: Any, x: Any) -> Any:
    return jax.jvp(f, (x,), (t,))[1]


def _transposed(f: Function, position: int, aval: Any, *operands: Any) -> Any:
    """The cotangent stands in the place of the operand that `aval` describes."""
    return transpose(lambda x: f(*_with(operands, position, x)), aval, operands[position])


def transpose(f: Function, aval: Any, g: Any) -> Any:
    """Applies to `g` the transpose of a linear function of arrays like `aval`."""
    if not jax.typeof(g).sharding.mesh.explicit_axes:  # `select` may have made them automatic
        aval = like(jax.typeof(g), aval.shape, aval.dtype)
    return jax.linear_transpose(f, aval)(g)[0]


def _with(operands: Sequence[Any], position: int, value: Any) -> list[Any]:
    return [value if i == position else x for i, x in enumerate(operands)]


def _abstract(*avals: Any, swap: Swap) -> Any:
    return jax.make_jaxpr(swap.stock)(*avals).out_avals[0]


def _run_eagerly(*operands: Any, swap: Swap) -> Any:
    """The swap is then a program of its own, with no neighbour to fuse with."""
    if jax.debug_nans.value or jax.debug_infs.value:  # so that JAX's error names the operation
        return swap.stock(*operands)
    return run_jitted(SWAP, *operands, swap=dataclasses.replace(swap, fused_slots=set()))


def _batch_rule(axis_data: Any, operands: Any, dims: Any, *, swap: Swap) -> tuple[Any, int | None]:
    if all(dim is None for dim in dims):
        return swap(*operands), None
    return swap.under(_mapped, tuple(dims))(*operands), 0


def _jvp_rule(operands: Any, tangents: Any, *, swap: Swap) -> tuple[Any, Any]:
    if swap.linear is None:
        return jax.jvp(swap.stock, tuple(operands), tuple(map(ad.instantiate_zeros, tangents)))
    y = swap(*operands)
    live = {
        i: t
        for i, t in enumerate(tangents)
        if type(t) is not ad.Zero and t.dtype != jax.dtypes.float0
    }
    if swap.linear:
        terms = [swap(*_with(operands, i, t)) for i, t in live.items() if i in swap.linear]
    else:
        tangent = swap.under(_tangent, linear=(0,), slots=(swap.slots[0], *swap.slots))
        terms = [tangent(t, *operands) for t in live.values()]
    if not terms:
        return y, ad.Zero(jax.typeof(y).to_tangent_aval())
    return y, functools.reduce(operator.add, terms)


def _transpose_rule(g: Any, *operands: Any, swap: Swap) -> list[Any]:
    (position,) = (i for i, x in enumerate(operands) if ad.is_undefined_primal(x))
    if position not in (swap.linear or ()):
        raise NotImplementedError(f"{swap.name} is not linear in its operand {position}")
    found = None
    if type(g) is not ad.Zero:
        slots = (*_with(swap.slots[:-1], position, swap.slots[-1]), swap.slots[position])
        transposed = swap.under(_transposed, position, operands[position].aval, slots=slots)
        found = swap.expose_to_checkify(transposed(*_with(operands, position, g)))
    return _with([None] * len(operands), position, found)


def _lower(platform: str, ctx: Any, *operands: Any, swap: Swap) -> Any:
    try:
        fast = swap.select(swap, platform, ctx.avals_in)
    except Unsuitable:
        return mlir.lower_fun(swap.stock, multiple_results=False)(ctx, *operands)
    return mlir.lower_fun(jaxpr_as_fun(fast))(ctx, *operands)


SWAP = Primitive("jaxops_swap")
SWAP.def_impl(_run_eagerly)
SWAP.def_abstract_eval(functools.lru_cache(2048)(_abstract))
batching.fancy_primitive_batchers[SWAP] = _batch_rule
ad.primitive_jvps[SWAP] = _jvp_rule
ad.primitive_transposes[SWAP] = _transpose_rule
mlir.register_lowering(SWAP, functools.partial(_lower, "other"))
for _platform in ("cpu", "cuda"):
    mlir.register_lowering(SWAP, functools.partial(_lower, _platform), platform=_platform)
