"""Each operator as a competent user writes it with `jax.lax` and `jax.image`."""

import functools
import itertools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax

from benchmarks.harness.case import Case
from benchmarks.harness.jitted import Jitted, jitted_passes


def prepare(case: Case, arrays: Sequence[np.ndarray], cotangent: Any) -> Jitted:
    return jitted_passes(operator(case), arrays, cotangent, case.differentiated)


def operator(case: Case) -> Callable[..., Any]:
    return functools.partial(_OPERATORS[case.op], case)


def _narrow(y: Array, dtype: Any) -> Array:
    if jnp.issubdtype(dtype, jnp.integer):
        y = jnp.clip(jnp.round(y), jnp.iinfo(dtype).min, jnp.iinfo(dtype).max)
    return y.astype(dtype)


def _lowest(x: Array) -> np.ndarray:
    integer = jnp.issubdtype(x.dtype, jnp.integer)
    return np.array(jnp.iinfo(x.dtype).min if integer else -np.inf, x.dtype)


def _padding(case: Case) -> tuple[tuple[int, int], ...]:
    return tuple((p, p) for p in case.arrange(0, 0, case.sliding[2]))


def _reduce_window(case: Case, x: Any, initial: Any, combine: Any) -> Any:
    window, stride, _, dilation = (case.arrange(1, 1, n) for n in case.sliding)
    return lax.reduce_window(x, initial, combine, window, stride, _padding(case), None, dilation)


def max_pool(case: Case, x: Array) -> Any:
    if case.options.get("return_indices"):
        plane = jnp.arange(math.prod(case.spatial)).reshape(case.arrange(1, 1, case.spatial))
        pairs = (x, jnp.broadcast_to(plane, x.shape))
        return _reduce_window(case, pairs, (_lowest(x), np.int32(-1)), _first_maximum)
    window, stride, _, dilation = case.sliding
    if dilation == 1 and case.options.get("ties") != "all":
        return _reduce_window(case, x, _lowest(x), lax.max)
    # `reduce_window` has no gradient with dilation, and gives a tie's gradient to one cell.
    x = jnp.pad(x, _padding(case), constant_values=_lowest(x))
    shifted = []
    for offsets in itertools.product(range(window), repeat=case.rank):
        cuts = [slice(o * dilation, (o + 1 - window) * dilation or None, stride) for o in offsets]
        shifted.append(x[case.arrange(slice(None), slice(None), cuts)])
    return functools.reduce(jnp.maximum, shifted)


def _first_maximum(a: tuple[Array, Array], b: tuple[Array, Array]) -> tuple[Array, Array]:
    keep = (a[0] > b[0]) | ((a[0] == b[0]) & (a[1] < b[1]))
    return jnp.where(keep, a[0], b[0]), jnp.where(keep, a[1], b[1])


def avg_pool(case: Case, x: Array) -> Array:
    total = _reduce_window(case, x.astype(jnp.float32), 0.0, lax.add)
    if case.options.get("count_include_pad", True):
        return _narrow(total / case.sliding[0] ** case.rank, x.dtype)
    count = _reduce_window(case, jnp.ones(case.arrange(1, 1, case.spatial)), 0.0, lax.add)
    return _narrow(total / count, x.dtype)


