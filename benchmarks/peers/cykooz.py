"""cykooz-resizer, the binding of Rust's fast_image_resize."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from cykooz_resizer import FilterType, ImageData, PixelType, ResizeAlg, ResizeOptions, Resizer
from cykooz_resizer.rust_lib import ResizerThreadPool

from benchmarks.harness.case import Case
from benchmarks.harness.machine import CORES
from benchmarks.peers import Contender, images

_POOL = ResizerThreadPool(CORES)
_FILTERS = {
    "linear": FilterType.bilinear,
    "cubic": FilterType.catmull_rom,
    "lanczos3": FilterType.lanczos3,
}
_PIXELS = {
    ("uint8", 1): PixelType.U8,
    ("uint8", 3): PixelType.U8x3,
    ("uint8", 4): PixelType.U8x4,
    ("float32", 1): PixelType.F32,
    ("float32", 3): PixelType.F32x3,
    ("float32", 4): PixelType.F32x4,
}


def prepare(case: Case, arrays: Sequence[np.ndarray], cotangent: Any) -> Contender | None:
    if cotangent is not None or not images.is_antialiased_resize(case):
        return None
    batch = images.split(case, arrays[0])
    pixel = _PIXELS.get((case.dtype, batch.shape[-1]))
    if pixel is None or case.method not in _FILTERS:
        return None
    shared = images.fill_the_cores(len(batch))
    algorithm = ResizeAlg.convolution(_FILTERS[case.method])
    options = ResizeOptions(algorithm, use_alpha=False, thread_pool=None if shared else _POOL)
    height, width = case.options["size"]

    def resize(source: ImageData) -> ImageData:
        target = ImageData(width, height, pixel)
        Resizer().resize(source, target, options)
        return target

    def to_numpy(targets: list[ImageData]) -> list[np.ndarray]:
        pixels = np.frombuffer(b"".join(target.get_buffer() for target in targets), case.dtype)
        return [pixels.reshape(images.resized_shape(case))]

    sources = [ImageData(x.shape[1], x.shape[0], pixel, x.tobytes()) for x in batch]
    return Contender(
        images.on_every_core if shared else images.in_turn, (resize, sources), to_numpy
    )
