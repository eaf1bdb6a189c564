"""Finds the axes of a plan that XLA can follow with no table of windows."""

import numpy as np

from jaxops.plans.axis import Axis
from jaxops.plans.plan import Plan
from jaxops.plans.pooling import Sliding

Windows = dict[int, Sliding]
"""A sliding window for some axes of an array, by their negative positions."""


def sliding_axes(plan: Plan) -> Windows:
    """The axes along which one window slides, with one weight for all of an output's taps.

    Their padding is exact, so it is negative where the windows leave cells out.
    """
    return {position: s for position, axis in plan.placed() if (s := _sliding(axis))}


def repeating_axes(plan: Plan) -> Windows:
    """The axes that copy each input several times. The windows are those of the transpose."""
    return {
        position: Sliding(axis.m, axis.period, axis.period)
        for position, axis in plan.placed()
        if axis.m == axis.n * axis.period > axis.n and _copies(axis, start=0)
    }


def overlap(windows: Windows) -> bool:
    """Whether a cell can lie in two windows."""
    return any(s.m > 1 and s.stride < s.extent for s in windows.values())


def _sliding(axis: Axis) -> Sliding | None:
    if axis.regular and axis.weight_step == 0:
        window, low = axis.regular, -axis.origin
    elif axis.period == 1 and _copies(axis, start=axis.first[0]):
        window, low = 1, -int(axis.first[0])
    else:
        return None
    stride, dilation = axis.advance if axis.m > 1 else 1, axis.step if window > 1 else 1
    length = (axis.m - 1) * stride + (window - 1) * dilation + 1
    if length > 4 * max(axis.n, axis.m):  # mostly padding, which a table leaves out
        return None
    return Sliding(axis.n, window, stride, dilation, low, length - low - axis.n)


def _copies(axis: Axis, start: int) -> bool:
    """Whether each output is one input, and these move evenly from `start`."""
    if axis.taps > 1 or not axis.count.all() or (axis.weights[axis.offset] != 1).any():
        return False
    even = start + np.arange(len(axis.first)) * axis.advance // axis.period
    return np.array_equal(axis.first, even)