def _adaptive(case: Case, x: Array, size: Sequence[int], mean: bool) -> Array:
    pairs = list(zip(case.spatial, size, strict=True))
    if all(n % m == 0 for n, m in pairs):
        split = case.shape_with([k for n, m in pairs for k in (m, n // m)])
        axes = tuple(axis + 1 + i for i, axis in enumerate(case.axes))
        blocks = x.reshape(split)
        return _narrow(blocks.mean(axes, jnp.float32), x.dtype) if mean else blocks.max(axes)
    y = x.astype(jnp.float32) if mean else x
    for axis, (n, m) in zip(case.axes, pairs, strict=True):
        first, end = np.arange(m) * n // m, -(-np.arange(1, m + 1) * n // m)
        if mean:
            cell = np.arange(n)[:, None]
            weights = (((first <= cell) & (cell < end)) / (end - first)).astype(np.float32)
            y = jnp.moveaxis(jnp.tensordot(y, weights, (axis, 0), precision="highest"), -1, axis)
        else:
            windows = zip(first.tolist(), end.tolist(), strict=True)
            y = jnp.stack([lax.slice_in_dim(y, a, b, 1, axis).max(axis) for a, b in windows], axis)
    return _narrow(y, x.dtype) if mean else y


def adaptive_avg_pool(case: Case, x: Array) -> Array:
    return _adaptive(case, x, case.options["output_size"], mean=True)


def adaptive_max_pool(case: Case, x: Array) -> Array:
    return _adaptive(case, x, case.options["output_size"], mean=False)


def max_unpool(case: Case, y: Array, indices: Array) -> Array:
    size = case.options["output_size"]
    flat = case.shape_with((-1,))
    planes = jnp.zeros(case.shape_with((math.prod(size),)), y.dtype)
    batch, channel = np.arange(case.shape[0])[:, None, None], np.arange(case.shape[1])
    where = case.arrange(
        batch, channel.reshape(case.arrange(1, -1, (1,))), (indices.reshape(flat),)
    )
    planes = planes.at[where].set(y.reshape(flat), unique_indices=True)
    return planes.reshape(case.shape_with(size))


def resize(case: Case, x: Array) -> Array:
    size, method = case.options["size"], case.method
    pairs = list(zip(case.spatial, size, strict=True))
    shape = case.shape_with(size)
    if method == "area":
        return _adaptive(case, x, size, mean=True)
    if method == "nearest" and case.convention == "jax":
        return jax.image.resize(x, shape, method)
    if method == "nearest":
        for axis, (n, m) in zip(case.axes, pairs, strict=True):
            x = jnp.take(x, np.arange(m) * n // m, axis, mode="clip")
        return x
    if case.options.get("align_corners"):
        scale = jnp.array([(m - 1) / (n - 1) for n, m in pairs])
        y = jax.image.scale_and_translate(
            x, shape, case.axes, scale, (1 - scale) / 2, method, False
        )
    else:
        if method == "cubic" and case.convention in ("torch", "opencv") and not case.antialias:
            method = "cubic-pytorch"
        y = jax.image.resize(x, shape, method, antialias=case.antialias)
    return y if case.convention == "jax" else _narrow(y, x.dtype)


def mask_propagate(case: Case, mask: Array) -> Array:
    return max_pool(case, (mask != 0).astype(mask.dtype))


def mask_conv(case: Case, x: Array, kernel: Array, mask: Array | None = None) -> Array:
    """The dense convolution alone: no peer pays for applying the mask."""
    _, stride, padding, dilation = case.sliding
    return lax.conv_general_dilated(
        x,
        kernel,
        (stride, stride),
        [(padding, padding)] * 2,
        rhs_dilation=(dilation, dilation),
        dimension_numbers=(case.layout, "HWIO" if case.channels_last else "OIHW", case.layout),
        feature_group_count=case.options.get("groups", 1),
    )


def roi_copy(case: Case, x: Array, start: Array) -> Array:
    size = case.arrange(1, case.shape[1], case.options["size"])[1:]
    return jax.vmap(lambda x, at: lax.dynamic_slice(x, case.arrange(0, 0, at)[1:], size))(x, start)


def roi_align(case: Case, x: Array, boxes: Array) -> Array:
    (height, width), ratio = case.options["output_size"], case.options["sampling_ratio"]
    boxes = boxes * case.options.get("spatial_scale", 1) - 0.5 * case.options["aligned"]

    def sample(plane: Array, box: Array) -> Array:
        rows, columns = (
            low + (high - low) * (jnp.arange(n * ratio) + 0.5) / (n * ratio)
            for low, high, n in ((box[1], box[3], height), (box[0], box[2], width))
        )
        grid = jnp.meshgrid(rows, columns, indexing="ij")
        samples = jax.scipy.ndimage.map_coordinates(plane, grid, order=1, mode="nearest")
        return samples.reshape(height, ratio, width, ratio).mean((1, 3))

    channel = case.layout.index("C") - 1
    every_channel = jax.vmap(sample, (channel, None), channel)
    return jax.vmap(jax.vmap(every_channel, (None, 0)))(x, boxes)


_OPERATORS: dict[str, Any] = {
    function.__name__: function
    for function in (
        *(max_pool, avg_pool, adaptive_max_pool, adaptive_avg_pool, max_unpool),
        *(resize, mask_propagate, mask_conv, roi_copy, roi_align),
    )
}
