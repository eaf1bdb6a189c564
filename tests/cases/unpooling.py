"""Unpooling."""

import math

import numpy as np

from tests.cases.record import Case, Input, Refusal, normal, special


def unpool(shape, size, dtype="float32", index_dtype="int32", local=False, values=normal, **more):
    cells = math.prod(size)
    channels_last = not more.get("layout", "C").endswith("W")

    def anywhere(rng, shape, dtype):
        return rng.integers(-2, cells + 2, shape)

    def nearby(rng, shape, dtype):
        """Like pooling's indices, with duplicates, and some out of range at both ends."""
        plane = shape[-len(size) - channels_last :][: len(size)]
        centres = np.linspace(0, cells, math.prod(plane)).astype(int)
        return centres.reshape(plane + (1,) * channels_last) + rng.integers(-9, 10, shape)

    y = Input(shape, dtype, values)
    indices = Input(shape, index_dtype, nearby if local else anywhere)
    return Case(
        "max_unpool", y=y, indices=indices, output_size=size, exact=True, linear=True, **more
    )


CASES = [
    unpool((2, 4, 5, 19), (8, 9), values=special),
    unpool((2, 37, 4, 4), (8, 8), layout="NCHW"),
    unpool((2, 2, 3, 5, 4), (5, 7), "bfloat16", layout="NCHW4"),
    unpool((2, 9, 3), (4,), "float16", "int8"),
    unpool((2, 2, 3, 2, 3), (3, 4, 5), "uint8", "uint32", layout="NCDHW"),
    unpool((2, 7), (9,), "bool", layout="NW"),
    unpool((2, 7), (9,), "int4", layout="NW"),
    unpool((2, 7), (9,), "int64", "int64", layout="NW"),
    # Planes of several bands on a CPU, and too large for shared memory on a GPU.
    unpool((2, 12, 13, 64), (55, 56), local=True),
    unpool((1, 2, 9000), (140001,), local=True, layout="NCW"),
    unpool((2, 20, 20, 3), (150, 151)),
    unpool((2, 9, 9, 5), (75, 75), "int8"),
    unpool((0, 2, 2, 3), (4, 4)),
    unpool((2, 3, 3, 2), (4, 4), "float64", smooth=True),
]

Y = Input((1, 2, 2, 3))

REFUSALS = [
    *(
        Refusal(
            Case("max_unpool", y=Y, indices=Input(Y.shape, "int32"), output_size=2, layout=layout),
            "output_size must have one entry per spatial axis of the result.* needs a 1-D layout",
        )
        for layout in (None, "NCHW")
    ),
    Refusal(unpool(Y.shape, (4, 0)), "output_size must be between 1 and .*, got 0"),
    Refusal(unpool(Y.shape, (2**16, 2**16)), "output_size must have at most .* cells a plane"),
    Refusal(unpool(Y.shape, (4, 4), "complex64"), "y must have a real dtype"),
    Refusal(unpool(Y.shape, (4, 4), index_dtype="float32"), "indices must have an integer dtype"),
    Refusal(
        Case("max_unpool", y=Y, indices=Input((1, 2, 2, 1), "int32"), output_size=(4, 4)),
        r"indices must have the shape of y, \(1, 2, 2, 3\), got \(1, 2, 2, 1\)",
    ),
]
