"""Pillow's resize of uint8 images, which are shared out over the cores."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from PIL import Image

from benchmarks.harness.case import Case
from benchmarks.peers import Contender, images

_FILTERS = {
    "linear": Image.Resampling.BILINEAR,
    "cubic": Image.Resampling.BICUBIC,
    "lanczos3": Image.Resampling.LANCZOS,
}


def prepare(case: Case, arrays: Sequence[np.ndarray], cotangent: Any) -> Contender | None:
    if (
        not images.is_antialiased_resize(case)
        or case.dtype != "uint8"
        or case.method not in _FILTERS
    ):
        return None
    batch = images.split(case, arrays[0])
    if batch.shape[-1] not in (1, 3):
        return None
    sources = [Image.fromarray(x if x.shape[-1] == 3 else x[..., 0]) for x in batch]
    size, resample = case.options["size"][::-1], _FILTERS[case.method]
    return Contender(
        images.on_every_core,
        (lambda image: image.resize(size, resample), sources),
        lambda results: [np.stack(results).reshape(images.resized_shape(case))],
    )
