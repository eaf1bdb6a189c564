"""The reference is what a TPU runs, so it must cost about as much as stock JAX, and not drift."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

import jaxops
from tests.cases import pooling, resize
from tests.cases.record import hostile, special
from tests.support.checks import assert_close
from tests.support.compare import assert_matches_reference
from tests.support.memory import memory

REFERENCE = {"implementation": "reference"}
KERNEL, NUMBERS = np.ones((3, 3, 64, 64), np.float32), ("NHWC", "HWIO", "NHWC")

# Length, window, stride, padding and dilation: one for each way in which a long window is cut up.
LONG = [
    (700, 300, 1, 7, 1),
    (900, 270, 100, 30, 1),
    (900, 260, 290, ((3, 0),), 1),
    (1700, 280, 2, 5, 3),
    (900, 290, 800, 0, 2),
    (5000, 2100, 1, 0, 1),
]


@pytest.mark.parametrize(
    "case",
    [
        *(
            kind((2, n, 2), (window,), stride, padding, dilation=dilation, **options)
            for n, window, stride, padding, dilation in LONG
            for kind, options in (
                (pooling.average, {"count_include_pad": False}),
                (pooling.maximum, {"return_indices": True}),
            )
        ),
        pooling.maximum((2, 30, 31, 2), (11, 9), (4, 1), 3, values=hostile, return_indices=True),
        pooling.maximum((2, 9, 11, 2), 2, 3, 1, values=hostile, ceil_mode=True),
        resize.resize((2, 6, 12, 2), (18, 4), "nearest", values=special),
        resize.resize((2, 6, 12, 2), (12, 5), "area", convention="torch", values=special),
    ],
    ids=repr,
)
def test_regular_windows_match_the_kernels(case):
    assert_matches_reference(case)


def stock_pool(x, window, stride, maximum=False):
    sizes, steps = ((1, *[n] * (x.ndim - 2), 1) for n in (window, stride))
    if maximum:
        return lax.reduce_window(x, -np.inf, lax.max, sizes, steps, "VALID")
    return lax.reduce_window(x, 0.0, lax.add, sizes, steps, "VALID") / window ** (x.ndim - 2)


def pair(window, stride, shape, maximum=False):
    ours = functools.partial(
        jaxops.max_pool if maximum else jaxops.avg_pool,
        window_shape=(window,) * (len(shape) - 2),
        strides=stride,
    )
    stock = functools.partial(stock_pool, window=window, stride=stride, maximum=maximum)
    return pytest.param(ours, stock, shape, id=f"{ours.func.__name__} {window}/{stride}")


def resize_pair(size, method, shape):
    ours = functools.partial(jaxops.resize, size=(size, size), method=method)
    stock = functools.partial(jax.image.resize, shape=(shape[0], size, size, 3), method=method)
    return pytest.param(ours, stock, shape, id=f"{method} to {size}")


each_pair = pytest.mark.parametrize(
    ("ours", "stock", "shape"),
    [
        pair(1024, 1, (8, 160_000, 1)),
        pair(31, 1, (8, 1024, 1024, 3), maximum=True),
        pair(2, 2, (8, 112, 112, 64), maximum=True),
        pair(2, 2, (8, 112, 112, 64)),
        pair(3, 2, (8, 113, 113, 64)),
        pytest.param(
            functools.partial(jaxops.adaptive_avg_pool, output_size=1),
            functools.partial(jnp.mean, axis=(1, 2), keepdims=True),
            (8, 112, 112, 64),
            id="global mean",
        ),
        pytest.param(
            lambda x, **options: jaxops.mask_conv(x, KERNEL, x[..., 0] > 0, 1, "SAME", **options),
            lambda x: lax.conv_general_dilated(x, KERNEL, (1, 1), "SAME", None, None, NUMBERS),
            (8, 56, 56, 64),
            id="mask_conv",
        ),
        resize_pair(512, "nearest", (8, 256, 256, 3)),
        resize_pair(64, "lanczos3", (8, 512, 512, 3)),
    ],
)


def both_passes(function, x):
    y, pullback = jax.vjp(function, x)
    return y, pullback(jnp.cos(y))


@each_pair
@pytest.mark.parametrize("passes", [lambda f, x: f(x), both_passes], ids=["forward", "both"])
def test_memory_is_within_twice_stock_jax(ours, stock, shape, passes):
    x = jax.ShapeDtypeStruct(shape, np.float32)
    ours = functools.partial(ours, **REFERENCE)
    found, expected = (memory(functools.partial(passes, f), x) for f in (ours, stock))
    assert found <= 2 * expected


@pytest.mark.parametrize(
    ("ours", "stock", "shape"),
    [
        pair(300, 7, (2, 900, 2)),
        pair(3, 2, (2, 9, 12, 2), maximum=True),
        pair(2, 2, (2, 9, 12, 2), maximum=True),
        resize_pair(14, "nearest", (2, 7, 9, 3)),
        resize_pair(8, "cubic", (2, 5, 19, 3)),
    ],
)
def test_derivatives_are_those_of_stock_jax(ours, stock, shape):
    """The reference shares its rules with the kernels, so JAX's own are the oracle for both."""
    x = np.random.default_rng(0).standard_normal(shape, np.float32)

    def derivatives(f):
        curvature = jax.grad(lambda x: (both_passes(f, x)[1][0] ** 2).sum())
        return jax.jit(lambda x: (both_passes(f, x), jax.jvp(f, [x], [x * x]), curvature(x)))(x)

    assert_close(derivatives(functools.partial(ours, **REFERENCE)), derivatives(stock))


@pytest.mark.parametrize(
    ("n", "method"), [(1, "linear"), (1, "nearest"), (3, "nearest"), (3, "linear"), (2, "area")]
)
def test_the_gradient_of_a_great_enlargement_does_not_drift(n, method):
    def enlarge(x):
        return jaxops.resize(x, 10**6, method, layout="W", **REFERENCE)

    (gradient,) = jax.vjp(enlarge, np.ones(n, np.float32))[1](np.full(10**6, 0.1, np.float32))
    np.testing.assert_allclose(np.asarray(gradient, np.float64).sum(), 1e5, rtol=5e-6)


@pytest.mark.parametrize(
    ("window", "stride"), [(256, 256), (1024, 1), (10**6, 1), (10**6, 300_000), (2 * 10**6, 1)]
)
@pytest.mark.parametrize("shape", [(2 * 10**6, 2), (2, 2 * 10**6)], ids=["WC", "CW"])
def test_a_long_average_does_not_drift(window, stride, shape):
    x, layout = np.full(shape, 1000.3, np.float32), "WC" if shape[1] == 2 else "CW"
    y = jaxops.avg_pool(x, window, stride, layout=layout, **REFERENCE)
    np.testing.assert_allclose(y, x[0, 0], rtol=5e-6)


@pytest.mark.parametrize(("window", "stride"), [(2, 2), (3, 1), (16, 16), (64, 1)])
def test_nan_wins_in_arrays_that_xla_vectorises(window, stride):
    x = jnp.ones((4, 64, 64, 64)).at[:, 0, 0].set(np.nan)
    y = np.asarray(jaxops.max_pool(x, window, stride, **REFERENCE))
    assert np.isnan(y[:, 0, 0]).all() and np.isnan(y).sum() == 4 * 64
