"""Decides whether two implementations compute the same thing."""

import math

import numpy as np

# The peers' float32 coordinates, TF32 products and bfloat16 sums are all looser than rounding.
_RELATIVE_ERROR = {4: 2e-3, 2: 3e-2}
# Two fixed-point results that are each within a level of the true one.
_LEVELS = 2


class WrongResult(Exception):
    """jaxops disagrees with what it must equal."""


def require_same(
    ours: list[np.ndarray], theirs: list[np.ndarray], tolerance: float | None = None
) -> None:
    if problem := difference(ours, theirs, tolerance):
        raise WrongResult(problem)


def difference(
    ours: list[np.ndarray], theirs: list[np.ndarray], tolerance: float | None = None
) -> str | None:
    """Says how two lists of results differ, if they do by more than their arithmetic explains."""
    if [a.shape for a in ours] != [b.shape for b in theirs]:
        return f"gives shapes {[b.shape for b in theirs]}"
    for a, b in zip(ours, theirs, strict=True):
        if (a.dtype.kind in "iu") != (b.dtype.kind in "iu"):
            return f"gives {b.dtype}"
        error = np.subtract(a, b, dtype=np.float32, casting="unsafe")
        if a.dtype.kind in "iu":
            # Indices and masks are exact.
            allowed = _LEVELS if a.itemsize == 1 and a.max() > 1 else 0
            if (levels := np.abs(error).max()) > allowed:
                return f"differs by {levels:.0f} levels"
        else:
            relative = _norm(error) / _norm(a.astype(np.float32, copy=False))
            if not relative <= (tolerance or _RELATIVE_ERROR[a.itemsize]):
                return f"differs by {relative:.2g} of the norm"
    return None


def _norm(x: np.ndarray) -> float:
    # BLAS would leave its own threads spinning through the timings that follow.
    flat = x.ravel("K")
    return math.sqrt(np.einsum("i,i", flat, flat))
