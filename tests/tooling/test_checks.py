"""The comparator refuses the mistakes that a kernel is likely to make."""

import jax.numpy as jnp
import numpy as np
import pytest

from tests.support.checks import assert_close, assert_equal

VALUES = np.random.default_rng(0).standard_normal(1000, np.float32)
MASK, INDICES = VALUES > 0, np.arange(1000, dtype=np.int32)


def narrow(values):
    return values.astype(jnp.bfloat16)


def truncated(values):
    return narrow((values.view(np.uint32) & np.uint32(0xFFFF0000)).view(np.float32))


def changed(array, value):
    return np.concatenate([np.array([value], array.dtype), array[1:]])


MISTAKES = {
    "an inverted mask": (~MASK, MASK),
    "an inverted mask of integers": (np.uint8(~MASK), np.uint8(MASK)),
    "indices that are off by one": (INDICES + 1, INDICES),
    "one index that is off by one": (changed(INDICES, 1), INDICES),
    "a last bit of int64": (np.array([2**60 + 1]), np.array([2**60])),
    "a truncated bfloat16": (truncated(VALUES), narrow(VALUES)),
    "a bfloat16 rounded twice": (narrow(np.float32(narrow(VALUES / 3)) * 3), narrow(VALUES)),
    "a small bfloat16 among large ones": (
        narrow(changed(VALUES, 0.011)),
        narrow(changed(VALUES, 0.01)),
    ),
    "a float16 two steps away": (np.float16([1 + 2**-9]), np.float16([1])),
    "float32 through float16": (np.float32(np.float16(VALUES)), VALUES),
    "float64 through float32": (np.float64(VALUES / 3), np.float64(VALUES) / 3),
    "a conjugate": (np.complex64([1 - 1j]), np.complex64([1 + 1j])),
    "a NaN": (changed(VALUES, np.nan), VALUES),
    "a lost NaN": (VALUES, changed(VALUES, np.nan)),
    "the other infinity": (changed(VALUES, np.inf), changed(VALUES, -np.inf)),
    "an error beside an infinity": (changed(VALUES + 1, np.inf), changed(VALUES, np.inf)),
    "another dtype": (np.float64(VALUES), VALUES),
    "another shape": (VALUES[None], VALUES),
    "another structure": ([VALUES], (VALUES,)),
}


@pytest.mark.parametrize("compare", [assert_close, assert_equal])
@pytest.mark.parametrize(("actual", "expected"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_refused(compare, actual, expected):
    compare(expected, expected)
    with pytest.raises(AssertionError):
        compare(actual, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, jnp.bfloat16])
def test_another_order_of_a_sum_is_close_but_not_equal(dtype):
    terms = np.random.default_rng(0).standard_normal((64, 50_000), np.float32)
    forwards, backwards = (sum(t).astype(dtype) for t in (terms, terms[::-1]))
    assert_close(forwards, backwards)
    with pytest.raises(AssertionError):
        assert_equal(forwards, backwards)


def test_a_level_is_one_level_and_only_for_integers():
    assert_close(np.uint8([0, 255]), np.uint8([1, 254]), levels=1)
    for actual, expected in [
        (np.uint8([0]), np.uint8([255])),
        (INDICES + 2, INDICES),
        (~MASK, MASK),
    ]:
        with pytest.raises(AssertionError):
            assert_close(actual, expected, levels=1)
