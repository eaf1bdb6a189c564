"""Interpolation: a filter is centred on each output, and weighs the inputs under it."""

import dataclasses
import math
from collections.abc import Callable
from fractions import Fraction
from typing import Any

import numpy as np

from jaxops.plans.axis import Axis, Floats, Ints, Windows
from jaxops.plans.grid import Grid

FIXED_BITS = 22
"""The fraction bits of fixed-point weights."""


@dataclasses.dataclass(frozen=True)
class Filter:
    """A weight for each signed distance, which is zero past `radius`.

    `shape` takes NumPy or `jax.numpy`, an array of distances from it, and `parameter`.
    """

    radius: float
    shape: Callable[[Any, Any, float], Any]
    parameter: float = 0

    def weight(self, x: Any) -> Any:
        return self.shape(x.__array_namespace__(), x, self.parameter)


def _keys(xp: Any, x: Any, a: float) -> Any:
    """The order of these operations is Pillow's, and gives exactly 0 at 1 and 2."""
    x = xp.minimum(xp.abs(x), 2)
    return xp.where(x < 1, ((a + 2) * x - (a + 3)) * x * x + 1, (((x - 5) * x + 8) * x - 4) * a)


def _lanczos(xp: Any, x: Any, radius: float) -> Any:
    lobes = (xp.abs(x) < radius) & (x != xp.rint(x))  # sin(pi * k) is not quite 0
    return xp.where(lobes, xp.sinc(x) * xp.sinc(x / radius), (x == 0).astype(x.dtype))


def _trapezoid(xp: Any, x: Any, width: float) -> Any:
    return xp.clip((width + 1) / 2 - xp.abs(x), 0, min(width, 1))


BOX = Filter(0.5, lambda xp, x, _: ((x > -0.5) & (x <= 0.5)).astype(x.dtype))
LINEAR = Filter(1, _trapezoid, 1)


def cubic(a: float) -> Filter:
    return Filter(2, _keys, a)


def lanczos(radius: int) -> Filter:
    return Filter(radius, _lanczos, radius)


def overlap(width: float) -> Filter:
    """The length that a pixel shares with a box of this width."""
    return Filter((width + 1) / 2, _trapezoid, width)


def weighed_taps(grid: Grid, filter: Filter, antialias: bool, edges: str) -> int:
    """The inputs that `exact` weighs for each output."""
    return _taps(2 * Fraction(filter.radius) * grid.stretch(antialias), grid, edges)


def exact(grid: Grid, filter: Filter, antialias: bool, edges: str) -> Axis:
    """Weights from exact distances: they repeat, and are exactly 0 wherever the filter is."""
    stretch = grid.stretch(antialias)
    reach = Fraction(filter.radius) * stretch
    taps = weighed_taps(grid, filter, antialias, edges)
    numerator, denominator = (grid.unit * stretch).as_integer_ratio()

    def windows(o: Ints) -> Windows:
        whole, rest = np.divmod(grid.centres(o), grid.unit)
        first = whole + (rest - math.ceil(reach * grid.unit)) // grid.unit + 1
        inputs = _inputs(first, taps, grid, edges)
        distance = (inputs - whole[:, None]) * float(grid.unit) - rest[:, None]
        weights = filter.weight(distance * float(denominator) / float(numerator))
        return _normalised(inputs, weights, grid.n, edges)

    return grid.periodic(windows, taps)


def as_pillow(grid: Grid, filter: Filter, antialias: bool, edges: str) -> Windows:
    """Every output's weights, with each rounding error of Pillow's float64 arithmetic.

    Those errors decide the ties of a box's edge, and of rounding to fixed point.
    """
    shift = grid.origin - (grid.stride - 1) / 2  # 0 for Pillow's own coordinates
    stretch = float(grid.stretch(antialias))
    reach = filter.radius * stretch
    taps = _taps(2 * reach + 1, grid, edges)
    centres = (grid.outputs(taps) + 0.5) * float(grid.stride) + float(shift)
    first, end = (np.floor(centres + side + 0.5).astype(np.int64) for side in (-reach, reach))
    inputs = _inputs(first, taps, grid, edges)
    weights = filter.weight((inputs - centres[:, None] + 0.5) * (1 / stretch))
    return _normalised(inputs, weights * (inputs < end[:, None]), grid.n, edges)


def short_bits(windows: Windows) -> int:
    """The most fraction bits that keep the largest weight in an int16, as PyTorch chooses them."""
    assert windows.weights is not None
    return min(FIXED_BITS, math.floor(math.log2((2**15 - 0.5) / windows.weights.max())))


def fixed(windows: Windows, bits: int = FIXED_BITS) -> Windows:
    """Rounds rows of weights to `bits` after the point, half away from zero."""
    assert windows.weights is not None
    scaled = windows.weights * 2**bits
    weights = np.trunc(scaled + np.copysign(0.5, scaled)) / 2**bits
    if (gain := np.abs(weights).sum(axis=1).max()) >= 2:
        raise ValueError(
            f"convention has fixed_point=True, which needs weights whose magnitudes sum to less "
            f"than 2, got {gain:.3g}; pass dtype=jnp.float32"
        )
    return windows._replace(weights=weights)


def _taps(span: float | Fraction, grid: Grid, edges: str) -> int:
    return min(math.ceil(span), grid.n) if edges == "drop" else math.ceil(span)


def _inputs(first: Ints, taps: int, grid: Grid, edges: str) -> Ints:
    """The inputs to weigh for each output. Those that are dropped at the start are left out."""
    return (np.clip(first, 0, grid.n - 1) if edges == "drop" else first)[:, None] + np.arange(taps)


def _normalised(inputs: Ints, weights: Floats, n: int, edges: str) -> Windows:
    """Drops the taps past the edge, or merges them into it, and makes each row sum to 1."""
    inside = np.clip(inputs, 0, n - 1)
    first = inside[:, 0]
    if edges == "drop":
        weights = weights * (inputs == inside)
    else:
        cell = inside - first[:, None] + np.arange(len(first))[:, None] * inputs.shape[1]
        merged = np.bincount(cell.ravel(), weights.ravel(), weights.size)
        weights = merged.reshape(weights.shape)[:, :n].astype(np.float64)
    total = np.cumsum(weights, axis=1)[:, -1:]  # in order, as Pillow adds
    return Windows(first, inside[:, -1] - first + 1, weights / np.where(total == 0, 1, total))
