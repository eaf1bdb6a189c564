"""RoIAlign, on one map or on a pyramid of them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxops import arguments, dtypes
from jaxops.arguments import Implementation, Sizes
from jaxops.engines.align import align
from jaxops.engines.indexed import saturated
from jaxops.fill import channels_of
from jaxops.layout import Layout, LayoutName, parse_layout
from jaxops.narrowing import narrow_coordinates, narrow_indices
from jaxops.plans.axis import MAX_LENGTH
from jaxops.plans.plan import Shape
from jaxops.plans.sampling import Sampling
from jaxops.primitive.jitting import operator

_MOST_INDEXED_IMAGES = 2**24  # an index travels with its box, as a float
_NARROWING = {"boxes": narrow_coordinates, "batch_index": narrow_indices, "level": narrow_indices}


@operator("x", "boxes", "batch_index", "level", several="x", narrow=_NARROWING)
def roi_align(
    x: jax.typing.ArrayLike | Sequence[jax.typing.ArrayLike],
    boxes: jax.typing.ArrayLike,
    output_size: Sizes,
    *,
    aligned: bool,
    spatial_scale: float | Sequence[float] | np.ndarray = 1.0,
    sampling_ratio: int = 0,
    batch_index: jax.typing.ArrayLike | None = None,
    level: jax.typing.ArrayLike | None = None,
    layout: LayoutName | None = None,
    implementation: Implementation = None,
) -> jax.Array:
    """Divides each box into bins, and averages bilinear samples in each, as torchvision does.

    A sample more than one cell outside the image counts as zero. A box gives zeros if it is not
    finite, or if its index or its level is out of range. The result is differentiable in `x`.
    Differentiating in `boxes` is an error.

    Args:
        x: `(..., H, W, C)` unless `layout` says otherwise, or a list of such maps that differ only
            in their spatial sizes. Integers and bool give float32.
        boxes: `(..., K, 4)`, as `x1, y1, x2, y2`, with the batch axes of `x`. With `batch_index`
            it is `(K, 4)`.
        output_size: the bins of a box, `(h, w)`.
        aligned: True shifts boxes by half a cell, as Detectron2 and ONNX's `half_pixel` do. False
            does not, and makes them at least one cell wide, as torchvision's models do.
        spatial_scale: takes the boxes' coordinates to cells of `x`. A list of maps has one each.
        sampling_ratio: the samples along each side of a bin. 0 or less takes one for each cell.
        batch_index: integers `(K,)` that name each box's image, along the one batch axis of `x`.
        level: integers that name each box's map, shaped like `boxes` without its last axis.
        layout: such as `"NCHW"` or `"NHW"`.
        implementation: `"native"`, `"reference"`, or None for the fastest.

    Returns:
        `(..., K, h, w, C)`, or `(..., K, C, h, w)` for channels-first. With `batch_index` it has
        no batch axes.

    Example:
        >>> x = jnp.arange(16.0).reshape(4, 4)
        >>> jaxops.roi_align(x, jnp.array([[1, 1, 3, 3]]), 2, aligned=True, layout="HW")
        Array([[[ 5.,  6.],
                [ 9., 10.]]], dtype=float32)
    """
    listed = isinstance(x, tuple | list)
    maps = [jnp.asarray(entry) for entry in (x if isinstance(x, tuple | list) else [x])]
    boxes, found = jnp.asarray(boxes), _parse_maps(maps, output_size, layout)
    _check_boxes(boxes, found.batch(maps[0].shape), batch_index is not None)
    if level is None and len(maps) > 1:
        raise ValueError(f"level must say on which of the {len(maps)} maps each box lies, got None")
    sampling = Sampling(
        layout=found,
        cells=tuple(found.sizes(entry.shape) for entry in maps),
        bins=arguments.integers("output_size", output_size, 2),
        aligned=arguments.flag("aligned", aligned),
        scales=_parse_scales(spatial_scale, len(maps), listed),
        ratio=max(0, arguments.integer("sampling_ratio", sampling_ratio, -MAX_LENGTH)),
    )
    places = []
    if batch_index is not None or level is not None:
        places = [_place("batch_index", batch_index, boxes), _place("level", level, boxes)]
    chosen = arguments.parse_implementation(implementation)
    return align(maps, boxes, places, batch_index is not None, sampling, chosen)


def _parse_maps(maps: Sequence[jax.Array], output_size: Any, layout: Any) -> Layout:
    if not maps:
        raise ValueError("x must hold at least one map, got none")
    arguments.check_real("x", maps[0])
    found, *_ = (parse_layout(layout, x.shape, "output_size", output_size) for x in maps)
    if found.rank != 2:
        raise ValueError(
            f"output_size and layout must have two spatial axes, got {output_size!r} and {layout!r}"
        )
    if len({(found.batch(x.shape), channels_of(x.shape, found), x.dtype) for x in maps}) > 1:
        described = ", ".join(f"{x.dtype}{list(x.shape)}" for x in maps)
        raise ValueError(f"the maps of x may differ only in their spatial sizes, got {described}")
    return found


def _check_boxes(boxes: jax.Array, batch: Shape, indexed: bool) -> None:
    if not (dtypes.is_float(boxes.dtype) or jnp.issubdtype(boxes.dtype, jnp.integer)):
        raise TypeError(f"boxes must hold floats or integers, got {boxes.dtype}")
    too_many = any(isinstance(n, int) and n > _MOST_INDEXED_IMAGES for n in batch)
    if indexed and (len(batch) != 1 or too_many):
        raise ValueError(
            f"batch_index needs x to have one batch axis, of at most {_MOST_INDEXED_IMAGES} "
            f"images, got batch axes {batch}"
        )
    own = () if indexed else batch
    if boxes.ndim < 2 or boxes.shape[:-2] != own or boxes.shape[-1] != 4:
        axes = "with batch_index," if indexed else "the batch axes of x, then"
        advice = "; a flat list needs batch_index" if boxes.ndim == 2 and own else ""
        raise ValueError(
            f"boxes must have shape ({', '.join(map(str, (*own, 'K', 4)))}): {axes} K rows of "
            f"x1, y1, x2, y2, got {boxes.shape}{advice}"
        )


def _parse_scales(scale: Any, count: int, listed: bool) -> tuple[float, ...]:
    scales = scale if listed and isinstance(scale, tuple) else (scale,)
    wanted = f"one number for each of the {count} maps" if listed else "one number"
    if any(isinstance(s, bool) or not isinstance(s, int | float) for s in scales):
        raise TypeError(f"spatial_scale must be {wanted}, got {scale!r}")
    if len(scales) != count:
        raise ValueError(f"spatial_scale must be {wanted}, got {scale!r}")
    if not all(0 < s < math.inf for s in scales):
        raise ValueError(f"spatial_scale must be positive and finite, got {scale!r}")
    return tuple(map(float, scales))


def _place(name: str, index: Any, boxes: jax.Array) -> jax.Array:
    if index is None:
        return jnp.zeros(boxes.shape[:-1], np.int32)
    if index.shape != boxes.shape[:-1]:
        raise ValueError(
            f"{name} must have shape {boxes.shape[:-1]}, with an entry for each box, got "
            f"{index.shape}"
        )
    return saturated(name, index)
