"""A resize whose sizes are traced has no plan, but a rule from which one is made as it runs."""

import dataclasses
import enum

from jaxops.plans.filters import Filter


class Weighing(enum.IntEnum):
    """How an output weighs its inputs. `ffi/regions/resampling.h` describes these three enums."""

    TRIANGLE = 0
    KEYS = 1
    LANCZOS = 2
    BOX = 3
    OVERLAP = 4
    SLIVERS = 5
    TOUCHED = 6
    FLOOR = 7
    CEILING = 8
    SINGLE_PRODUCT = 9
    SINGLE_QUOTIENT = 10
    DOUBLE_PRODUCT = 11
    RUNNING_SUM = 12


class Origin(enum.IntEnum):
    EDGE = 0
    INPUT = 1
    INPUT_IF_ALONE = 2


class FixedPoint(enum.IntEnum):
    NO = 0
    LONG = 1
    SHORT = 2


@dataclasses.dataclass(frozen=True)
class Rule:
    """One method under one convention, with no library's name left in it.

    Attributes:
        parameter: a cubic's coefficient, or what a pick adds before it rounds.
        filter: for the weighings that are filters.
        stretches, clamps: whether windows widen where an axis shrinks, and whether taps past the
            edge count for the edge.
        ceiling: if not 0, each axis is a pass of its own, whose results are clipped to this.
        reorders: whether those passes take the rows first where that saves work.
    """

    weighing: Weighing
    parameter: float = 0
    origin: Origin = Origin.EDGE
    filter: Filter | None = None
    stretches: bool = False
    clamps: bool = False
    fixed: FixedPoint = FixedPoint.NO
    ceiling: int = 0
    reorders: bool = False

    @property
    def picks(self) -> bool:
        return self.weighing >= Weighing.FLOOR

    @property
    def radius(self) -> float:
        return float(self.filter.radius) if self.filter else 0.5

    def most_weights(self, n: int, m: int) -> int:
        """A bound on the weights that `m` outputs give `n` cells, in rows of equal length."""
        taps = 1 if self.picks else int(2 * self.radius) + 2
        return min(m * n, taps * (m + 2 * n * self.stretches))

    def __repr__(self) -> str:
        return self.weighing.name.lower()
