"""A small call of each operator and each path through an engine, for the generic tests."""

from tests.cases import convolution, pooling, regions, resize, resized_crop, sampling, unpooling
from tests.cases.record import normal, tied

IMAGES, PLANES, NCHW = (4, 4, 6, 2), (4, 2, 4, 6), {"layout": "NCHW"}

# One for each set of primitives and derivative rules.
ENGINES = [
    pooling.maximum(IMAGES, 3, 2, 1, values=normal),
    pooling.maximum(PLANES, 2, (2, 1), values=tied, ties="all", **NCHW),
    resize.resize(IMAGES, (6, 4), "cubic"),
    resize.resize(PLANES, (6, 4), "nearest", **NCHW),
    unpooling.unpool((4, 2, 4, 2), (4, 6)),
    convolution.conv(IMAGES, 4, (2, 3), (2, 1), extras=convolution.BOTH),
    regions.crop(IMAGES, regions.starts(4, 2, values=tied), (2, 6), fill=1.5),
    regions.align(IMAGES, 2, 2),
    resized_crop.resized_crop(IMAGES, (2, 4), boxes="overhanging"),
    sampling.sample(IMAGES, (2, 4, 2), fill=1.5),
]

CASES = [
    *ENGINES,
    pooling.average(IMAGES, 2, 2),
    pooling.adaptive("max", IMAGES, (2, 4), return_indices=True),
    pooling.adaptive("avg", PLANES, 2, "uint8", **NCHW),
    pooling.propagate((4, 4, 6), 3, 2, 1, values=pooling.half_set),
    resize.resize(IMAGES, (6, 4), source="uint8", convention="pillow"),
    convolution.conv(IMAGES, 2, 2, groups=2, shared=True, **NCHW),
    regions.crop(PLANES, (1, 2), 2, **NCHW),
    regions.crop(IMAGES, regions.starts(4, 2), (2, 6), fill="reflect"),
    regions.pyramid(IMAGES, 2, 2, 2, flat=False),
    sampling.warp(PLANES, (4, 3, 3), (2, 6), fill="reflect", **NCHW),
]
