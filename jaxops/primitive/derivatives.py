"""`jax.custom_vjp` without the loss of forward mode."""

from collections.abc import Sequence
from typing import Any

import jax
from jax.custom_derivatives import SymbolicZero, zero_from_primal

from jaxops import dtypes
from jaxops.primitive.factory import NativePrimitive


def differentiable(primitive: NativePrimitive, *operands: Any, **params: Any) -> Sequence[Any]:
    """Binds `primitive` under a `jax.custom_vjp` made of its `linearize` and its `pullback`.

    Forward mode is their transpose. The results after the first must be integers, and if operand 0
    is not a float there is no derivative.
    """
    if not dtypes.is_float(operands[0].dtype):
        return primitive(*operands, **params)
    avals = [jax.typeof(x) for x in operands]

    def function(*operands: Any) -> tuple[Any, ...]:
        return tuple(primitive(*operands, **params))

    def forward(*operands: Any) -> tuple[Any, Any]:
        results, saved = primitive.linearize(*operands, **params)
        return tuple(results), saved

    def backward(saved: Any, cotangents: Any) -> tuple[Any, ...]:
        found = primitive.pullback(cotangents[0], saved, *avals, **params)
        return (*found, *[None] * (len(avals) - len(found)))

    reverse = jax.custom_vjp(function)
    reverse.defvjp(forward, backward)

    def jvp(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        live = [i for i, tangent in enumerate(tangents) if not isinstance(tangent, SymbolicZero)]

        def of_live(*values: Any) -> tuple[Any, list[Any]]:
            given = dict(zip(live, values, strict=True))
            y, *integers = reverse(*(given.get(i, x) for i, x in enumerate(primals)))
            return y, integers

        y, pullback, integers = jax.vjp(of_live, *(primals[i] for i in live), has_aux=True)
        (dy,) = jax.linear_transpose(pullback, y)(tuple(tangents[i] for i in live))
        return (y, *integers), (dy, *zero_from_primal(integers, symbolic_zeros=True))

    both = jax.custom_jvp(function)
    both.defjvp(jvp, symbolic_zeros=True)
    return both(*operands)


def constant(x: jax.Array, refusal: str) -> jax.Array:
    """`x`, in which a derivative is an error with the message `refusal`."""

    def refuse(primals: tuple[Any, ...], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
        if not isinstance(tangents[0], SymbolicZero):
            raise TypeError(refusal)
        return primals[0], tangents[0]

    identity = jax.custom_jvp(lambda x: x)
    identity.defjvp(refuse, symbolic_zeros=True)
    return identity(x)
