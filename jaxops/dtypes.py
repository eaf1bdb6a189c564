"""Which element types the kernels take, what stands in for the others, and how to convert."""

from collections.abc import Callable

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import DTypeLike

FLOATS = frozenset(map(np.dtype, (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64)))
BYTES = frozenset({np.dtype(np.int8), np.dtype(np.uint8)})
SHORTS = frozenset({np.dtype(np.int16), np.dtype(np.uint16)})


def is_float(dtype: DTypeLike) -> bool:
    return jnp.issubdtype(dtype, jnp.floating)


def is_complex(dtype: DTypeLike) -> bool:
    return jnp.issubdtype(dtype, jnp.complexfloating)


def by_parts(function: Callable[..., jax.Array], *arrays: jax.Array | np.ndarray) -> jax.Array:
    """Applies a real linear `function` to `arrays`, or to each part of them if they are complex."""
    if not is_complex(arrays[0].dtype):
        return function(*arrays)
    return jax.lax.complex(function(*(a.real for a in arrays)), function(*(a.imag for a in arrays)))


def sum_dtype(*dtypes: DTypeLike) -> np.dtype:
    """The float in which values of these types are summed."""
    return np.dtype(np.float64 if any(np.dtype(d) == np.float64 for d in dtypes) else np.float32)


def is_summed_into(source: np.dtype, result: np.dtype) -> bool:
    """Whether the kernels take sums from one type to the other, with no converted copy."""
    if source == result:
        return result in FLOATS | BYTES | SHORTS
    return source in BYTES and result in FLOATS and result != np.float64


def lowest(dtype: np.dtype) -> np.ndarray:
    """The maximum of no values: -inf, or else the type's minimum."""
    if dtype == np.bool_:
        return np.array(False)
    if not is_float(dtype):
        return np.array(jnp.iinfo(dtype).min, dtype)
    infinity = np.array(-np.inf).astype(dtype)
    return infinity if np.isinf(infinity) else np.array(jnp.finfo(dtype).min, dtype)


def standard(dtype: np.dtype) -> np.dtype:
    """`dtype`, or for 8-bit floats and integers of under a byte, a common type that holds them."""
    if is_float(dtype):
        return dtype if dtype in FLOATS else np.dtype(np.float32)
    return np.dtype(np.int8) if dtype != np.bool_ and jnp.iinfo(dtype).bits < 8 else dtype


def rounded(y: jax.Array, dtype: np.dtype) -> jax.Array:
    """Converts `y` to `dtype`. Into integers it rounds half away from zero and saturates."""
    if y.dtype in (dtype, np.bool_) or not jnp.issubdtype(dtype, jnp.integer):
        return y.astype(dtype)
    limits = jnp.iinfo(dtype)
    if is_float(y.dtype):  # XLA's conversion saturates where a limit is not a float
        y = jax.lax.round(y.astype(sum_dtype(y.dtype)))
        return jnp.clip(y, float(limits.min), float(limits.max)).astype(dtype)
    y = y.astype(standard(y.dtype))
    own = jnp.iinfo(y.dtype)
    bounds = np.array([max(limits.min, own.min), min(limits.max, own.max)], y.dtype)
    return jnp.clip(y, *bounds).astype(dtype)
