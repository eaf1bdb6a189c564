"""What the libraries that take one image at a time have in common."""

from collections.abc import Callable, Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

from benchmarks.harness.case import Case
from benchmarks.harness.machine import CORES

_POOL = ThreadPoolExecutor(CORES)


def split(case: Case, x: np.ndarray) -> np.ndarray:
    """A view as `(images, H, W, channels)`. Each channels-first plane is an image."""
    return x if case.channels_last else x.reshape(-1, *x.shape[2:], 1)


def resized_shape(case: Case) -> tuple[int, ...]:
    return case.shape_with(case.options["size"])


def is_antialiased_resize(case: Case) -> bool:
    """Whether Pillow's filters, which always widen when they shrink, could give the result."""
    if case.op != "resize" or case.rank != 2 or case.options.get("align_corners"):
        return False
    return case.antialias or bool(np.all(np.greater_equal(case.options["size"], case.spatial)))


def on_every_core(function: Callable[[Any], Any], images: Sequence[Any]) -> list[Any]:
    """Gives each core a run of the images."""
    step = -(-len(images) // CORES)
    runs = [map(function, images[start : start + step]) for start in range(0, len(images), step)]
    others: Iterable[list[Any]] = _POOL.map(list, runs[1:])
    return [*runs[0], *(result for other in others for result in other)]


def fill_the_cores(count: int) -> bool:
    """Whether sharing out this many images beats a library's own threads within each."""
    return count % CORES == 0 or count > 4 * CORES


def in_turn(function: Callable[[Any], Any], images: Sequence[Any]) -> list[Any]:
    return list(map(function, images))
