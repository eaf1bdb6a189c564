"""Checks and normalises the arguments that several operators share.

Errors name the argument, and `operator` puts the function's name in front.
"""

import operator
from collections.abc import Collection, Sequence
from typing import Any, Literal, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jax.lax import DotAlgorithm, DotAlgorithmPreset, Precision

from jaxops import dtypes
from jaxops.plans.axis import MAX_LENGTH
from jaxops.plans.pooling import Sliding

Sizes = SupportsIndex | Sequence[SupportsIndex] | np.ndarray
OutputSize = Sizes | Sequence[SupportsIndex | None]
Padding = (
    Literal["VALID", "SAME", "SAME_LOWER"]
    | SupportsIndex
    | Sequence[SupportsIndex | Sequence[SupportsIndex]]
    | np.ndarray
)
Implementation = Literal["native", "reference"] | None

_PRECISIONS = {
    **dict.fromkeys(("default", "bfloat16", "fastest"), Precision.DEFAULT),
    **dict.fromkeys(("high", "bfloat16_3x", "tensorfloat32"), Precision.HIGH),
    **dict.fromkeys(("highest", "float32"), Precision.HIGHEST),
    # A preset's name begins with its operand type, and "_X3" marks a product of three passes.
    **{
        name: Precision.HIGHEST
        if name.startswith(("F32", "F64")) or "_X" in name
        else Precision.DEFAULT
        for name in DotAlgorithmPreset.__members__
    },
}


def choice(name: str, value: Any, options: Collection[str]) -> str:
    """One of `options`, given in any letter case."""
    for option in options:
        if isinstance(value, str) and value.lower() == option.lower():
            return option
    raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, got {value!r}")


def flag(name: str, value: Any) -> bool:
    if not (isinstance(value, int) and value in (0, 1)):
        raise TypeError(f"{name} must be True or False, got {value!r}")
    return bool(value)


def integer(name: str, value: Any, minimum: int = 1) -> int:
    if isinstance(value, bool) or not isinstance(value, SupportsIndex):
        raise TypeError(f"{name} must hold integers, got {value!r}")
    number = operator.index(value)
    if not minimum <= number <= MAX_LENGTH:
        raise ValueError(f"{name} must be between {minimum} and {MAX_LENGTH}, got {number}")
    return number


def per_axis(name: str, value: Any, rank: int) -> tuple[Any, ...]:
    """One entry per spatial axis. A bare value serves for all of them."""
    if not isinstance(value, tuple):
        return (value,) * rank
    if len(value) != rank:
        raise ValueError(f"{name} must have one entry per spatial axis ({rank}), got {value!r}")
    return value


def integers(name: str, value: Any, rank: int, minimum: int = 1) -> tuple[int, ...]:
    return tuple(integer(name, entry, minimum) for entry in per_axis(name, value, rank))


def new_sizes(name: str, value: Any, sizes: Sequence[int]) -> tuple[int, ...]:
    """The new length of each spatial axis. None keeps an axis's `sizes`."""
    wanted = per_axis(name, value, len(sizes))
    return tuple(n if m is None else integer(name, m) for n, m in zip(sizes, wanted, strict=True))


def parse_implementation(value: Any) -> Implementation:
    if value is None:
        return None
    native = choice("implementation", value, ("native", "reference")) == "native"
    return "native" if native else "reference"


def parse_precision(value: Any) -> Precision:
    """Reduces any `lax.PrecisionLike` to one `Precision`, the finer of a pair."""
    if value is None:
        return Precision.DEFAULT
    if isinstance(value, Precision):
        return value
    if isinstance(value, tuple) and len(value) == 2:
        return max(map(parse_precision, value), key=lambda precision: precision.value)
    # An operator receives a `DotAlgorithm` as a plain tuple.
    if isinstance(value, tuple) and len(value) == len(DotAlgorithm._fields):
        return Precision.HIGHEST
    name = value.name if isinstance(value, DotAlgorithmPreset) else value
    return _PRECISIONS[choice("precision", name, _PRECISIONS)]


