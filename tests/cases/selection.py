"""Nearest resize, for each way in which the selection kernels move pixels."""

from tests.cases.resize import NCHW, TORCH, resize


def nearest(shape, size, dtype, **options):
    return resize(shape, size, "nearest", dtype, **options)


CASES = [
    # Each size of pixel, into rows of whole 16-byte vectors and into others.
    *(
        nearest((2, 5, 37, channels), size, dtype)
        for channels, dtype in (
            (1, "uint8"),
            (1, "int16"),
            (3, "uint8"),
            (1, "int32"),
            (1, "int64"),
            (3, "int32"),
            (5, "int32"),
            (28, "int32"),
        )
        for size in ((11, 80), (7, 19))
    ),
    nearest((2, 3, 40, 300), (5, 7), "uint8", **NCHW),
    # Many tiny planes.
    nearest((2, 30, 7, 7), (14, 14), "int32", **NCHW),
    nearest((2, 30, 9, 8), (3, 3), "uint8", **NCHW),
    nearest((2, 30, 1, 1), (2, 1), "int16", **NCHW),
    nearest((50, 2, 3, 4, 3), (3, 2, 5), "uint8"),
    # Long rows: periodic, in no simple ratio, and of pixels too wide for one segment.
    nearest((1, 3, 20000), (30000,), "uint8", layout="NCW"),
    nearest((1, 1, 66000), (44000,), "int32", layout="NCW"),
    nearest((12, 5003, 1), (9001,), "int16", **TORCH),
    nearest((1, 2, 9, 1100), (3, 25), "int32"),
]
