"""roi_copy and max_unpool against recordings and NumPy."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxops
from tests.support.checks import assert_close, assert_equal
from tests.support.recordings import recordings

pytestmark = pytest.mark.kernels
each_implementation = pytest.mark.parametrize("implementation", [None, "native", "reference"])


@each_implementation
@recordings("roi_copy")
def test_recording(params, arrays, implementation):
    start, end = np.transpose([params["rows"], params["cols"]])
    options = {"layout": params["layout"], "implementation": implementation}
    assert_equal(jaxops.roi_copy(arrays["x"], tuple(start), end - start, **options), arrays["y"])


@each_implementation
def test_a_box_is_never_shifted_or_wrapped(implementation):
    @jax.jit
    def crop(start):
        return jaxops.roi_copy(jnp.arange(5), start, 3, layout="W", implementation=implementation)

    assert_equal(crop(3), np.int32([3, 4, 0]))
    assert_equal(crop(-2), np.int32([0, 0, 0]))
    assert_equal(crop(-1), np.int32([0, 0, 1]))
    assert_equal(crop(np.uint32(2**32 - 1)), np.int32([0, 0, 0]))


@pytest.mark.parametrize(("dtype", "channels"), [("uint8", 3), ("int16", 1), ("float32", 4)])
def test_every_start_matches_a_padded_slice(dtype, channels):
    starts = np.mgrid[-4:6, -20:24].reshape(2, -1).T
    x = np.random.default_rng(0).integers(0, 100, (len(starts), 5, 23, channels)).astype(dtype)
    padded = np.pad(x, [(0, 0), (30, 30), (30, 30), (0, 0)], constant_values=114)
    expected = [p[i : i + 3, j : j + 19] for p, (i, j) in zip(padded, starts + 30, strict=True)]
    assert_equal(jaxops.roi_copy(x, starts, (3, 19), fill=114), np.stack(expected))


@each_implementation
def test_a_complex_crop_and_its_gradient_are_those_of_a_padded_slice(implementation):
    x, g = np.complex64([1 + 2j, 3 - 4j, 5j]), np.complex64([1j, 2 - 1j, 3])
    options = {"fill": 7j, "layout": "W", "implementation": implementation}
    y, pullback = jax.vjp(lambda x: jaxops.roi_copy(x, -1, 3, **options), x)
    expected, stock = jax.vjp(lambda x: jnp.pad(x, (1, 0), constant_values=7j)[:3], x)
    assert_equal((y, pullback(g)), (expected, stock(g)))


MODES = ["edge", "reflect", "symmetric", "wrap"]


@functools.partial(jax.jit, static_argnums=(0, 1))
def folded(mode, implementation, x, start, cotangent):
    options = {"fill": mode, "implementation": implementation}
    y, pullback = jax.vjp(lambda x: jaxops.roi_copy(x, start, (7, 12), **options), x)
    return y, *pullback(cotangent)


@pytest.mark.parametrize("implementation", ["native", "reference"])
@pytest.mark.parametrize("mode", MODES)
@settings(max_examples=30)
@given(st.integers(-20, 20), st.integers(-20, 20))
@example(-2, -3)
def test_a_mode_and_its_gradient_are_those_of_numpys_pad(mode, implementation, top, left):
    cells = np.arange(3 * 5 * 2).reshape(3, 5, 2)
    copied = np.pad(cells, [(20, 30), (20, 30), (0, 0)], mode)[top + 20 :, left + 20 :][:7, :12]
    g = np.random.default_rng(0).standard_normal(copied.shape, np.float32)
    y, gradient = folded(mode, implementation, np.float32(cells), np.int32([top, left]), g)
    assert_equal(y, np.float32(copied))
    sums = np.bincount(copied.ravel(), g.ravel(), cells.size)
    assert_close(gradient, np.float32(sums).reshape(cells.shape))


@each_implementation
@pytest.mark.parametrize(("mode", "period"), [("wrap", 5), ("reflect", 8), ("symmetric", 10)])
def test_a_mode_keeps_its_phase_at_any_distance(mode, period, implementation):
    starts = [2**31 - 2, -(2**31), 2**62 + 1, -(2**45)]
    padded = np.pad(np.arange(5), (0, 20), mode)
    with jax.enable_x64():
        x, options = np.tile(np.arange(5), (4, 1)), {"fill": mode, "implementation": implementation}
        y = jaxops.roi_copy(x, np.int64(starts)[:, None], 6, layout="NW", **options)
    assert_equal(y, np.stack([padded[start % period :][:6] for start in starts]))


@each_implementation
def test_each_channel_has_its_own_fill(implementation):
    x, expected = np.uint8([[[1, 2, 3]]]), np.uint8([[[7, 8, 9], [1, 2, 3]]])
    options = {"fill": np.array([7, 8, 9]), "implementation": implementation}
    assert_equal(jaxops.roi_copy(x, (0, -1), (1, 2), **options), expected)
    planes = jaxops.roi_copy(x.transpose(2, 0, 1), (0, -1), (1, 2), layout="CHW", **options)
    assert_equal(planes, expected.transpose(2, 0, 1))


def test_another_librarys_keyword_gets_ours():
    with pytest.raises(TypeError, match=r"^roi_copy: unexpected keyword 'padding_mode'; use fill"):
        jaxops.roi_copy(np.ones((1, 2, 2, 1)), 0, 1, padding_mode="zeros")


def test_every_form_of_start_gives_one_result():
    x = np.arange(2 * 5 * 6, dtype=np.float32).reshape(2, 5, 6, 1)
    crop = jax.jit(lambda start: jaxops.roi_copy(x, start, 2))
    for start in (
        [1, 3],
        (np.int64(1), 3),
        np.uint8([1, 3]),
        [[1, 3], [1, 3]],
        (np.int8([1, 1]), 3),
    ):
        assert_equal(jaxops.roi_copy(x, start, 2), x[:, 1:3, 3:5])
    assert_equal(crop((1, 3)), x[:, 1:3, 3:5])
    with pytest.raises(TypeError, match="roi_copy: start must have an integer dtype"):
        crop((1.0, 3))
    with pytest.raises(ValueError, match=r"roi_copy: start must .* one shape"):
        crop((np.int32([1, 1]), np.int32([1, 1, 1])))
    with pytest.raises(ValueError, match=r"roi_copy: start must .* one shape"):
        jaxops.roi_copy(x, [[1, 3], [1]], 2)


@each_implementation
def test_only_the_last_writer_counts(implementation):
    def unpool(y):
        indices = np.int32([2, -1, 2, 4, 0])
        return jaxops.max_unpool(y, indices, 4, layout="W", implementation=implementation)

    planes, pullback = jax.vjp(unpool, np.float32([np.nan, 2, 3, 4, 5]))
    assert_equal(planes, np.float32([5, 0, 3, 0]))
    assert_equal(*pullback(np.float32([6, np.nan, 7, np.nan])), np.float32([0, 0, 7, 0, 6]))
