"""Calls with enough work for several threads of a CPU. They are too large for the table."""

from tests.cases import convolution, pooling, regions, resize, resized_crop, sampling, unpooling

IMAGES, PLANES, NCHW = (2, 70, 90, 24), (1, 3, 300, 350), {"layout": "NCHW"}

THREADED = [
    pooling.maximum(IMAGES, 3, 1, 1),
    pooling.maximum(PLANES, 19, 4, 2, **NCHW),
    pooling.maximum(PLANES, 3, 2, ties="all", **NCHW),
    pooling.maximum((3, 7, 150, 131), 3, 2, 1, **NCHW),
    pooling.adaptive("avg", IMAGES, 1),
    pooling.adaptive("avg", (1, 1, 700, 700), 1, **NCHW),
    resize.resize(IMAGES, (45, 131), "cubic"),
    resize.resize(PLANES, (411, 97), **NCHW),
    resize.resize(IMAGES, (101, 97), "nearest"),
    unpooling.unpool(IMAGES, (100, 100), local=True),
    convolution.conv(IMAGES, 20, extras=convolution.BOTH),
    convolution.conv(IMAGES, 24, groups=24, **NCHW),
    convolution.conv(IMAGES, 80, mask=None, precision="default"),
    convolution.conv(IMAGES, 24, 3, 2, groups=24, mask=None),
    regions.crop(IMAGES, regions.starts(2, 2), (66, 99)),
    regions.crop(PLANES, regions.starts(1, 2), (330, 400), fill="reflect", **NCHW),
    resized_crop.resized_crop((8, 70, 90, 3), (45, 131), "cubic", boxes="anywhere"),
    regions.pyramid(IMAGES, 2, 50, 7),
    regions.align(IMAGES, 50, 7),
    sampling.sample(IMAGES, (9000, 2)),
    sampling.warp(PLANES, (2, 3), (300, 250), **NCHW),
    regions.align(PLANES, 50, 7, **NCHW),
]
