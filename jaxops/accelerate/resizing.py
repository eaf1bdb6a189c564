"""The rule for `jax.image.resize`.

A jaxpr holds that as a jitted function named `_resize`, without its method. The rule traces each
method in turn, until one gives the same equations. It does so under `vmap` and `grad` too, which
split the call into a forward and a backward half.
"""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.core import ShapedArray
from jax.extend.core import JaxprEqn, Literal, Primitive, jaxprs_in_params, primitives

from jaxops import dtypes
from jaxops.accelerate.site import Replacement, Site, require, require_fixed
from jaxops.accelerate.windows import along
from jaxops.ops.resizing import resize as our_resize
from jaxops.plans.plan import Shape
from jaxops.primitive.swap import Unsuitable, transpose

_NAME = "_resize"

_INTERPOLATING = ("linear", "cubic", "lanczos3", "lanczos5", "area", "cubic-pytorch")
_TYPE_CASTS = ("pvary", "reshard")
_EXACT_IN_FLOAT32 = 2**23


class _Call(NamedTuple):
    """A call of `jax.image.resize`. Under `vmap`, the first axis moves to `batch` in the result."""

    shape: Shape
    method: Any
    antialias: bool
    batch: int | None

    def stock(self, x: jax.Array) -> jax.Array:
        if self.batch is None:
            return jax.image.resize(x, self.shape, self.method, self.antialias)
        return jax.vmap(self._replace(shape=self.shape[1:], batch=None).stock, 0, self.batch)(x)

    def fast(self, dtype: np.dtype, x: jax.Array) -> jax.Array:
        def apply(x: jax.Array, size: list[int | None]) -> jax.Array:
            antialias = None if self.method == "area" else self.antialias
            return our_resize(x, size, self.method, antialias=antialias, dtype=dtype)

        changed = {i: m for i, m in enumerate(self.shape) if m != x.shape[i]}
        return jnp.moveaxis(along(x, changed, apply), 0, self.batch or 0)


def is_named_resize(primitive: Primitive, params: Mapping[str, Any]) -> bool:
    return primitive is primitives.jit_p and params["name"] == _NAME


def might_be_one(site: Site) -> bool:
    """A user's own function may have the same name, and any operands and results."""
    equation = site.equation
    if not is_named_resize(equation.primitive, site.params):
        return False
    types = [v.aval for v in (*equation.invars, *equation.outvars)]
    numeric = all(isinstance(t, ShapedArray) and isinstance(t.dtype, np.dtype) for t in types)
    both = bool(equation.invars and equation.outvars)
    return numeric and both and site.operands[-1].ndim == site.result.ndim


def resize(site: Site) -> Replacement:
    # The backward half takes the weights or indices that the forward half saved, then a cotangent.
    forward = site.source(0, primitives.jit_p) if len(site.operands) > 1 else site
    if forward is None or not might_be_one(forward) or len(forward.operands) > 1:
        raise Unsuitable("a transformation has taken it apart")
    (x,), y = forward.operands, forward.result
    require(x.shape != y.shape, "it changes no size")
    batch = int(x.shape[0] == y.shape[0])
    require_fixed(*x.shape[batch:], *y.shape[batch:])
    require(
        dtypes.is_complex(y.dtype) or dtypes.standard(y.dtype) == y.dtype, f"it gives {y.dtype}"
    )
    halves = len(forward.equation.outvars) > 1
    like = jax.ShapeDtypeStruct(x.shape, x.dtype, weak_type=x.weak_type)
    found = _identify(like, y.shape, _outline(forward.equation), halves)
    if found is None:
        raise Unsuitable("its method is unknown, or a transformation has changed it")
    call, backward = found
    if call.method == "nearest":
        require(
            all(n == m or _picks_exactly(n, m) for n, m in zip(x.shape, call.shape, strict=True)),
            "its float32 arithmetic might pick another pixel",
        )
    fast = functools.partial(call.fast, y.dtype)
    # `checkify` looks for NaN in the products of an interpolation.
    replace = functools.partial(site.replacement, on_gpu=True, nan_checked=call.method != "nearest")
    if forward is site:
        return replace(f"a {call.method} resize", fast, (0,))

    saved = list(site.equation.invars[:-1]) == list(forward.equation.outvars[1:])
    require(saved and _outline(site.equation) == backward, "a transformation has changed it")
    return replace(
        f"the gradient of a {call.method} resize",
        lambda *operands: transpose(fast, x, operands[-1]),
        (len(site.operands) - 1,),
    )


@functools.lru_cache(256)
def _identify(x: Any, result: Shape, outline: Any, halves: bool) -> tuple[_Call, Any] | None:
    """The call with this outline, and with `halves`, the outline of its backward half."""
    interpolates = any(step[0] == "dot_general" for step in outline)
    for call in _candidates(x.shape, result, _INTERPOLATING if interpolates else ("nearest",)):
        traced = jax.make_jaxpr(functools.partial(_both_halves, call) if halves else call.stock)(x)
        parts = [e for e in traced.eqns if e.params.get("name") == _NAME]
        if _outline(parts[0]) == outline:
            return call, _outline(parts[-1])
    return None


def _candidates(source: Shape, result: Shape, methods: tuple[str, ...]) -> Iterator[_Call]:
    batches = [None, *(i for i, n in enumerate(result) if n == source[0])]
    for method, antialias, batch in itertools.product(methods, (True, False), batches):
        shape = result if batch is None else (source[0], *result[:batch], *result[batch + 1 :])
        yield _Call(shape, method, antialias, batch)


def _both_halves(call: _Call, x: jax.Array) -> Any:
    y, pullback = jax.vjp(call.stock, x)
    return pullback(y)


def _outline(equation: JaxprEqn) -> tuple[Any, ...]:
    """What the equations in a call compute, whatever their precision and sharding."""
    steps: list[Any] = []
    for e in (e for jaxpr in jaxprs_in_params(equation.params) for e in jaxpr.eqns):
        if e.primitive.name not in _TYPE_CASTS:
            numbers = [repr(np.asarray(v.val).tolist()) for v in e.invars if isinstance(v, Literal)]
            axes = [e.params.get(key) for key in ("dimension_numbers", "permutation")]
            shape = getattr(e.outvars[0].aval, "shape", None)
            steps += [(e.primitive.name, *numbers, *axes, shape), *_outline(e)]
    return tuple(steps)


def _picks_exactly(n: int, m: int) -> bool:
    """Whether `floor((o + 0.5) * n / m)` is exact in float32, however XLA orders the steps."""
    if max(n, m) > _EXACT_IN_FLOAT32:
        return False
    o, old, new = np.arange(m), np.float32(n), np.float32(m)
    centres = o.astype(np.float32) + np.float32(0.5)
    orders = (
        centres * old / new,
        centres * old * (1 / new),
        centres * (old / new),
        centres * (old * (1 / new)),
    )
    return all((np.floor(found) == (2 * o + 1) * n // (2 * m)).all() for found in orders)
