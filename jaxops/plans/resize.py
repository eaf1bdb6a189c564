"""Turns a method and a convention into the axes of a resize."""

import dataclasses
import itertools
import math
from collections.abc import Sequence
from fractions import Fraction

import numpy as np

from jaxops.conventions import Convention
from jaxops.plans import area, filters, nearest, pooling
from jaxops.plans.axis import Axis, cached
from jaxops.plans.formula import Formula
from jaxops.plans.grid import Grid
from jaxops.plans.plan import Shape
from jaxops.plans.rule import FixedPoint, Origin, Rule, Weighing

Scales = Sequence[float | None] | None

NEAREST = ("nearest", "nearest-exact")
METHODS = (*NEAREST, "linear", "cubic", "area", "lanczos3", "lanczos4", "lanczos5")

# Up to this height plus width, PyTorch's 2-D nearest runs a kernel that can ignore the scale.
_TORCH_SMALL_IMAGE = 128

# A float32 with no larger a denominator, such as 3/8, is what was meant.
_LARGEST_EXACT_DENOMINATOR = 2**12
_LONGEST_FLOAT32_AXIS = 2**22  # on which float32 coordinates hold halves and quarters

_ORIGINS = {"asymmetric": Origin.INPUT, "pytorch_half_pixel": Origin.INPUT_IF_ALONE}
_FILTERS = {"linear": Weighing.TRIANGLE, "cubic": Weighing.KEYS, "area": Weighing.BOX}
_MEANS = {"overlap": Weighing.OVERLAP, "opencv": Weighing.SLIVERS, "adaptive": Weighing.TOUCHED}


