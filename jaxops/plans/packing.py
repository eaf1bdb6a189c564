"""Turns a plan into the attribute and the table that `ffi/runtime/plan.cc` decodes."""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from jaxops.plans.axis import Axis, Floats, Ints
from jaxops.plans.plan import Plan

_UNUSED = Axis.identity(1)


def pack(
    plan: Plan, weights: Callable[[Floats], NDArray[Any]] | None = None
) -> tuple[Ints, NDArray[np.int32]]:
    """Returns the header, which the host reads, and the table, which is in device memory.

    `weights` converts an axis's weights to the floats that the kernel takes. None leaves them out.
    """
    header = [len(plan.axes), plan.inner_rank]
    parts = []
    words = 0
    for axis in (_UNUSED,) * (3 - len(plan.axes)) + plan.axes:
        windows = np.stack([axis.first, axis.count, axis.offset], axis=1).astype(np.int32).ravel()
        values = (weights(axis.weights) if weights else np.empty(0)).view(np.int32)
        header += [axis.n, axis.m, axis.step, axis.taps, axis.period, axis.advance]
        header += [*_reach(axis), axis.regular, axis.origin, axis.loop_start, axis.repeats]
        header += [axis.weight_step, len(axis.weights)]
        for part in (windows, values):
            header.append(words)
            parts.append(np.pad(part, (0, -len(part) % 4)))  # every part starts on 16 bytes
            words += len(parts[-1])
    return np.array(header, np.int64), np.concatenate(parts)


def _reach(axis: Axis) -> tuple[int, int]:
    """How far the windows stray from their even slope: `low` and `high` of `ffi/runtime/plan.h`."""
    outputs = np.flatnonzero(axis.count)
    if len(outputs) == 0:
        return 0, 0
    centre = outputs * axis.advance // axis.period
    return int((axis.first[outputs] - centre).min()), int((axis.last[outputs] - centre).max()) + 1
