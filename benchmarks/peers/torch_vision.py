"""torchvision's RoIAlign, and its resize of integer images."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torchvision
from torch import Tensor
from torchvision.transforms import v2

from benchmarks.harness.case import Case
from benchmarks.peers import Contender, pytorch

_FILTERS = {"linear": v2.InterpolationMode.BILINEAR, "cubic": v2.InterpolationMode.BICUBIC}


def prepare(case: Case, arrays: Sequence[np.ndarray], cotangent: Any) -> Contender | None:
    def roi_align(x: Tensor, boxes: Tensor) -> Tensor:
        pooled = torchvision.ops.roi_align(x, list(boxes.to(x.dtype)), **case.options)
        return pooled.unflatten(0, boxes.shape[:2])

    def resize(x: Tensor) -> Tensor:
        size = list(case.options["size"])
        return v2.functional.resize(x, size, _FILTERS[case.method], antialias=case.antialias)

    if case.op == "roi_align":
        return pytorch.contender(case, roi_align, arrays, cotangent)
    if case.op == "resize" and case.dtype == "uint8" and case.rank == 2 and case.method in _FILTERS:
        return pytorch.contender(case, resize, arrays, cotangent)
    return None
