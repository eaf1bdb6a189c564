"""Calls on which random tests found a fault."""

from tests.cases.pooling import maximum
from tests.cases.resize import NCHW, resize

CASES = [
    # The width does not change, so every shuffle of a line is a whole vector inside it.
    resize((3, 33, 3, 32), (5, 32), "nearest", "bool", dtype="float32", **NCHW),
    # An axis that is not pooled still counts in a flat index.
    maximum((2, 4, 13, 3), (1, 3), (1, 2), return_indices=True),
    maximum((2, 3, 7, 21), (3, 1), (2, 1), return_indices=True, **NCHW),
]
