"""Each stock operation, in any form, gives what stock JAX gives."""

import functools
import logging
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st
from jax import lax

from jaxops import accelerate
from tests.accelerate.checks import check, kernels, noise, stock_operations, with_gradients
from tests.support.checks import assert_close, assert_equal, rounding_error

FLOATS = st.sampled_from(["float32", "float32", "float64", "bfloat16", "float16"])
STEPS = st.sampled_from([1, 1, 1, 2, 3])
PADDING = st.tuples(*[st.integers(-2, 3)] * 2)


def each(rank, values):
    return st.tuples(*[values] * rank)


def run_logged(caplog, f, *arguments):
    """The result of `f` accelerated. Whatever it leaves must be for want of anything to compute."""
    caplog.clear()
    with caplog.at_level(logging.INFO, "jaxops"):
        found = jax.jit(accelerate(f))(*arguments)
    assert caplog.messages
    trivial = ("it is empty", "leaves no input", "have one cell")
    assert [m for m in caplog.messages if m.startswith("left") and not m.endswith(trivial)] == []
    return found


def compare(caplog, f, arrays, dtype, differentiable=True):
    """Stock JAX rounds narrow floats at every step, so the oracle is its result in float32."""
    both = with_gradients(f) if differentiable else f
    narrow = jnp.dtype(dtype).itemsize == 2
    with jax.enable_x64(dtype == "float64"):
        arrays = [a.astype(jnp.dtype(dtype)) for a in arrays]

        def widened(*arrays):
            return f(*(a.astype("float32") for a in arrays)).astype(dtype)

        oracle = both if not narrow else with_gradients(widened) if differentiable else widened
        expected = jax.jit(oracle)(*arrays)
        tolerance = 2 * rounding_error(dtype) if narrow else None
        assert_close(run_logged(caplog, both, *arrays), expected, tolerance=tolerance)
        if differentiable and not narrow:
            assert_close(jax.jit(with_gradients(accelerate(f)))(*arrays), expected)


@st.composite
def convolutions(draw):
    rank = draw(st.integers(1, 3))
    groups = draw(st.sampled_from([1, 1, 2, 3]))
    feature_groups, batch_groups = draw(st.sampled_from([(groups, 1), (groups, 1), (1, groups)]))
    batch, inputs, outputs = draw(each(3, st.integers(1, 4)))
    lhs = (batch * batch_groups, inputs * feature_groups, *draw(each(rank, st.integers(2, 7))))
    rhs = (outputs * groups, inputs, *draw(each(rank, st.integers(1, 3))))
    specs = [tuple(draw(st.permutations(range(rank + 2)))) for _ in range(3)]
    f = functools.partial(
        lax.conv_general_dilated,
        window_strides=draw(each(rank, STEPS)),
        padding=draw(each(rank, PADDING)),
        lhs_dilation=draw(each(rank, STEPS) | st.none()),
        rhs_dilation=draw(each(rank, STEPS) | st.none()),
        dimension_numbers=lax.ConvDimensionNumbers(*specs),
        feature_group_count=feature_groups,
        batch_group_count=batch_groups,
    )
    arrays = [
        np.moveaxis(noise(*shape, seed=len(shape) + i), range(rank + 2), spec)
        for i, (shape, spec) in enumerate(zip((lhs, rhs), specs, strict=False))
    ]
    spread = f.keywords["lhs_dilation"] or (1,) * rank
    spans = zip(lhs[2:], spread, f.keywords["padding"], strict=True)
    assume(all((n - 1) * step + 1 + sum(pair) > 0 for n, step, pair in spans))
    assume(math.prod(jax.eval_shape(f, *arrays).shape))
    return f, arrays


@pytest.mark.thorough
@settings(max_examples=50)
@given(convolutions(), FLOATS)
def test_any_convolution(caplog, call, dtype):
    compare(caplog, *call, dtype)


