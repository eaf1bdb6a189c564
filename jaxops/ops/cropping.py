"""Crops, plain and resized, whose boxes may be traced."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence
from typing import Any, SupportsIndex

import jax
import jax.numpy as jnp
import numpy as np
from jax.image import ResizeMethod

from jaxops import arguments, dtypes
from jaxops.arguments import Implementation, Sizes
from jaxops.conventions import Convention, Preset
from jaxops.engines import resized_crop as engine
from jaxops.engines.crop import crop
from jaxops.engines.indexed import saturated
from jaxops.fill import Constants, Fill, Mode, ModeName, parse_fill
from jaxops.layout import Layout, LayoutName, parse_layout, parse_result_layout
from jaxops.narrowing import narrow_indices, would_wrap
from jaxops.ops.resizing import Method, clips, parse_resampling, resized_dtype
from jaxops.plans.axis import MAX_LENGTH
from jaxops.plans.plan import Shape
from jaxops.primitive.jitting import checking_keywords, operator

_Array = jax.Array | np.ndarray
Start = jax.typing.ArrayLike | Sequence[jax.typing.ArrayLike | Sequence[SupportsIndex]]


@checking_keywords
def roi_copy(
    x: jax.typing.ArrayLike,
    start: Start,
    size: Sizes,
    *,
    fill: Constants | ModeName | None = None,
    layout: LayoutName | None = None,
    implementation: Implementation = None,
) -> jax.Array:
    """Crops one box from a batch, or a box from each image.

    A box is never shifted to fit, and a negative start never counts from the end.

    Args:
        x: `(..., *spatial, C)` unless `layout` says otherwise, in any real or complex dtype.
        start: the box's first cell on each of 1 to 3 spatial axes, in axis order. Python ints give
            one box, which must be in range unless there is a `fill`. An integer array, `(2,)` or
            `(..., 2)` for 2-D, may be traced and out of range, and so may a tuple's entries.
            Under a mode that repeats the image, a start beyond 32 bits needs `jax_enable_x64`.
        size: the box's size on each spatial axis.
        fill: what lies outside the image, 0 by default. It is a number, a number for each channel,
            or `numpy.pad`'s `"edge"`, `"reflect"`, `"symmetric"` or `"wrap"`.
        layout: such as `"NCHW"`, `"NDHWC"` or `"NHW"`.
        implementation: `"native"`, `"reference"`, or None for the fastest.

    Returns:
        `(..., *size, C)`.

    Example:
        >>> x = jnp.arange(10).reshape(2, 5)
        >>> jaxops.roi_copy(x, jnp.array([[3], [-1]]), 3, layout="NW")
        Array([[3, 4, 0],
               [0, 5, 6]], dtype=int32)
        >>> jaxops.roi_copy(x[0], -2, 9, fill="reflect", layout="W")
        Array([2, 1, 0, 1, 2, 3, 4, 3, 2], dtype=int32)
    """
    narrow = functools.partial(_narrow_start, fill)
    if isinstance(start, _Array):
        start = narrow(start)
    elif isinstance(start, tuple | list) and any(
        isinstance(s, _Array | tuple | list) for s in start
    ):
        start = _parse_sequence("roi_copy: start", start, narrow)
    else:
        return _static_copy(x, start, size, fill, layout, implementation)
    return _traced_copy(x, start, size, fill, layout, implementation)


def _narrow_start(fill: Any, start: Any) -> Any:
    """Saturating a start would change its phase in an image that repeats."""
    if (
        isinstance(fill, str)
        and fill.lower() in ("reflect", "symmetric", "wrap")
        and would_wrap(start)
    ):
        raise ValueError(
            f"roi_copy: start must fit in 32 bits under fill={fill!r} without jax_enable_x64, got "
            f"values from {start.min()} to {start.max()}"
        )
    return narrow_indices(start)


def _parse_sequence(name: str, value: Sequence[Any], narrow: Callable[[Any], Any]) -> Any:
    """An array from a sequence for each image, or a tuple from an array or int for each axis."""
    nested = any(all(isinstance(entry, kind) for entry in value) for kind in (tuple | list, int))
    parts = jax.tree.map(narrow, [value] if nested else list(value))
    try:
        arrays = [_get_namespace(part).asarray(part) for part in parts]
        jnp.broadcast_shapes(*(array.shape for array in arrays))
    except ValueError as error:
        raise ValueError(f"{name} must have entries of one shape, got {value}") from error
    return narrow(arrays[0]) if nested else tuple(map(narrow, arrays))


def _get_namespace(value: Any) -> Any:
    """NumPy, which compiles nothing, unless `value` holds a JAX array."""
    return jnp if any(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(value)) else np


@operator("x", name="roi_copy")
def _static_copy(
    x: Any, start: Any, size: Any, fill: Any, layout: Any, implementation: Any
) -> jax.Array:
    found, size = _parse_crop(x, size, layout)
    start, sizes = arguments.integers("start", start, found.rank, -MAX_LENGTH), found.sizes(x.shape)
    inside = all(0 <= s <= n - m for s, m, n in zip(start, size, sizes, strict=True))
    if not inside and fill is None:
        raise ValueError(
            f"start and size must give a box inside the spatial sizes {sizes}, got start {start} "
            f"and size {size}; pass fill to pad it"
        )
    return _crop(x, jnp.unstack(jnp.array(start, np.int32)), found, size, fill, implementation)


@operator("x", "start", name="roi_copy", several="start")
def _traced_copy(
    x: Any, start: Any, size: Any, fill: Any, layout: Any, implementation: Any
) -> jax.Array:
    found, size = _parse_crop(x, size, layout)
    _check_shape("start", _stack("start", start), x, found, bare=found.rank == 1)
    # Each axis keeps its own dtype, whose whole range decides the phase under a mode.
    per_axis = start if isinstance(start, tuple) else jnp.unstack(jnp.atleast_1d(start), axis=-1)
    return _crop(x, per_axis, found, size, fill, implementation)


def _stack(name: str, value: Any) -> Any:
    """One int32 array, from an array or from a tuple of an array for each axis."""
    if not isinstance(value, tuple):
        return saturated(name, value)
    xp = _get_namespace(value)
    return xp.stack(xp.broadcast_arrays(*(saturated(name, entry) for entry in value)), axis=-1)


def _check_shape(name: str, value: jax.Array, x: jax.Array, layout: Layout, bare: bool) -> None:
    shapes = dict.fromkeys([(layout.rank,), (*layout.batch(x.shape), layout.rank)])
    if value.shape not in shapes and not (bare and value.ndim == 0):
        raise ValueError(
            f"{name} must have shape {' or '.join(map(str, shapes))}, with an entry for each "
            f"spatial axis, got {value.shape}"
        )


def _parse_crop(x: Any, size: Any, layout: Any) -> tuple[Layout, Shape]:
    arguments.check_numeric("x", x)
    found = parse_layout(layout, x.shape, "size", size)
    return found, arguments.integers("size", size, found.rank)


def _crop(
    x: Any, start: Sequence[jax.Array], layout: Layout, size: Shape, fill: Any, implementation: Any
) -> jax.Array:
    """`start` has an array for each spatial axis."""
    parsed = parse_fill(fill, x.dtype, x.shape, layout)
    if parsed.mode != Mode.CONSTANT:
        axes = zip(start, layout.sizes(x.shape), size, strict=True)
        start = [_nearby(*axis, parsed.mode) for axis in axes]
    starts = jnp.broadcast_to(_stack("start", tuple(start)), (*layout.batch(x.shape), layout.rank))
    chosen = arguments.parse_implementation(implementation)
    return dtypes.by_parts(
        lambda part, values: crop(part, starts, layout, size, Fill.of(values, parsed.mode), chosen),
        x,
        parsed.values,
    )


def _nearby(start: jax.Array, n: int, m: int, mode: Mode) -> jax.Array:
    """An int32 start that gives the same `m` cells of `n`, and whose last index fits too."""
    narrow = saturated("start", start)
    period = {Mode.WRAP: n, Mode.REFLECT: max(1, 2 * n - 2), Mode.SYMMETRIC: 2 * n}.get(mode)
    if period is None or period > MAX_LENGTH:
        return jnp.minimum(narrow, max(n - 1, MAX_LENGTH - m))
    phase = ((start if start.dtype.itemsize >= 4 else narrow) % period).astype(np.int32)
    return jnp.where(abs(narrow // 2) < (MAX_LENGTH - m) // 2, narrow, phase - period)


@checking_keywords
def resized_crop(
    x: jax.typing.ArrayLike,
    start: Start,
    extent: Start,
    size: Sizes,
    method: Method | ResizeMethod = "linear",
    *,
    scaled: Start | None = None,
    offset: Start | None = None,
    fill: Constants = 0,
    convention: Preset | Convention = "jax",
    antialias: bool | None = None,
    dtype: jax.typing.DTypeLike | None = None,
    layout: LayoutName | None = None,
    implementation: Implementation = None,
) -> jax.Array:
    """Resizes a box of each image. The box is traced, so one compiled program serves every box.

    For one image it is `roi_copy(resize(roi_copy(x, start, extent), scaled), offset, size)`, but
    only the result's pixels are computed. The filter stops at the box, so the padding of a canvas
    never bleeds in. It is differentiable in `x`.

    Args:
        x: `(..., *spatial, C)` unless `layout` says otherwise, with 1 to 3 spatial axes.
        start: the box's first cell on each axis, in axis order. It is one int for all axes, a
            tuple of ints or arrays, or an integer array: `(2,)` or `(..., 2)` for 2-D.
        extent: the box's size, in any of those forms. One below 1 gives `fill`.
        size: the result's spatial sizes, which are static. A bare int needs a 1-D layout.
        method: as in `resize`.
        scaled: the size to which the box is resized, if that is not `size`. It is traced too.
        offset: where the result begins in the resized box, 0 by default. It is traced too.
        fill: what lies outside the image and outside the resized box: a number, or a number for
            each channel.
        convention, antialias, dtype: as in `resize`.
        layout, implementation: as in `roi_copy`.

    Returns:
        `(..., *size, C)`, or the like for `layout`.

    Example:
        >>> x = jnp.array([[1.0, 3.0, 5.0, 7.0], [2.0, 4.0, 0.0, 0.0]])
        >>> lengths = jnp.array([[4], [2]])
        >>> jaxops.resized_crop(x, 0, lengths, 2, "area", layout="NW")
        Array([[2., 6.],
               [2., 4.]], dtype=float32)
    """
    given = {"start": start, "extent": extent, "scaled": scaled, "offset": offset}
    arrays = [_as_array(f"resized_crop: {name}", value) for name, value in given.items()]
    return _resized_crop(
        x, size, method, fill, convention, antialias, dtype, layout, implementation, *arrays
    )


def _as_array(name: str, value: Any) -> Any:
    """Python's ints become an array too, so that a new box compiles nothing."""
    if value is None or isinstance(value, jax.Array):
        return value
    if isinstance(value, tuple | list) and value:
        return _stack(name, _parse_sequence(name, value, narrow_indices))
    return saturated(name, np.asarray(value))


