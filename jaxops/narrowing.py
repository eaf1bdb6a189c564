"""Reduces NumPy's 64-bit arguments to 32 bits, where JAX would change their meaning.

Without `jax_enable_x64`, JAX keeps the low 32 bits of an integer. Each function returns
any other value as it is.
"""

from typing import Any

import jax
import numpy as np


def _is_narrowed(value: Any) -> bool:
    is_numpy = isinstance(value, np.ndarray | np.generic) and value.dtype.kind in "iuf"
    return is_numpy and jax.dtypes.canonicalize_dtype(value.dtype) != value.dtype


def would_wrap(value: Any) -> bool:
    if not (_is_narrowed(value) and value.dtype.kind != "f"):
        return False
    limits = np.iinfo(jax.dtypes.canonicalize_dtype(value.dtype))
    return bool(value.min(initial=0) < limits.min or value.max(initial=0) > limits.max)


def narrow_indices(value: Any) -> Any:
    """An index that does not fit stays out of every array's range."""
    if not would_wrap(value):
        return value
    limits = np.iinfo(jax.dtypes.canonicalize_dtype(value.dtype))
    return value.clip(limits.min, limits.max)


def narrow_coordinates(value: Any) -> Any:
    """Integer coordinates are converted to float32 in any case."""
    return value.astype(np.float32) if would_wrap(value) else value


def narrow_mask(value: Any) -> Any:
    """Any value but zero stays nonzero, even a float that would underflow."""
    if not _is_narrowed(value):
        return value
    return (value != 0).astype(jax.dtypes.canonicalize_dtype(value.dtype))
