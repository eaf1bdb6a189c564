"""OpenCV, one image at a time, forward only."""

from collections.abc import Callable, Sequence
from typing import Any

import cv2
import numpy as np

from benchmarks.harness.case import Case
from benchmarks.harness.machine import CORES
from benchmarks.peers import Contender, images

_MAX_CHANNELS = 128
_FILTERS = {
    "nearest": cv2.INTER_NEAREST,
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
    "lanczos4": cv2.INTER_LANCZOS4,
}


def prepare(case: Case, arrays: Sequence[np.ndarray], cotangent: Any) -> Contender | None:
    if cotangent is not None or case.rank != 2 or case.dtype not in ("float32", "uint8"):
        return None
    apply = _operator(case)
    if apply is None or images.split(case, arrays[0]).shape[-1] > _MAX_CHANNELS:
        return None
    shape = images.resized_shape(case) if case.op == "resize" else arrays[0].shape
    count = len(images.split(case, arrays[0]))
    shared = images.fill_the_cores(count)
    each = images.on_every_core if shared else images.in_turn
    cv2.setNumThreads(1 if shared else CORES)

    def run(x: np.ndarray) -> np.ndarray:
        y = np.empty(shape, x.dtype)
        sources, targets = images.split(case, x), images.split(case, y)
        each(lambda i: apply(sources[i], targets[i]), range(count))
        return y

    return Contender(run, (arrays[0],), lambda y: [y])


def _operator(case: Case) -> Callable[[np.ndarray, np.ndarray], Any] | None:
    if case.op == "resize":
        if case.antialias or case.options.get("align_corners") or case.method not in _FILTERS:
            return None
        size, flag = case.options["size"][::-1], _FILTERS[case.method]
        return lambda x, y: cv2.resize(x, size, y, interpolation=flag)
    if case.op not in ("max_pool", "mask_propagate", "avg_pool"):
        return None
    window, stride, padding, dilation = case.sliding
    if (stride, 2 * padding + 1, dilation) != (1, window, 1):
        return None
    if case.op == "avg_pool":
        return lambda x, y: cv2.blur(x, (window, window), y, borderType=cv2.BORDER_CONSTANT)
    square = np.ones((window, window), np.uint8)
    return lambda x, y: cv2.dilate(x, square, y)
