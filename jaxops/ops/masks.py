"""Follows a mask through a sliding window."""

from __future__ import annotations

from typing import Any

import jax
import jax.numpy as jnp

from jaxops import arguments
from jaxops.arguments import Implementation, Padding, Sizes
from jaxops.engines.maximum import maximum
from jaxops.layout import LayoutName, parse_layout, spatial_rank
from jaxops.narrowing import narrow_mask
from jaxops.plans import pooling
from jaxops.primitive.jitting import operator


@operator("mask", narrow={"mask": narrow_mask})
def mask_propagate(
    mask: jax.typing.ArrayLike,
    window_shape: Sizes,
    strides: Sizes = 1,
    padding: Padding = "VALID",
    *,
    dilation: Sizes = 1,
    layout: LayoutName | None = None,
    implementation: Implementation = None,
) -> jax.Array:
    """Marks the outputs of a convolution or a pooling whose windows touch a marked input.

    Args:
        mask: `(*spatial)` or `(N, *spatial)`. Channels or more batch axes need a `layout`. Any
            value but zero marks a cell.
        window_shape: the window's size on each trailing axis. A bare number covers two of them.
        strides, padding, dilation, layout, implementation: as in `max_pool`.

    Returns:
        Zeros and ones in the dtype of `mask`, with the spatial sizes that `max_pool` would give.
        The gradient is zero.

    Example:
        >>> jaxops.mask_propagate(jnp.array([0, 0, 7, 0, 0, 0]), (3,), padding="SAME")
        Array([0, 1, 1, 1, 0, 0], dtype=int32)
    """
    mask = jnp.asarray(mask)
    arguments.check_real("mask", mask)
    named = _trailing_layout(mask.shape, window_shape) if layout is None else layout
    found = parse_layout(named, mask.shape, "window_shape", window_shape, array="mask")
    axes = arguments.parse_sliding(
        found.sizes(mask.shape), window_shape, strides, padding, dilation
    )
    plan = found.plan(map(pooling.sliding, axes))
    marks = mask if mask.dtype == jnp.uint8 else mask.astype(bool)  # any uint8 mark beats zero
    (reached,) = maximum(marks, plan, arguments.parse_implementation(implementation))
    return reached.astype(bool).astype(mask.dtype)


def _trailing_layout(shape: tuple[int, ...], window: Any) -> str:
    rank = spatial_rank("window_shape", window) if isinstance(window, tuple) else 2
    if len(shape) < rank:
        raise ValueError(f"mask must have {rank} axes for window_shape={window!r}, got {shape}")
    if shape[-1] == 1 and arguments.integers("window_shape", window, rank)[-1] > 1:
        raise ValueError(
            f"mask has shape {shape}, whose last axis may be a channel or a spatial axis under "
            f"window_shape={window!r}; pass a layout, such as 'NHWC' or 'NHW'"
        )
    if len(shape) > rank + 1:
        raise ValueError(
            f"mask has shape {shape}, with more than one axis besides the {rank} of "
            f"window_shape={window!r}; pass a layout, such as 'NHWC' or 'NCHW'"
        )
    return "DHW"[-rank:]
