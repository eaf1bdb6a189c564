"""Resize, with the numbers of the library that a convention names."""

from __future__ import annotations

import dataclasses
import math
import numbers
from collections.abc import Sequence
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.image import ResizeMethod

from jaxops import arguments, dtypes
from jaxops.arguments import Implementation, OutputSize
from jaxops.conventions import CUBIC_PYTORCH, PRESETS, Convention, Preset
from jaxops.engines.formula import by_formula
from jaxops.engines.select import select
from jaxops.engines.weighted import fixed_point, mean, weighted
from jaxops.layout import Layout, LayoutName, parse_layout, parse_result_layout
from jaxops.plans.axis import MAX_LENGTH, Axis
from jaxops.plans.formula import Formula
from jaxops.plans.plan import Plan, Shape
from jaxops.plans.resize import METHODS, NEAREST, Resampling
from jaxops.primitive.jitting import operator

Method = Literal[
    "nearest", "nearest-exact", "linear", "cubic", "area", "lanczos3", "lanczos4", "lanczos5",
    "bilinear", "trilinear", "triangle", "bicubic", "tricubic", "lanczos",
    "cubic-pytorch", "bicubic-pytorch",
]  # fmt: skip

_METHODS = {
    **{method: method for method in (*METHODS, "cubic-pytorch")},
    **dict.fromkeys(("bilinear", "trilinear", "triangle"), "linear"),
    **dict.fromkeys(("bicubic", "tricubic"), "cubic"),
    "bicubic-pytorch": "cubic-pytorch",
    "lanczos": "lanczos3",
}


@operator("x")
def resize(
    x: jax.typing.ArrayLike,
    size: OutputSize | None = None,
    method: Method | ResizeMethod = "linear",
    *,
    scale: float | np.floating | Sequence[float] | np.ndarray | None = None,
    convention: Preset | Convention = "jax",
    antialias: bool | None = None,
    align_corners: bool = False,
    dtype: jax.typing.DTypeLike | None = None,
    layout: LayoutName | None = None,
    implementation: Implementation = None,
) -> jax.Array:
    """Resizes 1 to 3 spatial axes, and gives the numbers of the library that `convention` names.

    A NaN or an infinity reaches only the outputs that give it a weight.

    Args:
        x: `(..., *spatial, C)` unless `layout` says otherwise, in any real or complex dtype.
        size: the new spatial sizes, one per axis. None keeps an axis, and a bare int needs a 1-D
            layout.
        method: `"nearest"`, `"nearest-exact"`, `"linear"`, `"cubic"`, `"area"`, `"lanczos3"`,
            `"lanczos4"` or `"lanczos5"`; an alias such as `"bilinear"` or `"lanczos"`; or any
            method of `jax.image.resize`.
        scale: in place of `size`, a factor for all axes or for each. The size is
            `floor(n * scale)`, or rounded under `"opencv"`, and the coordinates use the factor.
        convention: `"jax"`, `"torch"`, `"opencv"`, `"pillow"`, `"megengine"` or a `Convention`.
        antialias: widens the filter along axes that shrink. None means on under `"jax"` and
            `"pillow"`, and off under the others. It has no effect on nearest.
        align_corners: makes the first and last pixels of both images coincide. It needs `"torch"`
            or a `Convention`.
        dtype: the result's type, with no rounding on the way to it. Integers round half away from
            zero and saturate. None keeps the input's, except that `"jax"` interpolates integers
            and bool into float32.
        layout, implementation: as in `max_pool`.

    Returns:
        `(..., *size, C)`, or the like for `layout`.

    Example:
        >>> x = jnp.array([0.0, 3.0])
        >>> jaxops.resize(x, 4, convention="torch", layout="W")
        Array([0.  , 0.75, 2.25, 3.  ], dtype=float32)
        >>> jaxops.resize(jnp.zeros((8, 480, 640, 3), jnp.uint8), scale=0.5).shape
        (8, 240, 320, 3)
    """
    x = jnp.asarray(x)
    arguments.check_numeric("x", x)
    implementation = arguments.parse_implementation(implementation)
    how = parse_resampling(method, convention, antialias, align_corners)
    found, new, scales = _geometry(x.shape, size, scale, layout, how)
    result = resized_dtype(x.dtype, dtype, how)
    how = dataclasses.replace(how, fixed_point=x.dtype == np.uint8 and clips(how, x.dtype, result))
    old = found.sizes(x.shape)
    lone = x.size == max(old) and dtypes.is_float(result)  # integers must not depend on the batch
    axes = (
        how.axes(old, new, scales)
        if implementation == "native"
        else how.axes_or_formulas(old, new, scales, lone)
    )
    plan = found.plan(a if isinstance(a, Axis) else Axis.identity(a.m) for a in axes)
    real = jnp.finfo(result).dtype if dtypes.is_complex(result) else result

    def of_real(x: jax.Array) -> jax.Array:
        for position, axis in enumerate(axes, -plan.core_rank):
            if isinstance(axis, Formula):
                x = by_formula(x.astype(dtypes.sum_dtype(x.dtype, real)), axis, position)
        return _resize(x, plan, real, how, implementation)

    return dtypes.by_parts(of_real, x)


def _resize(
    x: jax.Array, plan: Plan, dtype: np.dtype, how: Resampling, implementation: Implementation
) -> jax.Array:
    if implementation is None and all(axis.is_identity for axis in plan.axes):
        return dtypes.rounded(x, dtype)
    if how.method in NEAREST:
        return _nearest(x, plan, dtype, implementation)
    if clips(how, x.dtype, dtype):
        return _clipping(x, plan, how, implementation)
    if how.method == "area" and x.dtype == dtype and all(a.weight_step == 0 for a in plan.axes):
        return mean(x, plan, implementation)
    return weighted(x, plan, dtype, implementation)


