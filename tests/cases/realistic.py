"""Sizes that real data has and the other cases lack: long sums, long axes and many small images."""

from tests.cases import convolution
from tests.cases.pooling import NCHW, adaptive, average, maximum
from tests.cases.record import normal
from tests.cases.resize import OPENCV, PILLOW, TORCH, resize

NCW = {"layout": "NCW"}


def bright(rng, shape, dtype):
    """Terms of one sign, whose rounding errors do not cancel."""
    return rng.uniform(1000, 1001, shape)


CASES = [
    # Long sums.
    average((1, 150_000, 2), (150_000,), 1, values=bright),
    average((1, 2, 300, 500), (300, 500), 1, values=bright, **NCHW),
    average((1, 600, 290), (600,), 1, values=bright),
    average((1, 300, 400, 1), (300, 400), 1, dtype="uint16"),
    resize((1, 1, 100_003), 3, "area", values=bright, **NCW),
    resize((1, 2, 1), 100_000, **NCW),
    maximum((1, 900, 3), (400,), 1, values=normal),
    convolution.conv((1, 100, 120, 4), 4, groups=4, mask=convolution.full),
    # Long axes: in a simple ratio, in none, and with few wide windows.
    resize((1, 1, 88_200), 32_000, "cubic", **NCW),
    resize((1, 50_021, 2), (18_149,), "cubic"),
    resize((1, 1, 120_000), 100, **NCW),
    adaptive("max", (1, 1, 120_000), 100, **NCW),
    adaptive("avg", (1, 100_003, 1), (777,)),
    # Batches of small images.
    resize((48, 32, 32, 3), (24, 24), source="uint8", **TORCH),
    resize((40, 3, 16, 16), (28, 28), "cubic", "uint8", **TORCH, **NCHW),
    resize((64, 28, 28, 1), (32, 32), "cubic", "uint8", **PILLOW),
    resize((70, 12, 40, 1), (5, 17), "area", "uint16", **OPENCV),
    resize((100, 8, 8, 3), (12, 12), **TORCH),
    maximum((128, 1, 28, 28), 2, 2, **NCHW),
    average((100, 8, 8, 6), 3, 2, 1, "bfloat16"),
]
