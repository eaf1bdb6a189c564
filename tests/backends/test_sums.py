"""A sum of any length errs by under 5e-6 of its terms, and an integer result ignores its batch."""

import functools

import jax
import numpy as np
import pytest

import jaxops
from tests.support.checks import assert_close, assert_equal

pytestmark = pytest.mark.kernels

NATIVE = {"implementation": "native"}


def assert_accurate(actual, exact):
    """For sums whose terms have one sign."""
    exact = np.broadcast_to(exact, actual.shape).astype(np.float64)
    assert_close(np.asarray(actual, np.float64), exact, scale=0, tolerance=5e-6)


def levels(count):
    """Equal terms make every addition round the same way, and how badly depends on their value."""
    return np.linspace(0.1, 1000.7, count, dtype=np.float32)


@pytest.mark.parametrize(
    ("shape", "layout"),
    [
        ((1, 700_000, 2), "NWC"),
        ((1, 3, 700, 1000), "NCHW"),
        ((1, 2000, 70, 4), "NHWC"),
        ((1, 250, 250, 20), "NHWC"),
        ((1, 3000, 300), "NWC"),
        ((1, 60, 60, 60, 5), "NDHWC"),
    ],
)
def test_a_global_mean(shape, layout):
    pooled = [n if axis in "NC" else 1 for n, axis in zip(shape, layout, strict=True)]
    means = levels(shape[layout.index("C")]).reshape(pooled)
    x = np.broadcast_to(means, shape)
    assert_accurate(jaxops.adaptive_avg_pool(x, 1, layout=layout, **NATIVE), means)


@pytest.mark.parametrize("method", ["nearest", "linear"])
def test_the_gradient_of_one_pixel_that_became_a_million(method):
    resize = functools.partial(jaxops.resize, size=(10**6,), method=method, **NATIVE)
    x = levels(2)[None]
    (gradient,) = jax.vjp(resize, x)[1](np.broadcast_to(x, (10**6, 2)))
    assert_accurate(gradient, np.float64(x) * 10**6)


@pytest.mark.parametrize("ties", ["first", "all"])
def test_the_gradient_of_a_peak_that_wins_every_window(ties):
    pool = functools.partial(jaxops.max_pool, window_shape=(900,), strides=1, ties=ties, **NATIVE)
    x = np.zeros((1799, 4), np.float32)
    x[899] = 1
    (gradient,) = jax.vjp(pool, x)[1](np.broadcast_to(levels(4), (900, 4)))
    assert_accurate(gradient, np.float64(x) * levels(4) * 900)


@pytest.mark.parametrize(
    ("side", "channels", "groups"), [(256, 4, 1), (256, 4, 4), (96, 8, 1), (96, 128, 128)]
)
def test_the_gradients_of_a_kernel_and_a_bias(side, channels, groups):
    x, bias = np.full((2, side, side, channels), 0.1, np.float32), levels(channels)
    kernel = np.ones((1, 1, channels // groups, channels), np.float32)
    mask, options = np.ones((side, side), bool), {"groups": groups, "precision": "highest"}

    def conv(kernel, bias):
        return jaxops.mask_conv(x, kernel, mask, bias=bias, **options, **NATIVE)

    of_kernel, of_bias = jax.vjp(conv, kernel, bias)[1](np.broadcast_to(bias, x.shape))
    total = np.float64(bias) * 2 * mask.size
    assert_accurate(of_kernel, total * np.float64(x.flat[0]))
    assert_accurate(of_bias, total)


@pytest.mark.parametrize(
    ("shape", "size", "source", "options"),
    [
        ((32, 32, 3), (24, 24), "uint8", {}),
        ((12, 90, 1), (5, 40), "uint8", {"antialias": True}),
        ((20, 70, 3), (31, 24), "uint8", {"method": "cubic", "convention": "opencv"}),
        ((9, 100, 1), (6, 31), "int8", {"antialias": True}),
        ((400, 1), (90,), "uint8", {"antialias": True}),
        ((8, 200, 1), (5, 45), "uint16", {"antialias": True}),
        ((300, 1), (70,), "int16", {"method": "lanczos3", "antialias": True}),
        ((300, 1), (70,), "float32", {"method": "lanczos3", "antialias": True, "dtype": "uint16"}),
        ((8, 200, 1), (5, 45), "uint16", {"method": "cubic", "convention": "pillow"}),
    ],
)
def test_integers_are_the_same_alone_and_in_a_batch(shape, size, source, options):
    options = {"convention": "torch", **options, **NATIVE}
    x = np.random.default_rng(0).integers(0, 2**16, (64, *shape)).astype(source)
    alone = np.stack([jaxops.resize(image, size, **options) for image in x])
    assert_equal(jaxops.resize(x, size, **options), alone)
