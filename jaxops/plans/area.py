"""Area resize: each output averages the inputs that it covers."""

import math

import numpy as np

from jaxops.plans import filters, pooling
from jaxops.plans.axis import Axis, Ints, Windows
from jaxops.plans.grid import Grid

# OpenCV leaves out an input that overlaps by no more than this, and does not renormalise.
_SLIVER = 1e-3


def overlap(grid: Grid) -> Axis:
    """Weighs each input by the length that it shares with the output."""
    inputs, outputs = grid.stride.as_integer_ratio()
    if outputs == 1 and grid.n == grid.m * inputs:
        return pooling.bins(grid.n, grid.m)
    taps = _taps(grid)

    def windows(o: Ints) -> Windows:
        first, start = np.divmod(o * inputs, outputs)
        cells = np.minimum(np.arange(taps + 1), grid.n - first[:, None]) * outputs
        shared = np.diff(np.clip(cells, start[:, None], start[:, None] + inputs))
        return Windows(first, np.full_like(first, taps), shared / shared.sum(1, keepdims=True))

    return grid.periodic(windows, taps)


def box(grid: Grid) -> Axis:
    """Pillow's `BOX`: the plain mean of the inputs whose centres the output covers."""
    first, _, weights = filters.as_pillow(grid, filters.BOX, antialias=True, edges="drop")
    assert weights is not None
    count = np.count_nonzero(weights, axis=1)
    return grid.tabulated(Windows(first + weights.argmax(axis=1), count, 1 / np.maximum(count, 1)))


def opencv_shrinking(grid: Grid) -> Axis:
    """`INTER_AREA` where no axis grows: `overlap`, less its slivers."""
    if grid.stride.denominator * _SLIVER < 1:  # every overlap is larger
        return overlap(grid)
    taps, stride = _taps(grid), 1 / grid.float_scale
    start = grid.outputs(taps + 1)[:, None] * stride
    end = np.minimum(start + stride, grid.n)
    first = start.astype(np.int64)
    shared = np.diff(np.clip(first + np.arange(taps + 2), start, end))
    weights = np.where(shared > _SLIVER, shared, 0) / (end - start)
    return grid.tabulated(Windows(first[:, 0], np.full(grid.m, taps + 1), weights))


def opencv_growing(grid: Grid) -> Axis:
    """`INTER_AREA` where some axis grows: two taps on every axis, from OpenCV's own formula."""
    o = grid.outputs(2)
    first = np.minimum((o * (1 / grid.float_scale)).astype(np.int64), grid.n - 1)
    beyond = o + 1 - (first + 1) * grid.float_scale
    # Exact values are multiples of 1 / numerator. Anything smaller is a rounding error of 0.
    real = (beyond > 0.5 / grid.stride.numerator) & (first < grid.n - 1)
    second = np.where(real, beyond.astype(np.float32) % 1, 0).astype(np.float64)
    return grid.tabulated(Windows(first, np.full(grid.m, 2), np.stack([1 - second, second], 1)))


def _taps(grid: Grid) -> int:
    return min(math.ceil(grid.stride) + 1, grid.n)
