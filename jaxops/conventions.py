"""The choices in which libraries' resizes differ, and each library's answers."""

from __future__ import annotations

import dataclasses
import math
import numbers
import typing
from typing import Any, Literal

import numpy as np

from jaxops import arguments

Coordinates = Literal[
    "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "asymmetric", "torch", "opencv"
]
Nearest = Literal[
    "round_prefer_ceil", "round_prefer_floor", "floor", "ceil",
    "torch", "opencv", "pillow", "megengine",
]  # fmt: skip
Preset = Literal["jax", "torch", "opencv", "pillow", "megengine"]
Edges = Literal["drop", "clamp"]
Area = Literal["overlap", "adaptive", "opencv", "box"]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Convention:
    """The choices behind the `convention` of `resize`. The defaults are those of `"jax"`.

    Below, `n` inputs give `m` outputs, `s` is the given scale or else `m / n`, and input `i` lies
    at coordinate `i`.

    Attributes:
        coordinates: where output `o` lies, unless `align_corners` is set. The first four are ONNX's
            `coordinate_transformation_mode`.
            `"half_pixel"`: `(o + 0.5) / s - 0.5`.
            `"half_pixel_symmetric"`: the same, shifted so that both images share their centre.
            `"pytorch_half_pixel"`: the same as `"half_pixel"`, but 0 where `m` is 1.
            `"asymmetric"`: `o / s`, as in TensorFlow 1.
            `"torch"`: `"half_pixel"`, with a `scale` ignored where PyTorch ignores it, and with
            PyTorch's own reading of `align_corners` under antialiasing.
            `"opencv"`: `"half_pixel"`, with `n * scale` rounded, and ignored if no size changes.
        nearest: how `"nearest"` rounds that coordinate, exactly: ONNX's `nearest_mode`. A library's
            name picks the pixel by that library's floating-point formula instead.
        antialias: what `antialias=None` means.
        cubic_coefficient: Keys's `a`, which is ONNX's `cubic_coeff_a`.
        edges: whether taps past the edge are `"drop"`ped and the rest renormalised (ONNX's
            `exclude_outside`), or `"clamp"`ed to the edge.
        antialiased_cubic_coefficient, antialiased_edges: replace those two under antialiasing.
        area: what `"area"` averages. `"overlap"` weighs inputs by their overlap with the output,
            `"adaptive"` is `adaptive_avg_pool`, `"opencv"` is `INTER_AREA`, and `"box"` takes the
            inputs whose centres the output covers, as Pillow does.
        promote_integers: whether `dtype=None` interpolates integers and bool into float32.
        fixed_point: whether unsigned integers that keep their type are clipped after each axis.
            uint8 then has Pillow's arithmetic, or under `coordinates="torch"` PyTorch's for the
            filters that overshoot. uint16 is clipped only as Pillow does it.

    Example:
        >>> tensorflow1 = jaxops.Convention(coordinates="asymmetric", antialias=False)
        >>> jaxops.resize(jnp.array([0.0, 2.0]), 4, convention=tensorflow1, layout="W")
        Array([0., 1., 2., 2.], dtype=float32)
    """

    coordinates: Coordinates = "half_pixel"
    nearest: Nearest = "round_prefer_ceil"
    antialias: bool = True
    cubic_coefficient: float = -0.5
    edges: Edges = "drop"
    antialiased_cubic_coefficient: float | None = None
    antialiased_edges: Edges | None = None
    area: Area = "overlap"
    promote_integers: bool = True
    fixed_point: bool = False

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = getattr(self, field.name)
            if value is not None or field.default is not None:
                object.__setattr__(self, field.name, _checked(field.name, value))

    @classmethod
    def preset(cls, name: Preset) -> Convention:
        """The convention that a library's name stands for, to vary with `dataclasses.replace`.

        Example:
            >>> jaxops.Convention.preset("opencv").cubic_coefficient
            -0.75
        """
        return PRESETS[arguments.choice("convention", name, PRESETS)]


_CHOICES = {"coordinates": Coordinates, "nearest": Nearest, "edges": Edges, "area": Area}


def _checked(field: str, value: Any) -> Any:
    name, kind = f"Convention: {field}", field.removeprefix("antialiased_")
    value = value.item() if isinstance(value, np.generic) else value
    if kind in _CHOICES:
        return arguments.choice(name, value, typing.get_args(_CHOICES[kind]))
    if kind != "cubic_coefficient":
        return arguments.flag(name, value)
    if not (isinstance(value, numbers.Real) and math.isfinite(value)):
        raise TypeError(f"{name} must be a finite number, got {value!r}")
    return float(value)


PRESETS = {
    "jax": Convention(),
    "torch": Convention(
        coordinates="torch",
        nearest="torch",
        antialias=False,
        cubic_coefficient=-0.75,
        edges="clamp",
        antialiased_cubic_coefficient=-0.5,
        antialiased_edges="drop",
        area="adaptive",
        promote_integers=False,
        fixed_point=True,
    ),
    "opencv": Convention(
        coordinates="opencv",
        nearest="opencv",
        antialias=False,
        cubic_coefficient=-0.75,
        edges="clamp",
        area="opencv",
        promote_integers=False,
    ),
    "pillow": Convention(nearest="pillow", area="box", promote_integers=False, fixed_point=True),
    "megengine": Convention(
        nearest="megengine",
        antialias=False,
        cubic_coefficient=-0.75,
        edges="clamp",
        area="opencv",
        promote_integers=False,
    ),
}

CUBIC_PYTORCH = Convention(
    cubic_coefficient=-0.75,
    edges="clamp",
    antialiased_cubic_coefficient=-0.5,
    antialiased_edges="drop",
)
"""What `"jax"` becomes under its method `"cubic-pytorch"`."""
