"""Sampling at coordinates, which a grid lists or a matrix makes."""

from __future__ import annotations

import dataclasses
import math
from typing import Any, Literal

import jax
import jax.numpy as jnp
import numpy as np
from jax.image import ResizeMethod

from jaxops import arguments, dtypes
from jaxops.arguments import Implementation, Sizes
from jaxops.engines.interpolate import interpolate
from jaxops.engines.select import stored_dtype
from jaxops.fill import MODES, Constants, Fill, Mode, ModeName, parse_fill
from jaxops.layout import Layout, LayoutName, parse_layout, parse_result_layout
from jaxops.narrowing import narrow_coordinates, would_wrap
from jaxops.ops.inverse import inverted, normalize_scale
from jaxops.plans.axis import MAX_LENGTH
from jaxops.plans.interpolation import LONGEST_AXIS, Lookup, Units
from jaxops.plans.plan import Shape
from jaxops.primitive.jitting import checking_keywords, operator

Method = Literal[
    "nearest", "linear", "cubic",
    "bilinear", "trilinear", "triangle", "bicubic", "cubic-pytorch", "bicubic-pytorch",
]  # fmt: skip

_TAPS = {
    "nearest": 1,
    **dict.fromkeys(("linear", "bilinear", "trilinear", "triangle"), 2),
    **dict.fromkeys(("cubic", "bicubic", "cubic-pytorch", "bicubic-pytorch"), 4),
}


@operator("x", "grid", narrow={"grid": narrow_coordinates})
def grid_sample(
    x: jax.typing.ArrayLike,
    grid: jax.typing.ArrayLike,
    method: Method | ResizeMethod = "linear",
    *,
    align_corners: bool = False,
    normalized: bool = True,
    fill: Constants | ModeName | Literal["zeros", "border", "reflection"] = 0,
    dtype: jax.typing.DTypeLike | None = None,
    layout: LayoutName | None = None,
    implementation: Implementation = None,
) -> jax.Array:
    """Samples images or volumes at any points, as PyTorch's `grid_sample` and `cv2.remap` do.

    A point that is not finite gives the constant `fill`, or 0 under a mode, and no gradient. The
    result is differentiable in `x` and in `grid`, to any order.

    Args:
        x: `(..., H, W, C)` or `(..., D, H, W, C)`, unless `layout` says otherwise.
        grid: the batch axes of `x`, then any number of axes of points, then `x, y` or `x, y, z`.
        method: `"nearest"` (halves round to even), `"linear"`, or in 2-D `"cubic"` (-0.75).
        align_corners: True puts -1 and 1 at the centres of the corner pixels, and False at the
            image's outer edges.
        normalized: False takes the coordinates as pixel indices.
        fill: what lies outside the image. A number, a number for each channel, a mode of
            `numpy.pad` (`"edge"`, `"reflect"`, `"symmetric"`, `"wrap"`), or one of PyTorch's
            (`"zeros"`, `"border"`, `"reflection"`).
        dtype: the result's type, by default that of `x`. Integers round and saturate.
        layout: such as `"NCHW"`, `"NDHWC"` or `"NHW"`.
        implementation: `"native"`, `"reference"`, or None for the fastest.

    Returns:
        `x` with the axes of points in place of its spatial axes.

    Example:
        >>> x = jnp.array([[0.0, 1.0], [2.0, 3.0]])
        >>> points = jnp.array([[0.5, 0.0], [0.5, 0.5], [1.0, 1.5]])
        >>> jaxops.grid_sample(x, points, normalized=False, layout="HW")
        Array([0.5, 1.5, 1.5], dtype=float32)
    """
    x, grid = jnp.asarray(x), _coordinates("grid", grid)
    if not grid.ndim or grid.shape[-1] not in (2, 3):
        raise ValueError(
            f"grid must end in an axis of x, y or of x, y, z, got shape {grid.shape}; move a "
            "channels-first flow's axis last"
        )
    rank = grid.shape[-1]
    found = _parse_layout(layout, x.shape, rank)
    batch = x.shape[: x.ndim - found.image_rank]
    if grid.shape[:-1][: len(batch)] != batch:
        raise ValueError(
            f"grid must begin with the batch axes of x, {batch}, got shape {grid.shape}; broadcast "
            "a grid that the images share"
        )
    aligned = align_corners is not None and arguments.flag("align_corners", align_corners)
    units = Units.CENTRES if aligned else Units.EDGES
    modes = MODES | {"zeros": Mode.CONSTANT, "border": Mode.EDGE}
    modes["reflection"] = Mode.REFLECT if aligned else Mode.SYMMETRIC
    name = fill.lower() if isinstance(fill, str) else None
    if not arguments.flag("normalized", normalized):
        units = Units.PIXELS
        if aligned:
            raise ValueError(
                "align_corners=True needs normalized=True: pixel indices have no scale"
            )
        if name == "reflection":
            raise ValueError(
                "fill='reflection' needs normalized=True; use 'reflect' or 'symmetric'"
            )

    taps, target = _parse_method(method, rank), _parse_dtype(x, dtype)
    lookup = Lookup(
        layout=found,
        cells=found.sizes(x.shape),
        points=grid.shape[len(batch) : -1],
        matrix=False,
        taps=taps,
        units=units,
        fill=parse_fill(fill, target, x.shape, found, modes),
        folds_point=name in ("border", "reflection") and taps < 4,
        orders=(0,) * rank,
    )
    return _sample(x, grid, lookup, dtype, implementation)


