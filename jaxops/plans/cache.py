"""Keeps the most recent large tables, up to a number of bytes.

JAX holds on to a plan for as long as it caches the function that was traced with it. So a plan
refers to its large tables through this cache, and computes them again if they have been dropped.
"""

import collections
import threading
from collections.abc import Callable, Sequence

import numpy as np

MAX_BYTES = 64 << 20
"""The cache holds this much, or only the newest tables if they are larger."""

_kept: collections.OrderedDict[object, Sequence[np.ndarray]] = collections.OrderedDict()
_lock = threading.Lock()


def size(arrays: Sequence[np.ndarray]) -> int:
    return sum(array.nbytes for array in arrays)


class Cached[T: Sequence[np.ndarray]]:
    """A function that returns `arrays`, which `compute` gives again."""

    def __init__(self, arrays: T, compute: Callable[[], T]) -> None:
        self._compute = compute
        self._keep(arrays)

    def __call__(self) -> T:
        with _lock:
            if self in _kept:
                _kept.move_to_end(self)
                return _kept[self]  # type: ignore[return-value]
        return self._keep(self._compute())

    def _keep(self, arrays: T) -> T:
        with _lock:
            _kept[self] = arrays
            total = sum(map(size, _kept.values()))
            while total > MAX_BYTES and len(_kept) > 1:
                total -= size(_kept.popitem(last=False)[1])
        return arrays
