"""Shapes that reach the CUDA strategies, and the corners of them, that other cases miss.

They are sized for the emulated device, which has two multiprocessors.
"""

from tests.cases.pooling import NCHW, adaptive, average, maximum
from tests.cases.record import hostile, normal, special, tied
from tests.cases.resize import PILLOW, TORCH, resize
from tests.cases.sampling import crowded, sample, wild

CASES = [
    # Linear sampling with vectors of channels, and with planes that threads share unevenly.
    sample((2, 6, 7, 24), (300, 2), source="bfloat16", grid=crowded),
    sample((1, 3, 4, 5, 12), (70, 3), grid=wild, values=special, fill="border"),
    sample((2, 23, 5, 6), (45, 2), fill=tuple(range(23)), **NCHW),
    # Strips of channels, the first with several rows for a thread.
    maximum((1, 70, 62, 64), 3, 2, 1, values=hostile),
    average((2, 9, 10, 16), 2, 2, dtype="bfloat16", values=special),
    average((1, 7, 16, 8), (2, 6), (2, 5), count_include_pad=False),
    maximum((1, 8, 11, 24), (2, 5), 3, 2, "float16", hostile, return_indices=True, dilation=(2, 1)),
    # Sliding rows: long strips, windows that step back after an exact centre, skipped rows,
    # and windows with no cell.
    resize((1, 40, 30, 64), (80, 60), source="bfloat16", values=special, **TORCH),
    resize((1, 21, 30, 32), (63, 90), "cubic", values=special, **TORCH),
    resize((1, 90, 20, 32), (27, 200), "linear", "float16", **TORCH),
    average((1, 9, 10, 8), (3, 2), 1, (4, 3), dilation=(1, 2), values=special),
    # Windows that several blocks share.
    adaptive("avg", (1, 40, 44, 16), 1, "bfloat16"),
    adaptive("max", (1, 40, 44, 8), 1, return_indices=True),
    maximum((1, 2, 70, 150), (70, 75), 75, values=hostile, **NCHW),
    maximum((1, 1, 40, 60), (40, 60), 1, ties="all", **NCHW),
    # Tiles of the widest and of 16-bit integers, on rows that start anywhere.
    *(maximum((2, 3, 21, 37), 5, 1, 1, d, normal, **NCHW) for d in ("int64", "uint16")),
    maximum((1, 9, 10, 12), 3, 1, 1, "uint64", normal),
    # Tiles that hold a part of each pixel.
    maximum((1, 14, 15, 80), 3, 1, 1, "bfloat16", hostile),
    maximum((1, 12, 12, 64), 5, 1, 2, "float16", return_indices=True),  # winners wider than values
    resize((1, 9, 10, 168), (18, 20), "lanczos", "float16", **TORCH),
    # Rows that start on 4, 2 and 1 elements, in arrays that do not end on 16 bytes.
    *(maximum((1, 3, 23, width + 2), 3, 1, dtype="bfloat16", **NCHW) for width in (132, 130, 129)),
    resize((1, 41, 203, 3), (13, 67), "cubic", "uint8", dtype="float32"),
    resize((1, 1, 9, 2999), (5, 1500), "cubic", **NCHW),  # tiles side by side
    resize((1, 9, 10, 11, 4), (4, 21, 5), "cubic", "bfloat16"),  # three passes
    # Two launches, with float32 between them.
    resize((1, 200, 300, 8), (8, 12), "lanczos3", "uint8", dtype="uint8"),
    resize((1, 200, 300, 4), (8, 12), "lanczos3", "bfloat16", values=special),
    # Integer means that often lie on a half, with the largest divisor that tiles take.
    average((1, 3, 20, 70), 2, 1, dtype="int8", values=normal, **NCHW),
    average((1, 40, 50, 3), (16, 22), 1, 3, dtype="uint8", values=tied),
    # No tile fits.
    maximum((1, 3, 7001), (3,), 1, 1, "float64"),
    resize((1, 2, 1100, 1), (2, 2), "linear", "uint8", **PILLOW),
    # Colours that are not the window's size.
    maximum((1, 2, 25, 31), 3, 1, 2, dilation=(3, 2), **NCHW),
]
