"""What the primitives that follow a traced operand share: unpooling, cropping and RoIAlign."""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import dtypes
from jaxops.engines.select import on_bytes
from jaxops.primitive.derivatives import constant, differentiable
from jaxops.primitive.factory import NativePrimitive, unify


def follow(primitive: NativePrimitive, x: jax.Array, guide: jax.Array, **params: Any) -> jax.Array:
    """Applies a primitive that is linear in `x`. A derivative in `guide` is an error."""
    if dtypes.is_float(guide.dtype):
        guide = constant(guide, f"{primitive.name} has no derivative in its operand 1")
    return on_bytes(lambda x: differentiable(primitive, *unify(x, guide), **params)[0], x)


def saturated(name: str, index: Any) -> Any:
    """An array of JAX or NumPy as int32. What does not fit stays out of every array's range."""
    if index.dtype == np.int32:
        return index
    if not jnp.issubdtype(index.dtype, jnp.integer):
        raise TypeError(f"{name} must have an integer dtype, got {index.dtype}")
    own, limits = jnp.iinfo(index.dtype), np.iinfo(np.int32)
    if own.max > limits.max:
        index = index.clip(max(own.min, limits.min), limits.max)
    return index.astype(np.int32)