def parse_resampling(
    method: Any, convention: Any, antialias: Any, align_corners: Any
) -> Resampling:
    name = method.name.replace("_", "-") if isinstance(method, ResizeMethod) else method
    kind = _METHODS[arguments.choice("method", name, _METHODS)]
    chosen = convention if isinstance(convention, Convention) else Convention.preset(convention)
    aligned = align_corners is not None and arguments.flag("align_corners", align_corners)
    if aligned and isinstance(convention, str) and chosen != PRESETS["torch"]:
        raise ValueError(
            f"align_corners=True needs convention='torch' or a Convention, got {convention!r}"
        )
    if kind == "cubic-pytorch":
        if chosen != PRESETS["jax"]:
            raise ValueError(
                f"method={method!r} needs convention='jax', got {convention!r}; use 'cubic'"
            )
        kind, chosen = "cubic", CUBIC_PYTORCH
    smooth = chosen.antialias if antialias is None else arguments.flag("antialias", antialias)
    if kind == "area" and smooth != chosen.antialias:
        raise ValueError(f"antialias={smooth} cannot change method={method!r}; leave it as None")

    how = Resampling(kind, chosen, smooth and kind not in NEAREST, aligned)
    torch_lanczos = chosen.coordinates == "torch" and kind.startswith("lanczos")
    if aligned and (torch_lanczos or not how.follows_coordinates):
        raise ValueError(
            f"align_corners=True cannot be honoured by method={method!r} under "
            f"convention={convention!r}; use 'linear' or 'cubic'"
        )
    if not (how.follows_coordinates or chosen.coordinates in ("half_pixel", "torch", "opencv")):
        raise ValueError(
            f"method={method!r} has its own formula under this convention, and needs "
            f"coordinates='half_pixel', got {chosen.coordinates!r}"
        )
    return how


def _geometry(
    shape: Shape, size: Any, scale: Any, layout: Any, how: Resampling
) -> tuple[Layout, Shape, Sequence[float] | None]:
    """The layout, the new spatial sizes, and the scale of each axis if one was given."""
    if (size is None) == (scale is None):
        raise ValueError(f"give either size or scale, got size={size!r} and scale={scale!r}")
    if scale is None:
        found = parse_result_layout(layout, shape, "size", size)
        return found, arguments.new_sizes("size", size, found.sizes(shape)), None

    found = parse_layout(layout, shape, "scale", scale)
    scales = arguments.per_axis("scale", scale, found.rank)
    if not all(isinstance(s, numbers.Real) and not isinstance(s, bool) for s in scales):
        raise TypeError(f"scale must hold numbers, got {scale!r}")
    if not all(0 < s <= MAX_LENGTH for s in scales):
        raise ValueError(f"scale must be above 0 and at most {MAX_LENGTH}, got {scale!r}")
    scales = tuple(map(float, scales))
    new = tuple(map(how.size, found.sizes(shape), scales))
    if not all(1 <= m <= MAX_LENGTH for m in new):
        raise ValueError(
            f"scale must give sizes between 1 and {MAX_LENGTH}, got {scale!r}, which turns "
            f"{found.sizes(shape)} into {new}"
        )
    return found, new, scales


def resized_dtype(source: np.dtype, dtype: Any, how: Resampling) -> np.dtype:
    interpolates = how.method not in NEAREST
    if dtype is not None:
        result = arguments.result_dtype("dtype", dtype, source)
    elif (
        interpolates and how.convention.promote_integers and not jnp.issubdtype(source, jnp.inexact)
    ):
        result = np.dtype(np.float32)
    else:
        result = source
    if interpolates:
        arguments.check_summable("x" if dtype is None else "dtype", result)
    return result


def _nearest(
    x: jax.Array, plan: Plan, dtype: np.dtype, implementation: Implementation
) -> jax.Array:
    """Converts the smaller array, but never so that a gradient is summed in the narrower type."""
    grows = math.prod(axis.m / axis.n for axis in plan.axes) > 1
    if grows and dtype.itemsize >= x.dtype.itemsize:
        x = dtypes.rounded(x, dtype)
    return dtypes.rounded(select(x, plan, implementation), dtype)


def clips(how: Resampling, source: np.dtype, result: np.dtype) -> bool:
    """Whether to follow the library's passes. Elsewhere one sum is within a level of them."""
    if not (how.convention.fixed_point and source == result):
        return False
    if how.convention.coordinates == "torch":
        return source == np.uint8 and how.overshoots
    if source == np.uint8:
        return how.method != "area" or how.convention.area == "box"
    return source == np.uint16 and how.overshoots


def _clipping(
    x: jax.Array, plan: Plan, how: Resampling, implementation: Implementation
) -> jax.Array:
    """One clipped pass for each axis that changes, in the library's order."""
    lost = [axis.n - axis.m for axis in plan.axes]
    order = list(reversed(range(len(lost))))
    if how.convention.coordinates != "torch" and len(lost) > 1 and lost[-2] > max(0, 2 * lost[-1]):
        order[:2] = order[1], order[0]
    dtype, limit = x.dtype, np.iinfo(x.dtype).max
    for step in plan.passes(order):
        if how.fixed_point:
            x = fixed_point(x, step, implementation)
        else:  # rounding here too would flip at other ties than Pillow's doubles, and add a level
            x = weighted(x, step, np.dtype(np.float32), implementation, steady=True).clip(0, limit)
    return dtypes.rounded(x, dtype)