@st.composite
def windows(draw, any_form=True):
    """A shape, and the arguments of `reduce_window` from `window_dimensions` on.

    Stock JAX has no gradient for a maximum of dilated windows, or with negative padding.
    """
    axes = []
    steps, pads = (STEPS, PADDING) if any_form else (st.just(1), each(2, st.integers(0, 3)))
    for _ in range(draw(st.integers(1, 5))):
        n = draw(st.integers(3, 7))
        pooled = st.tuples(st.integers(1, 3), STEPS, pads, STEPS, steps)
        window, stride, padding, spread, dilation = draw(st.just((1, 1, (0, 0), 1, 1)) | pooled)
        assume((n - 1) * spread + sum(padding) >= (window - 1) * dilation)
        axes.append((n, window, stride, padding, spread, dilation))
    return tuple(zip(*axes, strict=True))


@settings(max_examples=40)
@given(windows(), FLOATS)
def test_any_sum_of_windows(caplog, call, dtype):
    shape, *options = call
    compare(caplog, lambda x: lax.reduce_window(x, 0.0, lax.add, *options), [noise(*shape)], dtype)


EXTREMES = st.sampled_from([(-np.inf, lax.max), (np.inf, lax.min)])


@pytest.mark.thorough
@settings(max_examples=40)
@given(windows(any_form=False), FLOATS, EXTREMES)
def test_any_extreme_of_windows_breaks_ties_as_stock_jax_does(caplog, call, dtype, how):
    shape, *options = call
    compare(caplog, lambda x: lax.reduce_window(x, *how, *options), [noise(*shape).round()], dtype)


@settings(max_examples=30)
@given(
    windows(),
    st.sampled_from(["float32", "bfloat16", "int32", "uint8", "int16", "uint32", "bool"]),
    st.sampled_from([lax.max, lax.min]),
    st.booleans(),
)
def test_extremes_of_any_dtype_and_from_any_start_are_exact(caplog, call, dtype, reducer, own):
    shape, *options = call
    x = (noise(*shape) * 30).astype("int32").astype(jnp.dtype(dtype))

    def f(x):
        return lax.reduce_window(x, start, reducer, *options)

    if dtype == "bool":
        limits = (False, True)
    else:
        limits = (
            (-np.inf, np.inf) if "float" in dtype else (np.iinfo(dtype).min, np.iinfo(dtype).max)
        )
    start = np.array(1 if own else limits[reducer is lax.min], x.dtype)
    assert_equal(run_logged(caplog, f, x), jax.jit(f)(x))


@pytest.mark.parametrize("order", [(0, 2, 1), (2, 0, 1), (1, 2, 0)])
def test_a_transposed_operand_breaks_ties_as_stock_jax_does(order):
    def f(x):
        return lax.reduce_window(x.transpose(order)[None], -np.inf, lax.max, (1, 2, 3, 1))

    check(f, noise(5, 6, 7).round(), transform=with_gradients)


def test_reductions_that_jax_does_not_recognise():
    def f(x):
        def pool(start, reducer):
            return lax.reduce_window(x, jnp.array(start, x.dtype), reducer, (2, 3), (2, 1), "SAME")

        return pool(0, jnp.add), pool(-np.inf, jnp.maximum), pool(np.inf, lax.min)

    check(f, noise(6, 7))


@pytest.mark.parametrize(
    ("start", "reducer"),
    [(0.0, lax.max), (1.0, lax.min), (-np.inf, lax.max), (-np.inf, jnp.maximum)],
)
def test_a_tangent_at_ties_is_that_of_stock_jax(start, reducer):
    def f(x):
        return lax.reduce_window(x, start, reducer, (2,))

    x, t = np.float32([1, 1, 0, 0, 0, -1, 2, 2]), np.float32([1, 0, 2, 4, 8, 16, 32, 64])
    assert kernels(jax.jit(accelerate(f)).lower(x)) == {"maximum"}
    assert_equal(jax.jvp(accelerate(f), (x,), (t,)), jax.jvp(f, (x,), (t,)))
    assert_equal(accelerate(jax.jvp)(f, (x,), (t,)), jax.jvp(f, (x,), (t,)))