@checking_keywords
def warp(
    x: jax.typing.ArrayLike,
    matrix: jax.typing.ArrayLike | list[Any] | tuple[Any, ...],
    size: Sizes,
    method: Method | ResizeMethod = "linear",
    *,
    inverse: bool,
    fill: Constants | ModeName = 0,
    dtype: jax.typing.DTypeLike | None = None,
    layout: LayoutName | None = None,
    implementation: Implementation = None,
) -> jax.Array:
    """Applies an affine or a perspective transform, as `cv2.warpAffine` and `warpPerspective` do.

    Points are `x, y` or `x, y, z`, and pixel centres are integers. A matrix that must be inverted
    and cannot be gives `fill`. The result is differentiable in `x` and in `matrix`, to any order.

    Args:
        x: `(..., H, W, C)` or `(..., D, H, W, C)`, unless `layout` says otherwise.
        matrix: `(2, 3)` or `(3, 3)`, or in 3-D `(3, 4)` or `(4, 4)`. It is one for the batch, or
            has the batch axes of `x` in front. It may be traced.
        size: the result's spatial sizes in axis order, such as `(height, width)`.
        method: `"nearest"` (halves round to even), `"linear"`, or in 2-D `"cubic"` (-0.75).
        inverse: False if `matrix` maps the input to the output, as in OpenCV and kornia. True if it
            maps the output to the input, as in Pillow, SciPy and MegEngine.
        fill: what lies outside the image. A number, a number for each channel, or a mode of
            `numpy.pad`: `"edge"`, `"reflect"`, `"symmetric"` or `"wrap"`.
        dtype: the result's type, by default that of `x`. Integers round and saturate.
        layout: such as `"NCHW"`, `"NDHWC"` or `"NHW"`.
        implementation: `"native"`, `"reference"`, or None for the fastest.

    Returns:
        `(..., *size, C)`.

    Example:
        >>> x = jnp.array([[1, 2, 3], [4, 5, 6]], jnp.uint8)
        >>> right = jnp.array([[1, 0, 1], [0, 1, 0]])
        >>> jaxops.warp(x, right, (2, 3), inverse=False, layout="HW")
        Array([[0, 1, 2],
               [0, 4, 5]], dtype=uint8)
    """
    if isinstance(matrix, list | tuple):
        wide = any(map(would_wrap, jax.tree.leaves(matrix)))
        try:
            matrix = jnp.array(matrix, np.float32 if wide else None)
        except (TypeError, ValueError) as error:
            raise type(error)(f"warp: matrix must be rows of numbers, got {matrix!r}") from error
    return _warp(x, matrix, size, method, inverse, fill, dtype, layout, implementation)


@operator("x", "matrix", name="warp", narrow={"matrix": narrow_coordinates})
def _warp(
    x: Any,
    matrix: Any,
    size: Any,
    method: Any,
    inverse: Any,
    fill: Any,
    dtype: Any,
    layout: Any,
    implementation: Any,
) -> jax.Array:
    found = parse_result_layout(layout, x.shape, "size", size)
    rank, matrix = found.rank, _coordinates("matrix", matrix)
    if rank == 1:
        raise ValueError(f"size must have 2 or 3 entries, got {size!r}")
    size = arguments.new_sizes("size", size, found.sizes(x.shape))
    if max(size) > LONGEST_AXIS:
        raise ValueError(f"size must be at most {LONGEST_AXIS} on each axis, got {size}")
    batch, shapes = x.shape[: x.ndim - found.image_rank], [(rank, rank + 1), (rank + 1, rank + 1)]
    if matrix.shape[-2:] not in shapes or matrix.shape[:-2] not in ((), batch):
        raise ValueError(
            f"matrix must have shape {shapes[0]} or {shapes[1]}, alone or after the batch axes "
            f"{batch} of x, got {matrix.shape}"
        )
    if x.dtype in (np.float64, np.complex128):
        matrix = matrix.astype(np.float64)
    matrix = normalize_scale(matrix)
    if not arguments.flag("inverse", inverse):
        matrix = inverted(matrix)
    lookup = Lookup(
        layout=found,
        cells=found.sizes(x.shape),
        points=size,
        matrix=True,
        taps=_parse_method(method, rank),
        units=Units.PIXELS,
        fill=parse_fill(fill, _parse_dtype(x, dtype), x.shape, found),
        folds_point=False,
        orders=(0,) * rank,
    )
    guide = jnp.broadcast_to(matrix, (*batch, *matrix.shape[-2:]))
    return _sample(x, guide, lookup, dtype, implementation)


