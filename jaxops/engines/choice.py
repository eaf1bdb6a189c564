"""Where `implementation=None` leaves a call to XLA, though there is a kernel for it.

A custom call ends XLA's fusions, so its input and its result go through memory. The reference is
XLA's own form of the same work, which fuses with its neighbours. For cheap work that saves more
than a kernel gains. `python -m benchmarks traffic` counts the bytes of both.
"""

import math
from typing import NamedTuple

from jaxops.plans.plan import Plan
from jaxops.reference.regular import Windows, overlap, repeating_axes, sliding_axes

ANY = math.inf

# For each kind of work and platform, the most cells in a window that XLA takes. The kernels take
# larger windows, and whatever is not listed. Windows are "overlapping", "separate" or "global", and
# the functions below name the rest.
LARGEST_FOR_XLA: dict[str, dict[str, float]] = {
    "overlapping maxima": {"cuda": 9},
    "separate maxima": {"cuda": ANY},
    "global maxima": {"cuda": ANY},
    "global winners": {"cuda": ANY},
    "overlapping sums": {"cuda": 9},
    "separate sums": {"cuda": ANY},
    "global sums": {"cuda": ANY},
    "overlapping spreads": {"cuda": 9},
    "separate spreads": {"cuda": ANY},
    "global spreads": {"cuda": ANY},
    "regular copies": {"cuda": ANY},
    "gathered copies": {"cuda": ANY},
    "plain convolutions": {"cuda": ANY},
}


class Work(NamedTuple):
    """A row of `LARGEST_FOR_XLA`, and the cells in a window."""

    kind: str
    cells: int


def xla_is_faster(platform: str, work: Work | None) -> bool:
    return work is not None and work.cells <= LARGEST_FOR_XLA.get(work.kind, {}).get(platform, 0)


def maxima(plan: Plan, winners: bool) -> Work | None:
    """Max pooling, or with `winners`, either pass of one that saves them and follows them."""
    sliding = sliding_axes(plan)
    if len(sliding) < len(plan.axes):
        return None
    return _windows("winners" if winners else "maxima", sliding)


def sums(plan: Plan, transposed: bool) -> Work | None:
    """An average sums windows, and its gradient spreads over them. Nearest does the opposite."""
    sliding, repeating = sliding_axes(plan), repeating_axes(plan)
    if len(sliding) + len(repeating) < len(plan.axes):
        return None
    return _windows("sums" if transposed == bool(repeating) else "spreads", sliding | repeating)


def copies(plan: Plan) -> Work:
    """Nearest resize, which is regular where every factor is whole."""
    regular = len(sliding_axes(plan) | repeating_axes(plan)) == len(plan.axes)
    return Work("regular copies" if regular else "gathered copies", 1)


def _windows(action: str, windows: Windows) -> Work:
    wide = [s for s in windows.values() if s.window > 1]
    if overlap(windows):
        arrangement = "overlapping"
    else:
        arrangement = "global" if wide and all(s.m == 1 for s in wide) else "separate"
    return Work(f"{arrangement} {action}", math.prod(s.window for s in wide))
