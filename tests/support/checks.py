"""The one comparator of results."""

import jax
import jax.numpy as jnp
import numpy as np

# What the order of a sum may change, relative to the size of its terms.
_SUM_ERROR = {32: 1e-5, 64: 1e-12}

# Two float32 sums round to different narrow floats only if a midpoint lies between them, which is
# rare. A wrong rounding, or a second one, moves a quarter of the elements or more.
_ROUNDED_APART = 1 / 8


def assert_equal(actual, expected):
    """Same structure, shapes, dtypes and values. NaN equals NaN."""
    assert_close(actual, expected, tolerance=0)


def assert_close(actual, expected, *, levels=0, scale=None, tolerance=None):
    """Same structure, shapes and dtypes, and the same values but for the order of their sums.

    Integers and bools are equal. Floats of under 32 bits were rounded once from such sums, so a few
    may be neighbours. Values that are not finite are equal, and NaN equals NaN.

    Args:
        levels: how far integers may differ. Bools never may.
        scale: the size of the terms of the sums, by default the largest finite value expected.
        tolerance: the whole error of a float, relative to the larger of itself and `scale`.
    """
    assert jax.tree.structure(actual) == jax.tree.structure(expected)
    for a, e in zip(jax.tree.leaves(actual), jax.tree.leaves(expected), strict=True):
        a, e = np.asarray(a), np.asarray(e)
        assert (a.shape, a.dtype) == (e.shape, e.dtype)
        if jnp.issubdtype(e.dtype, jnp.inexact):
            _compare_floats(a, e, scale, tolerance)
        elif levels and e.dtype != np.bool_:
            _refuse(np.abs(a.astype(np.int64) - e.astype(np.int64)) > levels, a, e)
        else:
            _refuse(a != e, a, e)


def largest(array):
    """The largest finite magnitude, or 0."""
    sizes = np.abs(_wide(np.asarray(array)))
    return sizes.max(initial=0, where=np.isfinite(sizes))


def rounding_error(dtype):
    """The `tolerance` for a sum of terms that were each rounded to `dtype`."""
    limits = jnp.finfo(dtype)
    return _SUM_ERROR.get(limits.bits, float(limits.eps))


def _wide(array):
    return array.astype(np.complex128 if np.iscomplexobj(array) else np.float64)


def _compare_floats(actual, expected, scale, tolerance):
    limits, a, e = jnp.finfo(expected.dtype), _wide(actual), _wide(expected)
    differs = (a != e) & ~(np.isnan(a) & np.isnan(e))
    if not differs.any():
        return
    _refuse(differs & ~(np.isfinite(a) & np.isfinite(e)), a, e)
    error = np.abs(np.subtract(a, e, out=np.zeros_like(e), where=differs))
    size = np.where(differs, np.abs(e), 0)
    relative = _SUM_ERROR[max(32, limits.bits)] if tolerance is None else tolerance
    limit = relative * np.maximum(size, largest(e) if scale is None else scale)
    if tolerance is None and limits.bits < 32:
        binade = 2 ** np.floor(np.log2(np.maximum(size, float(limits.smallest_normal))))
        _refuse(error > limit + binade * float(limits.eps), a, e)
        _refuse(error > limit, a, e, allowed=max(2, _ROUNDED_APART * e.size))
    else:
        _refuse(error > limit, a, e)


def _refuse(wrong, actual, expected, allowed=0):
    count = np.count_nonzero(wrong)
    if count > allowed:
        first = tuple(map(int, np.unravel_index(np.argmax(wrong), wrong.shape)))
        raise AssertionError(
            f"{count} of {wrong.size} differ, first at {first}: "
            f"{actual[first]} for {expected[first]}"
        )
