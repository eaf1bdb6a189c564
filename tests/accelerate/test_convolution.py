"""The rule for convolutions: locality, precision, dilated inputs and interior padding."""

import contextlib
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxops import accelerate, mask_conv
from tests.accelerate.checks import check, kernels, noise, with_gradients
from tests.support.checks import assert_close, assert_equal

NHWC, NWC = ("NHWC", "HWIO", "NHWC"), ("NWC", "WIO", "NWC")
IMAGE, KERNEL = noise(1, 32, 32, 32), noise(3, 3, 32, 32, seed=1)
HOLE = np.ones_like(IMAGE)
HOLE[:, 9:22, 9:22] = 0


def conv(x, kernel, strides=(1, 1), padding="SAME", **options):
    options.setdefault("dimension_numbers", NHWC if x.ndim == 4 else NWC)
    return lax.conv_general_dilated(x, kernel, strides, padding, **options)


def run_on_kernels(function, *arguments):
    lowered = jax.jit(accelerate(function)).lower(*arguments)
    assert kernels(lowered)
    return np.asarray(lowered.compile()(*arguments))


def get_call_types(function, *arguments):
    """The operand and result types of each kernel call that survives compilation."""
    text = jax.jit(function).lower(*arguments).compile().as_text()
    calls = re.findall(r'= (\S+) custom-call.*"jaxops_(\w+)".*?constraints=\{(.*?\})\}', text)
    assert calls
    return sorted(calls)


def test_the_mask_of_a_partial_convolution_keeps_its_zeros():
    counts = run_on_kernels(conv, HOLE, np.ones_like(KERNEL))
    assert (counts == 0).all(-1).sum() == 121
    assert (run_on_kernels(conv, IMAGE * HOLE, KERNEL) == 0).all(-1).sum() == 121


@pytest.mark.parametrize("precision", [None, "highest"])
def test_the_root_of_a_sum_of_squares_is_never_nan(precision):
    def compute_norm(x, kernel):
        return jnp.sqrt(conv(x**2, abs(kernel), precision=precision))

    assert not np.isnan(run_on_kernels(compute_norm, IMAGE * HOLE, KERNEL)).any()


def test_the_input_gradient_of_one_channel_runs_as_a_forward_pass():
    def compute_gradient(x, w):
        y, pullback = jax.vjp(lambda x: lax.conv(x, w, (1, 1), "SAME"), x)
        return pullback(y)

    arrays = noise(3, 1, 10, 11), noise(1, 1, 3, 2, seed=1)
    lowered = jax.jit(accelerate(compute_gradient)).lower(*arrays)
    assert kernels(lowered) == {"conv"}
    assert_close(lowered.compile()(*arrays), compute_gradient(*arrays))


def test_a_causal_kernel_has_a_causal_gradient():
    causal = KERNEL * (np.arange(9) < 4).reshape(3, 3, 1, 1)
    gradient = run_on_kernels(jax.grad(lambda x, k: conv(x, k)[0, 13, 13].sum()), IMAGE, causal)
    assert np.argwhere(gradient[0].any(-1)).tolist() == [[12, 12], [12, 13], [12, 14], [13, 12]]


@pytest.mark.parametrize("through_context", [False, True])
@pytest.mark.parametrize("precision", ["highest", "F32_F32_F32"])
def test_the_highest_precision_sums_directly(precision, through_context):
    """Winograd's transform would round the large input into the sums under the tiny weights."""
    x, kernel = IMAGE.copy(), KERNEL.copy()
    x[0, 16, 16], kernel[1, 1] = 1e8, 1e-8 * kernel[1, 1]
    expected = np.einsum("yxi,yxio->o", np.float64(x[0, 15:18, 15:18]), kernel)
    option = None if through_context else precision
    context = jax.default_matmul_precision(precision)
    with context if through_context else contextlib.nullcontext():
        accelerated = run_on_kernels(functools.partial(conv, precision=option), x, kernel)
        direct = mask_conv(x, kernel, padding="SAME", precision=option)
    assert_close([y[0, 16, 16] for y in (accelerated, direct)], [np.float32(expected)] * 2)


