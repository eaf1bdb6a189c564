"""What other implementations of pooling and resize get wrong, or get differently."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from tests.support.checks import assert_close, assert_equal

nan = np.nan


def floats(*values):
    return np.array(values, np.float32)


@pytest.fixture(params=[pytest.param("native", marks=pytest.mark.kernels), "reference"])
def signal(request):
    """Calls an operator on 1-D arrays."""
    return lambda op, *args, **options: op(
        *args, **{"layout": "W", **options}, implementation=request.param
    )


def test_align_corners(signal):
    resize = functools.partial(signal, jaxops.resize, convention="torch")
    assert_close(resize(floats(0, 3), 4, align_corners=True), floats(0, 1, 2, 3))
    assert_equal(resize(floats(0, 3), 4), floats(0, 0.75, 2.25, 3))
    assert_equal(resize(floats(5, 3), 1, align_corners=True), floats(5))
    assert_equal(resize(floats(5), 3, align_corners=True), floats(5, 5, 5))


def test_cubic_coefficient(signal):
    y = signal(jaxops.resize, floats(0, 0, 1, 0), 8, "cubic", convention="torch")
    assert_equal(y, floats(0, -9, -27, 67, 225, 225, 67, -27) / 256)


def test_antialias_default(signal):
    x = floats(0, 0, 8, 0)
    assert_equal(signal(jaxops.resize, x, 2, convention="torch"), floats(0, 4))
    assert_close(signal(jaxops.resize, x, 2), floats(8 / 7, 24 / 7))


def test_two_nearests(signal):
    resize = functools.partial(signal, jaxops.resize, floats(1, 2, 3, 4, 5), 3, convention="torch")
    assert_equal(resize("nearest"), floats(1, 2, 4))
    assert_equal(resize("nearest-exact"), floats(1, 3, 5))


def test_uint8_is_the_same_everywhere(signal):
    y = signal(jaxops.resize, np.uint8([0, 0, 255, 255]), 8, "cubic", convention="pillow")
    assert_equal(y, np.uint8([0, 0, 0, 52, 203, 255, 255, 255]))


def test_one_nan_stays_local(signal):
    resize = functools.partial(signal, jaxops.resize, size=8)
    y, pullback = jax.vjp(resize, floats(nan, 1, 2, 3))
    assert_equal(y, floats(nan, nan, nan, 1.25, 1.75, 2.25, 2.75, 3))
    assert_equal(pullback(floats(nan, 1, 1, 1, 1, 1, 1, 1)), (floats(nan, 2, 2, 2),))


def test_a_zero_weight_passes_no_nan(signal):
    x = floats(1, nan, 3, np.inf, 5)
    assert_equal(signal(jaxops.resize, x, 15, "lanczos3")[1::3], x)


def test_resize_needs_memory_of_the_order_of_the_data(signal):
    x = jax.ShapeDtypeStruct((48_000,), np.float32)
    loss = jax.value_and_grad(lambda x: (signal(jaxops.resize, x, 16_000) ** 2).sum())
    lowered = jax.jit(loss).lower(x)
    assert len(lowered.as_text()) < x.size  # the plan is a constant in it
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 30 * 4 * x.size


def test_int8_overshoot_saturates(signal):
    step = np.int8([-128, -128, -128, 127, 127, 127])
    y = signal(jaxops.resize, step, 12, "cubic", convention="megengine")
    assert_equal(y, np.int8([-128] * 5 + [-70, 69] + [127] * 5))


def test_adaptive_windows(signal):
    pool = functools.partial(signal, jaxops.adaptive_avg_pool, floats(1, 2, 3, 4, 5))
    assert_close(pool(3), floats(1.5, 3, 4.5))
    assert_equal(pool(7), floats(1, 1.5, 2.5, 3, 3.5, 4.5, 5))


def test_ceil_mode(signal):
    x = floats(1, 2, 3, 4, 5)
    assert_equal(signal(jaxops.max_pool, x, 2, 2, ceil_mode=True), floats(2, 4, 5))
    assert_equal(signal(jaxops.avg_pool, x, 2, 2, ceil_mode=True), floats(1.5, 3.5, 5))


def test_narrow_sums(signal):
    for x in (np.ones((32, 32), jnp.bfloat16), np.full((2, 2), 100, np.uint8)):
        assert_equal(signal(jaxops.avg_pool, x, x.shape, 1, layout="HW"), x[:1, :1])


def test_integer_means_round_half_away_from_zero(signal):
    x = np.int8([0, 0, 0, 0, 0, 3, 0, 0, 0, 0, 0, -3, 127, 127, 127, 126, 126, 126])
    assert_equal(signal(jaxops.avg_pool, x, 6, 6), np.int8([1, -1, 127]))
    assert_equal(signal(jaxops.resize, x, 3, "area", convention="torch"), np.int8([1, -1, 127]))


def test_dilated_max_has_a_gradient(signal):
    pool = functools.partial(signal, jaxops.max_pool, window_shape=2, strides=1, dilation=2)
    y, pullback = jax.vjp(pool, floats(1, 5, 2, 4, 3))
    assert_equal((y, *pullback(floats(1, 1, 1))), (floats(2, 5, 3), floats(0, 1, 1, 0, 1)))


def test_a_nan_gets_the_gradient(signal):
    y, pullback = jax.vjp(lambda x: signal(jaxops.max_pool, x, 3, 1), floats(5, nan, 1))
    assert_equal((y, *pullback(floats(1))), (floats(nan), floats(0, 1, 0)))


@pytest.mark.parametrize("value", [nan, -np.inf])
@pytest.mark.parametrize(("ties", "gradient"), [("first", (1, 0)), ("all", (1, 1))])
def test_padding_never_ties(signal, value, ties, gradient):
    """The first window is all padding, and the second is padding and two tied cells."""

    def pool(x):
        return signal(jaxops.max_pool, x, 3, 3, [(4, 0)], ties=ties, return_indices=True)

    y, pullback, indices = jax.vjp(pool, floats(value, value), has_aux=True)
    assert_equal((y, indices), (floats(-np.inf, value), np.int32([-1, 0])))
    assert_equal(pullback(floats(7, 1)), (floats(*gradient),))


def test_a_mask_counts_negative_cells_and_has_no_gradient(signal):
    y, pullback = jax.vjp(lambda m: signal(jaxops.mask_propagate, m, 2), floats(-2, 0, -0.0, nan))
    assert_equal((y, *pullback(floats(1, 1, 1))), (floats(1, 0, 1), floats(0, 0, 0, 0)))


def test_unpooling(signal):
    y, indices = signal(jaxops.max_pool, floats(1, 3, 2, 0, 5), 2, 2, return_indices=True)
    assert_equal((y, indices), (floats(3, 2), np.int32([1, 2])))
    assert_equal(signal(jaxops.max_unpool, y, indices, 5), floats(0, 3, 2, 0, 0))


@pytest.mark.kernels
@pytest.mark.parametrize("op", [jaxops.resize, jaxops.adaptive_avg_pool, jaxops.adaptive_max_pool])
def test_backward_repeats_bit_for_bit(op):
    rng = np.random.default_rng(0)
    x, cotangent = (rng.standard_normal((2, n, n, 8), np.float32) for n in (13, 29))
    backward = jax.jit(lambda x, g: jax.vjp(lambda x: op(x, (29, 29)), x)[1](g)[0])
    assert len({np.asarray(backward(x, cotangent)).tobytes() for _ in range(100)}) == 1
