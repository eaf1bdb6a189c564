"""Fast convolution, pooling, resize, region and sampling operators for JAX."""

from jaxops.accelerate.transformation import accelerate
from jaxops.backends import export_checks
from jaxops.conventions import Convention
from jaxops.ops.convolution import mask_conv
from jaxops.ops.cropping import resized_crop, roi_copy
from jaxops.ops.masks import mask_propagate
from jaxops.ops.pooling import adaptive_avg_pool, adaptive_max_pool, avg_pool, max_pool
from jaxops.ops.regions import roi_align
from jaxops.ops.resizing import resize
from jaxops.ops.sampling import grid_sample, warp
from jaxops.ops.unpooling import max_unpool

__version__ = "0.3.0"

__all__ = [
    "Convention",
    "accelerate",
    "adaptive_avg_pool",
    "adaptive_max_pool",
    "avg_pool",
    "export_checks",
    "grid_sample",
    "mask_conv",
    "mask_propagate",
    "max_pool",
    "max_unpool",
    "resize",
    "resized_crop",
    "roi_align",
    "roi_copy",
    "warp",
]


def __dir__() -> list[str]:
    """Leaves out the internal modules."""
    return [*__all__, *(name for name in globals() if name.startswith("__"))]
