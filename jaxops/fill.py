"""What lies outside an image: a constant, a constant for each channel, or the image itself."""

from __future__ import annotations

import dataclasses
import enum
import math
from collections.abc import Sequence
from typing import Any, Literal

import jax.numpy as jnp
import numpy as np

from jaxops import arguments, dtypes
from jaxops.layout import Layout
from jaxops.plans.plan import Shape

Constants = complex | np.number | Sequence[complex] | np.ndarray
ModeName = Literal["edge", "reflect", "symmetric", "wrap"]


class Mode(enum.IntEnum):
    """The modes of `numpy.pad`. `ffi/fill.h` has the same values."""

    CONSTANT = 0
    EDGE = 1
    REFLECT = 2
    SYMMETRIC = 3
    WRAP = 4


MODES: dict[str, Mode] = {mode.name.lower(): mode for mode in Mode if mode != Mode.CONSTANT}


@dataclasses.dataclass(frozen=True)
class Fill:
    """A parsed `fill`. It holds bits, so that as a primitive's parameter a NaN equals itself."""

    mode: Mode
    dtype: np.dtype
    bits: bytes

    @classmethod
    def of(cls, values: np.ndarray, mode: Mode = Mode.CONSTANT) -> Fill:
        """Keeps one of `values` if they are all alike."""
        first = values.ravel()[:1].tobytes()
        bits = values.tobytes()
        return cls(mode, values.dtype, first if bits == first * values.size else bits)

    @property
    def values(self) -> np.ndarray:
        """One value, or one for each channel. Under a mode it is one zero."""
        return np.frombuffer(self.bits, self.dtype)

    @property
    def zeroed(self) -> Fill:
        """The fill of a tangent."""
        return Fill.of(np.zeros(1, self.dtype), self.mode)

    def astype(self, dtype: np.dtype) -> Fill:
        return Fill.of(self.values.astype(dtype), self.mode)

    def table(self, channels: int) -> np.ndarray:
        """A value for each channel."""
        return np.resize(self.values, channels)

    def placed(self, layout: Layout, ndim: int) -> np.ndarray:
        """`values` with `ndim` axes, to broadcast against an array in `layout`."""
        shape = [1] * ndim
        if layout.channels == "blocked" and self.values.size > 1:
            shape[-layout.image_rank], shape[-1] = -1, 4
        elif layout.channels != "none":
            shape[-1 if layout.channels == "last" else -layout.image_rank] = -1
        return self.values.reshape(shape)


def parse_fill(
    fill: Any, dtype: np.dtype, shape: Shape, layout: Layout, modes: dict[str, Mode] = MODES
) -> Fill:
    """The `fill` of an array of `shape`, in `dtype`, which must hold it. None is 0.

    `modes` are the names that the operator takes. One for `Mode.CONSTANT` means zeros.
    """
    if isinstance(fill, str) and modes:
        return Fill.of(np.zeros(1, dtype), modes[arguments.choice("fill", fill, modes)])
    numbers = fill if isinstance(fill, tuple) else (0 if fill is None else fill,)
    channels = channels_of(shape, layout)
    if len(numbers) != 1 and (not numbers or len(numbers) != channels):
        raise ValueError(
            f"fill must be one number, or one for each channel ({channels}), got {fill!r}"
        )
    return Fill.of(np.stack([_held(number, dtype) for number in numbers]))


def channels_of(shape: Shape, layout: Layout) -> int:
    image = shape[len(shape) - layout.image_rank :]
    spatial = range(layout.image_rank - layout.inner_rank)[-layout.rank :]
    return math.prod(n for axis, n in enumerate(image) if axis not in spatial)


def _held(number: Any, dtype: np.dtype) -> np.ndarray:
    if dtypes.is_complex(dtype) and isinstance(number, int | float | complex):
        return np.array(number, dtype)
    if not isinstance(number, int | float):
        raise TypeError(f"fill must be one real number, or one for each channel, got {number!r}")
    if dtypes.is_float(dtype):
        with np.errstate(over="ignore"):
            return np.array(float(number)).astype(dtype)
    low, high = (0, 1) if dtype == np.bool_ else (jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    if not (low <= number <= high and int(number) == number):
        raise ValueError(f"fill must be a value that {dtype} holds, got {number!r}")
    return np.array(int(number), dtype)
