"""How RoIAlign samples its boxes."""

from __future__ import annotations

import dataclasses

from jaxops.layout import Layout
from jaxops.plans.plan import Shape


@dataclasses.dataclass(frozen=True)
class Sampling:
    """Everything static about a call. `cells` and `scales` have an entry for each map.

    A `ratio` of 0 adapts to each box.
    """

    layout: Layout
    cells: tuple[Shape, ...]
    bins: Shape
    aligned: bool
    scales: tuple[float, ...]
    ratio: int

    def level(self, index: int) -> Sampling:
        """The same for one of the maps."""
        return dataclasses.replace(self, cells=(self.cells[index],), scales=(self.scales[index],))
