"""Cases whose every bit depends on a PTX instruction and not on the order of any sum.

`python -m tests.emulator.probes FILE` saves what the host twins of those instructions give.
"""

import sys

import numpy as np

from tests import emulator

if __name__ == "__main__":
    emulator.install()

from tests.cases.convolution import conv
from tests.cases.pooling import NCHW, average, maximum
from tests.cases.record import hostile, tied
from tests.cases.resize import TORCH, resize


def every_pattern(rng, shape, dtype):
    """Each 16-bit float beside the next, so that their mean needs rounding."""
    return np.arange(np.prod(shape)).astype(np.uint16).view(dtype).reshape(shape)


def lone_nans(rng, shape, dtype):
    return np.where(rng.random(shape) < 0.05, np.nan, 0)


HALVES = ("float16", "bfloat16")

PROBES = [
    # cvt, in both directions, and cp.async
    *(average((1, 1, 2**16), (2,), 1, 0, d, every_pattern, layout="NCW") for d in HALVES),
    # max.NaN
    maximum((2, 3, 21, 70), 3, 1, values=hostile, **NCHW),
    *(maximum((2, 3, 21, 72), 3, 1, 0, d, values=hostile, **NCHW) for d in HALVES),
    *(maximum((1, 64, 128, 8), 2, 1, 0, d, values=every_pattern) for d in HALVES),
    # the predicated fma: on zero weights, and on bytes read as denormals
    resize((1, 2, 15, 45), (5, 135), "cubic", values=lone_nans, **TORCH, **NCHW),
    resize((1, 20, 30, 3), (40, 60), "linear", "uint8", dtype="float32", **TORCH),
    # mma, ldmatrix and cp.async's zeros, on small integers
    *(conv((2, 12, 13, 64), 64, dtype=d, values=(tied, tied)) for d in (*HALVES, "float32")),
]


def results():
    return [np.asarray(case(*case.arrays())).astype(np.float32) for case in PROBES]


if __name__ == "__main__":
    np.savez(sys.argv[1], *results())
