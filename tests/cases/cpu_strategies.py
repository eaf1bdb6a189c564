"""Shapes that reach the CPU's strategies, and the corners of them, that other cases miss.

They are sized for vectors of 64 bytes too.
"""

from tests.cases.pooling import NCHW, adaptive, average, maximum
from tests.cases.record import hostile, special, tied
from tests.cases.resize import OPENCV, PILLOW, TORCH, resize

CASES = [
    # Lines that are joined into one run, at strides of 1 and 2, with NaNs at the joints.
    average((2, 3, 9, 120), 3, 1, 1, values=special, count_include_pad=False, **NCHW),
    maximum((2, 3, 9, 120), 3, 1, 1, values=hostile, **NCHW),
    maximum((3, 7, 10, 12), 3, 2, 1, "bfloat16", hostile, **NCHW),
    # Doubled rows, joined and not, from even outputs and from odd ones.
    resize((2, 3, 5, 150), (10, 300), values=special, **TORCH, **NCHW),
    resize((1, 2, 4, 500), (8, 1000), "cubic", "bfloat16", **TORCH, **NCHW),
    maximum((1, 3, 9, 301), 3, 2, values=hostile, **NCHW),
    maximum((1, 3, 8, 300), 3, 2, 1, ties="all", values=tied, **NCHW),
    average((2, 5, 6, 12), 2, 2, dtype="float16", **NCHW),
    # Two outputs at a time, with an odd one left, and with weights of zero.
    resize((1, 63, 130, 4), (21, 130), "lanczos3", values=special),
    resize((1, 50, 180, 3), (11, 90), "cubic", "bfloat16"),
    # Transposed floats and winners, with a short last group of lines.
    resize((3, 5, 40, 300), (23, 110), **NCHW),
    maximum((2, 3, 47, 200), 3, 3, values=hostile, **NCHW),
    # One pass, over rows that are cut into pieces, and over wide pixels in order.
    maximum((2, 30, 150), (4,), 4, values=hostile),
    maximum((1, 2200, 32), (2,), 2, values=hostile),
    # Winners that are routed in one pass, to cells in one or two windows along each axis, or none.
    maximum((1, 9, 10, 40), 3, 2, 0, "bfloat16", hostile),
    # Planes in lockstep: shares that run out of planes, rows shorter than a vector, cells that no
    # window reads, ties between columns, and several channels.
    maximum((3, 7, 12, 70), 3, 2, 1, values=hostile, **NCHW),
    maximum((2, 13, 10, 61), 2, 3, 1, values=hostile, return_indices=True, **NCHW),
    maximum((41, 4, 6, 21, 3), (2, 2, 3), 2, 1, "float16", hostile),
    maximum((2, 20, 9, 75), 3, 2, 1, "uint8", dilation=2, **NCHW),
    average((6, 9, 7, 11), 3, 1, 1, values=special, count_include_pad=False, **NCHW),
    resize((22, 14, 30, 2), (9, 23), "linear", "bfloat16", special, **TORCH),
    # The backward pass of a global average.
    adaptive("avg", (2, 9, 7, 7), 1, "bfloat16", **NCHW),
    adaptive("avg", (2, 30, 21, 5), 1, "float16"),
    # Bytes in 16-bit sums: shuffled, with rows skipped, transposed, and along one axis.
    resize((2, 21, 47, 3), (50, 101), "cubic", "uint8", **OPENCV),
    resize((1, 2, 150, 200), (40, 170), source="uint8", **OPENCV, **NCHW),
    resize((1, 180, 600, 3), (70, 90), source="uint8", antialias=True, **TORCH),
    resize((1, 20, 30, 4), (47, 30), source="uint8", **TORCH),
    average((2, 40, 140, 2), 2, 2, dtype="uint8", values=tied),
    # Bytes in 32-bit sums: many taps, three passes, signs, and means that often lie on a half.
    resize((1, 400, 500, 1), (35, 40), "lanczos3", "uint8", dtype="uint8"),
    resize((1, 6, 7, 40, 2), (9, 11, 50), "cubic", "uint8", **OPENCV),
    resize((1, 3, 30, 90), (41, 70), "cubic", "int8", **OPENCV, **NCHW),
    average((2, 20, 70, 3), 3, 1, 1, dtype="int8", count_include_pad=False),
    average((1, 8, 9, 70), (3, 4), 2, 1, dtype="uint8", values=tied, count_include_pad=False),
    # Exact sums along rows that are shuffled, with weights of 22 bits and of 16.
    resize((2, 19, 150, 3), (11, 47), "lanczos3", "uint8", **PILLOW),
    resize((1, 2, 13, 70), (29, 171), "cubic", "uint8", antialias=True, **TORCH, **NCHW),
    # Pillow's rows of less than a vector, in many planes and in one.
    resize((20, 4, 29, 29), (14, 14), "lanczos3", "uint8", **PILLOW, **NCHW),
    resize((1, 50, 5, 1), (21, 5), "cubic", "uint8", **PILLOW),
]
