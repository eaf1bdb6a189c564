"""An axis of a resize that is described by its filter, because its table would be too large."""

from __future__ import annotations

import dataclasses
import math
from fractions import Fraction

from jaxops.plans.filters import Filter, weighed_taps
from jaxops.plans.grid import Grid

LARGEST_TABLE = 2**23
"""An axis that would store more weights than this computes them as it runs."""

LARGEST_LONE_TABLE = 2**21
"""The same for a single signal, which uses each weight once and so gains nothing from a table."""


@dataclasses.dataclass(frozen=True)
class Formula:
    """Output `o` of `m` weighs input `i` of `n` by `filter((i - origin - o * stride) / stretch)`.

    Its weights are then divided by their sum. `margins` is how often the first and the last input
    are repeated beforehand, and `n` and `origin` count those copies.
    """

    n: int
    m: int
    origin: Fraction
    stride: Fraction
    stretch: Fraction
    filter: Filter
    margins: tuple[int, int] = (0, 0)

    @classmethod
    def if_long(
        cls, grid: Grid, filter: Filter, antialias: bool, edges: str, lone: bool
    ) -> Formula | None:
        """The weights of `filters.exact`, unless their table is small enough."""
        taps = weighed_taps(grid, filter, antialias, edges)
        stride, stretch = grid.stride if grid.m > 1 else Fraction(1), grid.stretch(antialias)
        largest = LARGEST_LONE_TABLE if lone else LARGEST_TABLE
        if grid.entries(taps) * taps <= largest or not stride:
            return None
        low = high = 0
        if edges == "clamp":
            reach, last = Fraction(filter.radius) * stretch, grid.origin + (grid.m - 1) * stride
            low = max(0, math.floor(reach - grid.origin))
            high = max(0, math.floor(last + reach) - (grid.n - 1))
        return cls(
            low + grid.n + high, grid.m, low + grid.origin, stride, stretch, filter, (low, high)
        )

    @property
    def T(self) -> Formula:
        """The same weights for each input, before they are divided. Every filter is even."""
        origin, stride = -self.origin / self.stride, 1 / self.stride
        return Formula(self.m, self.n, origin, stride, self.stretch * stride, self.filter)