@operator("x", "start", "extent", "scaled", "offset", name="resized_crop")
def _resized_crop(
    x: Any,
    size: Any,
    method: Any,
    fill: Any,
    convention: Any,
    antialias: Any,
    dtype: Any,
    layout: Any,
    implementation: Any,
    start: Any,
    extent: Any,
    scaled: Any = None,
    offset: Any = None,
) -> jax.Array:
    arguments.check_numeric("x", x)
    chosen = arguments.parse_implementation(implementation)
    found = parse_result_layout(layout, x.shape, "size", size)
    size = arguments.integers("size", size, found.rank)
    how = parse_resampling(method, convention, antialias, False)
    result = resized_dtype(x.dtype, dtype, how)
    ceiling = np.iinfo(result).max if clips(how, x.dtype, result) else 0
    rule = dataclasses.replace(how, fixed_point=ceiling == 255).rule(ceiling)
    if max(map(rule.most_weights, found.sizes(x.shape), size)) > MAX_LENGTH:
        raise ValueError(
            f"x and size must need at most {MAX_LENGTH} weights for one axis, got spatial sizes "
            f"{found.sizes(x.shape)} and {size}"
        )

    # From scalars, as the gradient of a partly manual `shard_map` cannot close over an array.
    rows, whole = [], jnp.stack([jnp.int32(n) for n in size])
    given = {"start": start, "extent": extent, "scaled": scaled, "offset": offset}
    for (name, value), default in zip(given.items(), (0, 0, whole, 0), strict=True):
        value = jnp.asarray(default, np.int32) if value is None else saturated(name, value)
        _check_shape(name, value, x, found, bare=True)
        rows.append(jnp.broadcast_to(value, (*found.batch(x.shape), found.rank)))
    guide = jnp.stack(rows, -2)

    def of_real(x: jax.Array, inner: np.ndarray, outer: np.ndarray) -> jax.Array:
        fills = Fill.of(inner), Fill.of(outer)
        return engine.resized_crop(x, guide, found, size, rule, fills, chosen)

    fills = [parse_fill(fill, held, x.shape, found, {}).values for held in (x.dtype, result)]
    return dtypes.by_parts(of_real, x, *fills)
