"""The error bounds of sums of bytes, on images that are large enough for their own kernels."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxops
from tests.support.checks import assert_close, assert_equal

pytestmark = pytest.mark.kernels

FILTERS = [("jax", "linear"), ("jax", "lanczos3"), ("opencv", "cubic"), ("opencv", "lanczos4")]
SIZES = st.tuples(st.integers(8, 150), st.integers(8, 150))


@settings(max_examples=12)
@given(st.sampled_from(FILTERS), SIZES, st.sampled_from([1, 3]))
def test_flat_images_stay_flat_and_harsh_ones_within_a_level(how, size, channels):
    options = {"size": size, "method": how[1], "convention": how[0], "implementation": "native"}
    shape = (70, 90, channels)
    harsh = np.random.default_rng(size).integers(0, 2, shape) * 255
    x = np.stack([np.full(shape, 255), np.full(shape, 127), harsh]).astype(np.uint8)
    y = np.asarray(jaxops.resize(x, dtype=np.uint8, **options))
    assert_equal(y[:2], np.broadcast_to(x[:2, :1, :1], y[:2].shape))
    exact = np.asarray(jaxops.resize(x, dtype=np.float32, **options))
    assert_close(y, np.floor(exact + 0.5).clip(0, 255).astype(np.uint8), levels=1)
    assert abs(np.mean(y[2] - exact[2].clip(0, 255))) < 0.1


@pytest.mark.parametrize("dtype", [np.uint8, np.int8])
def test_halves_round_away_from_zero(dtype):
    limits = np.iinfo(dtype)
    x = np.random.default_rng(0).integers(limits.min, limits.max, (2, 40, 70, 3), dtype, True)
    options = {"size": (80, 140), "convention": "torch", "implementation": "native"}
    exact = np.asarray(jaxops.resize(x, dtype=np.float32, **options))  # in sixteenths
    assert (np.abs(exact) % 1 == 0.5).any()
    assert_equal(
        jaxops.resize(x, **options), np.trunc(exact + np.copysign(0.5, exact)).astype(dtype)
    )