def _is_real(dtype: np.dtype) -> bool:
    return any(jnp.issubdtype(dtype, kind) for kind in (jnp.floating, jnp.integer, bool))


def check_real(name: str, array: jax.Array) -> None:
    if not _is_real(array.dtype):
        raise TypeError(f"{name} must have a real dtype, got {array.dtype}")


def check_numeric(name: str, array: jax.Array) -> None:
    if not (_is_real(array.dtype) or dtypes.is_complex(array.dtype)):
        raise TypeError(f"{name} must have a real or complex dtype, got {array.dtype}")


def result_dtype(name: str, value: Any, source: np.dtype) -> np.dtype:
    """The dtype that `value` names, which is complex if `source` is and else real.

    Python's `float`, `int` and `complex` mean JAX's default widths.
    """
    try:
        dtype = jnp.dtype(value)
    except TypeError:
        dtype = np.dtype(object)
    dtype = dtype if dtype.isnative else dtype.newbyteorder()
    if dtypes.is_complex(source):
        if not dtypes.is_complex(dtype):
            raise TypeError(f"{name} must be a complex dtype, as the array's is, got {value!r}")
    elif not _is_real(dtype):
        raise TypeError(f"{name} must be a real dtype, such as jnp.float32, got {value!r}")
    available = jax.dtypes.canonicalize_dtype(dtype)
    if available != dtype and not any(value is kind for kind in (float, int, complex)):
        raise TypeError(f"{name}={dtype} needs jax_enable_x64; without it use {available}")
    return available


def check_summable(name: str, dtype: np.dtype) -> None:
    """Refuses the dtypes into which nothing is averaged or interpolated."""
    if dtype == np.bool_ or (jnp.issubdtype(dtype, jnp.integer) and dtype.itemsize > 2):
        raise TypeError(
            f"{name} must be a float, or an integer of at most 16 bits, to hold an average or an "
            f"interpolation, got {dtype}; cast it first, as in x.astype(jnp.float32)"
        )


def parse_sliding(
    sizes: Sequence[int],
    window: Any,
    strides: Any,
    padding: Any,
    dilation: Any,
    ceil_mode: Any = False,
    *,
    window_name: str = "window_shape",
) -> list[Sliding]:
    """The sliding window of each spatial axis, whose lengths are `sizes`."""
    rank = len(sizes)
    result = []
    for n, size, stride, step, pad in zip(
        sizes,
        integers(window_name, window, rank),
        integers("strides", strides, rank),
        integers("dilation", dilation, rank),
        per_axis("padding", padding, rank),
        strict=True,
    ):
        low, high = _pads(pad, Sliding(n, size, stride, step))
        s = Sliding(n, size, stride, step, low, high, flag("ceil_mode", ceil_mode))
        if s.m < 1:
            raise ValueError(
                f"{window_name} must fit in the padded input, got {window!r} with dilation "
                f"{dilation!r} and padding {padding!r} for spatial sizes {tuple(sizes)}"
            )
        if max(s.extent, low + n + high) > MAX_LENGTH:
            raise ValueError(
                f"padding and dilation must keep an axis within {MAX_LENGTH} cells, got "
                f"{padding!r} and {dilation!r} for spatial sizes {tuple(sizes)}"
            )
        result.append(s)
    return result


def _pads(padding: Any, s: Sliding) -> tuple[int, int]:
    if isinstance(padding, str):
        kind = choice("padding", padding, ("VALID", "SAME", "SAME_LOWER"))
        total = 0 if kind == "VALID" else max(0, (s.n - 1) // s.stride * s.stride + s.extent - s.n)
        low = (total + (kind == "SAME_LOWER")) // 2
        return low, total - low
    if isinstance(padding, tuple) and len(padding) != 2:
        raise ValueError(f"padding must be an int or (low, high) for each axis, got {padding!r}")
    low, high = integers("padding", padding, 2, minimum=0)
    return low, high