@pytest.mark.parametrize("differentiated", [False, True])
@pytest.mark.parametrize(
    ("length", "window", "stride", "dilation"),
    [(4 * 10**8, 3, 1, 10**8), (4 * 10**8, 2 * 10**8, 1, 1), (2 * 10**9, 3 * 10**8, 10**8, 1)],
    ids=["dilated", "wide", "few windows"],
)
def test_a_plan_that_is_over_the_limits_is_left(length, window, stride, dilation, differentiated):
    def f(x):
        return lax.reduce_window(x, 0.0, lax.add, (window,), (stride,), "VALID", None, (dilation,))

    x, g = jax.ShapeDtypeStruct((length,), "float32"), accelerate(f)
    if differentiated:
        g = jax.grad(lambda x: accelerate(f)(x).sum())
    elif stride > 1:  # only the transpose of its plan is large
        assert kernels(jax.jit(g).lower(x)) == {"weighted"}
        return
    lowered = jax.jit(g).lower(x)
    assert not kernels(lowered)
    assert stock_operations(lowered) == {"reduce_window"}


@pytest.mark.parametrize("layout", [("NHWC", "HWIO", "NHWC"), ("NCHW", "OIHW", "NCHW")])
@pytest.mark.parametrize(
    "options",
    [
        {"window_strides": (2, 2), "padding": "SAME"},
        {"window_strides": (1, 1), "padding": "SAME", "feature_group_count": 4},
        {"window_strides": (1, 1), "padding": [(2, 1)] * 2, "lhs_dilation": (2, 2)},
    ],
    ids=["strided", "grouped", "transposed"],
)
def test_a_step_runs_each_pass_on_its_own_kernel(layout, options):
    sizes = {"N": 2, "H": 8, "W": 8, "C": 8}, {"H": 3, "W": 3, "O": 12, "I": 8}
    sizes[1]["I"] //= options.get("feature_group_count", 1)
    x, w = (noise(*map(size.get, names)) for size, names in zip(sizes, layout, strict=False))
    f = functools.partial(lax.conv_general_dilated, dimension_numbers=layout, **options)
    lowered = jax.jit(accelerate(with_gradients(f))).lower(x, w)
    assert kernels(lowered) == {"conv", "conv_input_gradient", "conv_kernel_gradient"}
    assert "stablehlo.pad" not in lowered.as_text()


@pytest.mark.parametrize(
    ("shape", "kernel", "strides"),
    [
        ((4, 12, 12, 80), (4, 4, 80, 70), (2, 2)),
        ((2, 5, 6, 20), (4, 3, 20, 3), (2, 2)),
        ((2, 3, 4, 5, 7), (2, 2, 2, 7, 40), (2, 2, 2)),
    ],
    ids=["winograd", "few channels", "3-D"],
)
def test_a_transposed_layer_reads_its_kernel_in_place(shape, kernel, strides):
    f = functools.partial(lax.conv_transpose, strides=strides, padding="SAME")
    x, w = noise(*shape), noise(*kernel, seed=1)
    program = jax.jit(accelerate(f)).lower(x, w).compile()
    assert program.memory_analysis().temp_size_in_bytes == 0
    assert_close(program(x, w), f(x, w))


def test_the_gradient_of_an_average_never_spreads_zeros():
    def f(x):
        return lax.reduce_window(x, 0.0, lax.add, (1, 3, 3, 1), (1, 2, 2, 1), "SAME")

    lowered = jax.jit(accelerate(with_gradients(f))).lower(noise(2, 8, 9, 3))
    assert kernels(lowered) == {"weighted"}
    assert "stablehlo.pad" not in lowered.as_text()


def test_a_wider_result_is_summed_from_the_narrow_operands():
    def f(x, w):
        return lax.conv_general_dilated(x, w, (1,), "SAME", preferred_element_type="float32")

    check(f, noise(2, 5, 9, dtype="bfloat16"), noise(4, 5, 3, dtype="bfloat16"))


METHODS = ["nearest", "bilinear", "cubic", "lanczos3", "lanczos5", "area", "cubic-pytorch"]


