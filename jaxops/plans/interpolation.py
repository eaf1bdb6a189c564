"""How `grid_sample` and `warp` look up their points."""

import dataclasses
import enum

from jaxops.fill import Fill
from jaxops.layout import Layout
from jaxops.plans.plan import Shape

LONGEST_AXIS = 2**29
"""`ffi/points.h` has the same number."""

POINTS_PER_PART = 128
"""The gradient in a matrix comes in parts, one for each run of points: see `ffi/interpolate.h`."""


class Units(enum.IntEnum):
    """What a coordinate counts. `ffi/interpolate.cc` has the same values."""

    PIXELS = 0
    EDGES = 1  # -1 and 1 are the image's outer edges
    CENTRES = 2  # they are the centres of its corner pixels


@dataclasses.dataclass(frozen=True)
class Lookup:
    """Everything static about a call.

    Attributes:
        cells: the image's spatial sizes.
        points: the sizes of the axes that replace those.
        matrix: whether the guide is a matrix, and not a grid.
        taps: along an axis, which is 1 for nearest, 2 for linear and 4 for cubic.
        folds_point: whether the fill's mode moves the point itself into the image, as PyTorch's do.
        orders: of the derivative of the weights along x, y and z.
    """

    layout: Layout
    cells: Shape
    points: Shape
    matrix: bool
    taps: int
    units: Units
    fill: Fill
    folds_point: bool
    orders: tuple[int, ...]

    @property
    def rank(self) -> int:
        return self.layout.rank

    @property
    def plane_rank(self) -> int:
        """The number of channel axes before the spatial ones."""
        return self.layout.image_rank - self.rank - self.layout.inner_rank

    @property
    def unfilled(self) -> "Lookup":
        """The part that is linear in the image."""
        return dataclasses.replace(self, fill=self.fill.zeroed)

    def slope(self, axis: int) -> "Lookup | None":
        """The derivative in one coordinate, or None if that is zero."""
        orders = tuple(order + (k == axis) for k, order in enumerate(self.orders))
        return dataclasses.replace(self, orders=orders) if orders[axis] < self.taps else None