def _coordinates(name: str, array: Any) -> jax.Array:
    if not (dtypes.is_float(array.dtype) or jnp.issubdtype(array.dtype, jnp.integer)):
        raise TypeError(f"{name} must hold floats or integers, got {array.dtype}")
    return array.astype(dtypes.sum_dtype(array.dtype))


def _parse_layout(layout: Any, shape: Shape, rank: int) -> Layout:
    if layout is None and len(shape) <= rank:
        raise ValueError(
            f"x must have {rank} spatial axes and then channels for a grid of {rank} coordinates, "
            f"got shape {shape}; an array with no channel axis needs a layout such as 'NHW'"
        )
    found = parse_layout(layout or f"{'DHW'[-rank:]}C", shape, "grid", None)
    if found.rank != rank:
        raise ValueError(
            f"grid must have a coordinate for each spatial axis of layout {layout!r}, got {rank}"
        )
    return found


def _parse_method(method: Any, rank: int) -> int:
    name = method.name.replace("_", "-") if isinstance(method, ResizeMethod) else method
    taps = _TAPS[arguments.choice("method", name, _TAPS)]
    if taps == 4 and rank == 3:
        raise ValueError(f"method={method!r} needs two spatial axes; in 3-D use 'linear'")
    return taps


def _parse_dtype(x: jax.Array, dtype: Any) -> np.dtype:
    arguments.check_numeric("x", x)
    return x.dtype if dtype is None else arguments.result_dtype("dtype", dtype, x.dtype)


def _sample(
    x: jax.Array, guide: jax.Array, lookup: Lookup, dtype: Any, implementation: Any
) -> jax.Array:
    """The result has the type of `lookup.fill`. `dtype` is the caller's argument."""
    if max(lookup.cells) > LONGEST_AXIS or math.prod(lookup.cells) > MAX_LENGTH:
        raise ValueError(
            f"x may have at most {LONGEST_AXIS} cells on a spatial axis, and {MAX_LENGTH} on all "
            f"of them together, got {lookup.cells}"
        )
    if lookup.taps > 1:
        arguments.check_summable("x" if dtype is None else "dtype", lookup.fill.dtype)
    chosen = arguments.parse_implementation(implementation)

    def real(part: jax.Array, fill: np.ndarray) -> jax.Array:
        filled = dataclasses.replace(lookup, fill=Fill.of(fill, lookup.fill.mode))
        return (_copied if lookup.taps == 1 else _blended)(part, guide, filled, chosen)

    return dtypes.by_parts(real, x, lookup.fill.values)


def _in_dtype(lookup: Lookup, dtype: np.dtype) -> Lookup:
    fill = Fill.of(lookup.fill.values.astype(dtype), lookup.fill.mode)
    return dataclasses.replace(lookup, fill=fill)


def _copied(x: jax.Array, guide: jax.Array, lookup: Lookup, chosen: Implementation) -> jax.Array:
    """Nearest. It converts the result, or `x` if the fill may be a value that `x` cannot hold."""
    target = lookup.fill.dtype
    if any(lookup.fill.bits):
        x = dtypes.rounded(x, target)
    stored = stored_dtype(x.dtype)
    if dtypes.is_float(stored):
        stored = dtypes.standard(stored)
    guide = guide.astype(dtypes.sum_dtype(guide.dtype, stored))
    y = interpolate(x.astype(stored), guide, _in_dtype(lookup, stored), stored, chosen)
    return dtypes.rounded(y, target)


def _blended(x: jax.Array, guide: jax.Array, lookup: Lookup, chosen: Implementation) -> jax.Array:
    """Linear and cubic, on the nearest types that the kernels take."""
    target, native = lookup.fill.dtype, dtypes.FLOATS | dtypes.BYTES | dtypes.SHORTS
    wide = dtypes.sum_dtype(x.dtype, target)
    if wide == np.float64 or x.dtype not in native:
        x = x.astype(wide)
    written = target if wide == np.float32 and target in native else wide
    guide = guide.astype(dtypes.sum_dtype(guide.dtype, wide))
    return dtypes.rounded(interpolate(x, guide, _in_dtype(lookup, wide), written, chosen), target)
