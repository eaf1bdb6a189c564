"""The scratch that the CUDA kernels can use for large windows, in bytes for each batch element.

A launcher takes a strategy that needs scratch only if it finds enough, so these sizes affect speed
and never the result's accuracy.
"""

import math
from typing import Any

from jaxops.plans.plan import Plan, Shape

# An allowance for each part of a window. A launch makes as many parts as its partial results fit.
_PART_BYTES, _CELLS_PER_PART, _MOST_PARTS = 16, 256, 512

# From this size of a window, most of a tile in shared memory is halo.
_LARGE_WINDOW_BYTES = 4096


def _inner(plan: Plan, shape: Shape) -> int:
    """The channels after the spatial axes. Scratch cannot follow a symbolic size, so that is 0."""
    inner = shape[-1] if plan.inner_rank else 1
    return inner if isinstance(inner, int) else 0


def partials_bytes(plan: Plan, shape: Shape) -> int:
    """Room for several blocks to share each window of an input of `shape`."""
    inputs, outputs = math.prod(a.n for a in plan.axes), math.prod(a.m for a in plan.axes)
    parts = min(min(inputs // outputs, plan.taps) // _CELLS_PER_PART, _MOST_PARTS)
    return parts * outputs * _inner(plan, shape) * _PART_BYTES if parts >= 4 else 0


def weighted_bytes(plan: Plan, x: Any) -> int:
    """The same, or room for the float32 array that is summed along all but the last axis."""
    *leading, last = plan.axes
    inner = _inner(plan, x.shape)
    large = plan.taps * min(inner, 8) * x.dtype.itemsize >= _LARGE_WINDOW_BYTES
    overlapping = math.prod(a.taps * a.m / a.n for a in plan.axes) >= 2
    split = leading and large and overlapping and all(a.m <= a.n for a in leading)
    between = 4 * math.prod(a.m for a in leading) * last.n * inner if split else 0
    return max(between, partials_bytes(plan, x.shape))