@dataclasses.dataclass(frozen=True)
class Resampling:
    """One of `METHODS` with its options. `fixed_point` asks for the library's uint8 weights."""

    method: str
    convention: Convention
    antialias: bool = False
    align_corners: bool = False
    fixed_point: bool = False

    def size(self, n: int, scale: float) -> int:
        product = n * scale
        if self._is_single(scale):  # ONNX's product is a float32, where that holds every integer
            product = float(np.float32(product)) if product < 2**24 else n * self._meant(scale)
        return (round if self.convention.coordinates == "opencv" else math.floor)(product)

    def axes(self, old: Shape, new: Shape, scales: Scales = None) -> list[Axis]:
        grids = self._grids(old, new, scales)
        return [self._axis(grid, _any_grows(grids)) for grid in grids]

    def axes_or_formulas(
        self, old: Shape, new: Shape, scales: Scales, lone: bool
    ) -> list[Axis | Formula]:
        """`axes`, but with a formula for each filtered axis whose table would be large.

        `lone` says that the array is a single signal.
        """
        grids = self._grids(old, new, scales)
        return [self._formula(g, lone) or self._axis(g, _any_grows(grids)) for g in grids]

    def rule(self, ceiling: int) -> Rule:
        """What makes `axes` as a call runs, for sizes with no scale and no aligned corners."""
        c, origin = self.convention, _ORIGINS.get(self.convention.coordinates, Origin.EDGE)
        if self.method in NEAREST:
            return Rule(*nearest.weighing(c.nearest, self.method), origin)
        if self.method == "area" and c.area in _MEANS:
            return Rule(_MEANS[c.area], stretches=True)
        filter, stretches, edges = self._filter()
        fixed = FixedPoint.SHORT if c.coordinates == "torch" else FixedPoint.LONG
        if self.fixed_point:  # raises if the weights are too large, as they are when an axis grows
            self.axes((16,), (256,))
        return Rule(
            _FILTERS.get(self.method, Weighing.LANCZOS),
            filter.parameter,
            origin,
            filter,
            stretches,
            clamps=edges == "clamp",
            fixed=fixed if self.fixed_point else FixedPoint.NO,
            ceiling=ceiling,
            reorders=c.coordinates != "torch",
        )

    @property
    def follows_coordinates(self) -> bool:
        """Whether the outputs can lie anywhere. Other methods have their own half-pixel formula."""
        if self.method in NEAREST:
            return self.convention.nearest in nearest.ROUNDINGS
        return self.method != "area"

    @property
    def overshoots(self) -> bool:
        """Whether some weights are negative, so that a result may leave the inputs' range."""
        return self.method.startswith(("cubic", "lanczos"))

    def _is_single(self, scale: float) -> bool:
        """Whether `scale` was rounded to float32, and the library would not take it as exact."""
        exact = self.convention.coordinates in ("torch", "opencv")
        rounded = scale.as_integer_ratio()[1] > _LARGEST_EXACT_DENOMINATOR
        return not exact and rounded and float(np.float32(scale)) == scale

    def _meant(self, scale: float) -> float:
        """`scale`, or the simplest fraction that has it as its float32, such as 1/3 or 7/10."""
        if not self._is_single(scale):
            return scale
        nearby = (float(Fraction(scale).limit_denominator(2**bits)) for bits in itertools.count())
        return next(s for s in nearby if float(np.float32(s)) == scale)

    def _divides_as_onnx(self, grid: Grid) -> bool:
        """Whether nearest is to settle its ties by a float32 scale, as ONNX Runtime does."""
        if grid.scale is None or not self._is_single(grid.scale) or self.align_corners:
            return False
        plain = self.follows_coordinates and self.convention.coordinates != "half_pixel_symmetric"
        plain &= grid.m > 1 or self.convention.coordinates != "pytorch_half_pixel"
        return plain and max(grid.n, grid.m) < _LONGEST_FLOAT32_AXIS

    def _ignores_scale(self, n: int, m: int, old: Shape, new: Shape) -> bool:
        if self.convention.coordinates == "opencv":
            return old == new
        if self.convention.coordinates != "torch" or self.method == "nearest-exact":
            return False
        if self.method == "nearest":
            return m in (n, 2 * n) and len(new) == 2 and sum(new) <= _TORCH_SMALL_IMAGE
        return m == n and (self.method != "cubic" or self.antialias)

    def _grids(self, old: Shape, new: Shape, scales: Scales) -> list[Grid]:
        return [
            self._grid(n, m, None if self._ignores_scale(n, m, old, new) else scale)
            for n, m, scale in zip(old, new, scales or [None] * len(old), strict=True)
        ]

    def _grid(self, n: int, m: int, scale: float | None) -> Grid:
        grid = Grid.half_pixel(n, m, scale and self._meant(scale))
        grid = dataclasses.replace(grid, scale=scale)
        coordinates = self.convention.coordinates
        if self.align_corners:
            stride = Fraction(n - 1, m - 1) if m > 1 else Fraction(0)
            if coordinates == "torch" and self.antialias:  # only the stride changes
                return Grid(n, m, None, (stride - 1) / 2, stride, stride)
            return grid.moved(0, stride)
        if coordinates == "asymmetric" or (coordinates == "pytorch_half_pixel" and m == 1):
            return grid.moved(0)
        if coordinates == "half_pixel_symmetric":
            return grid.moved(grid.origin + (n - m * grid.stride) / 2)
        return grid

    def _formula(self, grid: Grid, lone: bool) -> Formula | None:
        if self.method in NEAREST or self.fixed_point or grid.is_identity:
            return None
        if self.method != "area":
            return Formula.if_long(grid, *self._filter(), lone)
        if self.convention.area != "overlap" or grid.n % grid.m == 0:
            return None
        return Formula.if_long(grid, filters.overlap(float(grid.stride)), False, "drop", lone)

    @cached
    def _axis(self, grid: Grid, growing: bool) -> Axis:
        c = self.convention
        if grid.is_identity:
            return Axis.identity(grid.n)
        if self.method == "nearest" and self._divides_as_onnx(grid):
            return nearest.in_float32(grid, c.nearest, 0 if c.coordinates == "asymmetric" else 0.5)
        if self.method in NEAREST:
            return nearest.nearest(grid, c.nearest, self.method)
        if self.fixed_point:
            windows = filters.as_pillow(grid, *self._filter())
            bits = filters.short_bits(windows) if c.coordinates == "torch" else filters.FIXED_BITS
            return grid.tabulated(filters.fixed(windows, bits))
        if self.method != "area":
            return filters.exact(grid, *self._filter())
        if c.area == "adaptive":
            return pooling.bins(grid.n, grid.m)
        if c.area == "opencv":
            return area.opencv_growing(grid) if growing else area.opencv_shrinking(grid)
        return area.box(grid) if c.area == "box" else area.overlap(grid)

    def _filter(self) -> tuple[filters.Filter, bool, str]:
        """The filter, whether it stretches over an output's width, and the rule for edges."""
        c = self.convention
        if self.method == "area":
            return filters.BOX, True, "drop"
        a, edges = c.cubic_coefficient, c.edges
        if self.antialias:
            a = a if c.antialiased_cubic_coefficient is None else c.antialiased_cubic_coefficient
            edges = c.antialiased_edges or edges
        if self.method.startswith("lanczos"):
            return filters.lanczos(int(self.method[-1])), self.antialias, edges
        return filters.cubic(a) if self.method == "cubic" else filters.LINEAR, self.antialias, edges


def _any_grows(grids: Sequence[Grid]) -> bool:
    return any(grid.stride < 1 for grid in grids)