@pytest.mark.parametrize("antialias", [True, False])
@pytest.mark.parametrize("method", METHODS)
def test_every_resize(caplog, method, antialias):
    def f(x):
        return jax.image.resize(x, (2, 4, 14, 3), method, antialias)

    compare(caplog, f, [noise(2, 8, 7, 3)], "float32")


@pytest.mark.parametrize(
    ("shape", "new", "dtype"),
    [
        ((9,), (4,), "float32"),
        ((2, 3, 5, 6), (2, 3, 9, 4), "uint8"),
        ((4, 3, 5, 2, 6), (6, 3, 2, 2, 9), "float32"),
        ((3, 4, 5, 6), (4, 5, 6, 7), "complex64"),
    ],
)
def test_a_resize_of_any_axes(shape, new, dtype):
    x = np.abs(noise(*shape) * 40).astype(dtype)
    check(lambda x: jax.image.resize(x, new, jax.image.ResizeMethod.CUBIC, precision=None), x)


@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize("new", [(8, 8, 4), (4, 8, 8)])
def test_a_mapped_resize_whose_axes_have_one_length(method, new):
    def transform(f):
        return with_gradients(jax.vmap(f))

    check(lambda x: jax.image.resize(x, new, method), noise(4, 4, 4, 4), transform=transform)


@pytest.mark.parametrize(
    "body",
    [
        lambda x: None,
        lambda x: x.sum(),
        lambda x: x[:, :2],
        lambda x: jax.image.resize(x, (6, 8), "linear") + 1,
        lambda x: jax.random.key_data(
            jax.image.resize(jax.random.split(jax.random.key(0)), (4,), "nearest")
        ),
    ],
    ids=["no result", "a scalar", "a slice", "a resize and more", "a resize of keys"],
)
def test_a_function_that_is_only_named_like_resize_keeps_its_result(body):
    def _resize(x):
        return body(x)

    assert_close(accelerate(jax.jit(_resize))(noise(3, 4)), body(noise(3, 4)))


def test_nearest_picks_the_pixels_of_stock_jax():
    pairs = [(n, m) for n in (2, 6, 14, 24, 56, 82, 94, 100) for m in (7, 12, 41, 47, 50, 112)]

    def f(lines):
        return [
            jax.image.resize(x, (m,), "nearest") for x, (_, m) in zip(lines, pairs, strict=True)
        ]

    lines = [np.arange(n, dtype="int32") for n, _ in pairs]
    lowered = jax.jit(accelerate(f)).lower(lines)
    assert lowered.as_text().count("@jaxops_select") > len(pairs) / 2
    assert_equal(lowered.compile()(lines), jax.jit(f)(lines))


@pytest.mark.parametrize(
    ("f", "dtype", "reason"),
    [
        (lambda x: lax.conv(x, x, (1,), "SAME"), "int32", "only for floats"),
        (lambda x: lax.conv(x[0], x[0], (), "VALID"), "float32", "1 to 3 spatial axes"),
        (lambda x: lax.conv(x[:0], x, (1,), "SAME"), "float32", "it is empty"),
        (lambda x: lax.reduce_window(x, 0, lax.add, (1, 2, 2)), "int32", "sums int32"),
        (lambda x: lax.reduce_window(x, 1.0, lax.mul, (1, 2, 2)), "float32", "not a sum from"),
        (lambda x: lax.reduce_window(x, x[0, 0, 0], lax.max, (1, 2, 2)), "float32", "a constant"),
        (lambda x: jax.image.resize(x, (2, 3, 41), "nearest"), "float32", "another pixel"),
    ],
)
def test_what_is_left_is_logged_with_its_reason(caplog, f, dtype, reason):
    x = noise(2, 3, 2, dtype=dtype)
    with caplog.at_level(logging.INFO, "jaxops"):
        lowered = jax.jit(accelerate(f)).lower(x)
    (message,) = caplog.messages
    assert message.startswith("left ") and reason in message
    assert not kernels(lowered)
    assert stock_operations(lowered) == stock_operations(jax.jit(f).lower(x))
    assert_equal(lowered.compile()(x), jax.jit(f)(x))
