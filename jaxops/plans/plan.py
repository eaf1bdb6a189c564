"""A whole operator's plan."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Iterable, Iterator

from jaxops.plans.axis import Axis

Shape = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class Plan:
    """Maps an array `(batch..., spatial..., inner)` to one with other spatial sizes.

    `inner_rank` is 1 where channels follow the spatial axes, else 0. Channels that come before
    them count as batch.
    """

    axes: tuple[Axis, ...]
    inner_rank: int

    @property
    def T(self) -> Plan:
        return Plan(tuple(axis.T for axis in self.axes), self.inner_rank)

    @property
    def core_rank(self) -> int:
        """The number of trailing axes that are not batch."""
        return len(self.axes) + self.inner_rank

    @property
    def taps(self) -> int:
        """The most cells in a window."""
        return math.prod(axis.taps for axis in self.axes)

    def placed(self) -> list[tuple[int, Axis]]:
        """Each axis with its position in the array, counted from the end."""
        return list(enumerate(self.axes, -self.core_rank))

    def passes(self, order: Iterable[int]) -> Iterator[Plan]:
        """A plan for each axis in `order` that changes, to be applied one after another."""
        kept = [Axis.identity(axis.n) for axis in self.axes]
        for i in order:
            if not (axis := self.axes[i]).is_identity:
                yield Plan((*kept[:i], axis, *kept[i + 1 :]), self.inner_rank)
                kept[i] = Axis.identity(axis.m)

    def source_shape(self, shape: Shape) -> Shape:
        """The `result_shape` of the transpose, which this does not compute."""
        return self._with_sizes(shape, [axis.n for axis in self.axes])

    def result_shape(self, shape: Shape) -> Shape:
        return self._with_sizes(shape, [axis.m for axis in self.axes])

    def _with_sizes(self, shape: Shape, sizes: list[int]) -> Shape:
        return (*shape[: -self.core_rank], *sizes, *shape[len(shape) - self.inner_rank :])