@pytest.mark.parametrize(
    ("shape", "kernel", "options"),
    [
        ((2, 40, 3), (9, 3, 4), {"lhs_dilation": (3,), "strides": (2,), "padding": [(4, -5)]}),
        (
            (2, 30, 4),
            (4, 1, 4),
            {"lhs_dilation": (7,), "strides": (5,), "padding": [(-9, 3)], "feature_group_count": 4},
        ),
        (
            (1, 9, 2),
            (3, 2, 2),
            {"lhs_dilation": (2,), "strides": (4,), "padding": [(1, 1)], "rhs_dilation": (2,)},
        ),
        (
            (2, 7, 9, 5),
            (4, 3, 5, 6),
            {"lhs_dilation": (2, 1), "strides": (3, 2), "padding": [(2, 1), (0, 3)]},
        ),
        ((1, 90, 2), (40, 2, 1), {"lhs_dilation": (37,), "strides": (3,), "padding": [(5, 5)]}),
    ],
    ids=["resampling", "phases with no tap", "only holes", "2-D", "many phases"],
)
def test_a_strided_convolution_of_a_dilated_input_matches_stock_jax(shape, kernel, options):
    f = functools.partial(conv, **options)
    x, w = noise(*shape), noise(*kernel, seed=1)
    expected = jax.jit(with_gradients(f))(x, w)
    for function in (with_gradients(accelerate(f)), accelerate(with_gradients(f))):
        assert_close(jax.jit(function)(x, w), expected)


def test_the_kernel_gradient_of_a_phase_skips_the_inputs_that_it_does_not_read():
    f = functools.partial(conv, strides=(2,), padding=[(-12, -12)], lhs_dilation=(3,))
    x, w = noise(2, 4000, 8), noise(5, 8, 8, seed=1)
    gradient = jax.jit(jax.grad(lambda w, x: accelerate(f)(x, w).sum()))
    outliers = x.copy()
    outliers[:, :4] = outliers[:, -4:] = np.nan
    assert_equal(gradient(w, outliers), gradient(w, x))


@pytest.mark.parametrize("differentiated", [False, True])
def test_resampling_audio_stores_no_dilated_copy(differentiated):
    f = functools.partial(conv, strides=(160,), padding=[(16, 16)], lhs_dilation=(147,))
    x, w = (jax.ShapeDtypeStruct(s, np.float32) for s in ((1, 14_400_000, 1), (32, 1, 1)))
    function = jax.grad(lambda *arrays: (f(*arrays) ** 2).sum(), (0, 1)) if differentiated else f
    program = jax.jit(accelerate(function)).lower(x, w).compile()
    assert program.memory_analysis().temp_size_in_bytes < 3 * x.size * x.dtype.itemsize


def pad_and_conv(x, kernel, edges=(1, 2), value=0.0, **options):
    padded = lax.pad(x, value, [(0, 0, 0), (*edges, 1), (*edges, 1), (0, 0, 0)])
    return conv(padded, kernel, **{"padding": "VALID", **options})


def dilate_and_conv(x, kernel):
    return conv(x, kernel, padding=[(1, 2)] * 2, lhs_dilation=(2, 2))


@pytest.mark.parametrize("outermost", [False, True])
def test_an_interior_pad_runs_the_calls_of_lhs_dilation(outermost):
    def transform(f):
        return accelerate(with_gradients(f)) if outermost else with_gradients(accelerate(f))

    actual, expected = (
        get_call_types(transform(f), IMAGE, KERNEL) for f in (pad_and_conv, dilate_and_conv)
    )
    assert actual == expected


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"strides": (3, 1), "padding": [(2, 0), (-1, 1)], "lhs_dilation": (1, 2)},
        {"edges": (-1, -2)},
        {"edges": (-1, 1), "padding": "SAME"},
        {"value": 1.0},
    ],
    ids=["plain", "strided", "cropped", "cropped and then padded", "padded with ones"],
)
def test_a_convolution_after_an_interior_pad_matches_stock_jax(options):
    f = functools.partial(pad_and_conv, **options)
    check(f, noise(2, 12, 11, 16), noise(3, 3, 16, 16, seed=1), transform=with_gradients)
