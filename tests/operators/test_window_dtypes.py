"""Pooling, resize and mask propagation in every real dtype."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from tests.support.checks import assert_close, assert_equal

FLOATS = "float4_e2m1fn float8_e4m3fn float8_e5m2 float8_e4m3fnuz float16 bfloat16 float32 float64"
NARROW = "int2 int4 uint4 int8 uint8 int16 uint16"
SUMMABLE = f"{FLOATS} {NARROW}".split()
REAL = [*SUMMABLE, "bool", "int32", "uint32", "int64", "uint64"]


@pytest.fixture(params=[None, "reference"])
def options(request):
    with jax.enable_x64():
        yield {"layout": "W", "implementation": request.param}


def extremes(name):
    """The lowest value, the highest, and the one below it. Floats round nothing in these."""
    if name == "bool":
        return np.array([False, True, False])
    if "float" in name:
        limits = jnp.finfo(name)
        return np.array([limits.min, limits.max, 1], name)
    limits = jnp.iinfo(name)
    return np.array([limits.min, limits.max, limits.max - 1], name)


@pytest.mark.parametrize("name", REAL)
def test_what_only_selects_is_exact(name, options):
    x = extremes(name)[[0, 0, 2, 1, 0, 2]]

    @jax.jit
    def results(x, mask):
        y, indices = jaxops.max_pool(x, 2, 2, return_indices=True, **options)
        nearest = jaxops.resize(x, 12, "nearest", **options)
        return y, indices, nearest, jaxops.mask_propagate(mask, 2, 2, **options)

    mask = np.where(np.arange(6) == 3, x, np.zeros_like(x))
    indices = np.int32([0, 3, 4 if name == "bool" else 5])
    expected = (x[indices], indices, x.repeat(2), np.array([0, 1, 0]).astype(name))
    assert_equal(results(x, mask), expected)


@pytest.mark.parametrize("name", REAL)
def test_an_empty_window_gives_the_lowest_value(name, options):
    x = extremes(name)
    infinite = "float" in name and "fn" not in name
    y = jaxops.max_pool(x, 1, 4, [(1, 0)], **options)
    assert_equal(y, np.array([-np.inf], name) if infinite else x[:1])


@pytest.mark.parametrize("name", SUMMABLE)
def test_sums_are_wide_and_round_once(name, options):
    top = extremes(name)[1] if "int" in name else 3
    x = np.array([top] * 64 + [0, 1] * 32).astype(name)

    @jax.jit
    def results(x):
        area = jaxops.resize(x, 2, "area", convention="opencv", **options)
        linear = jaxops.resize(x, 2, convention="torch", **options)
        return jaxops.avg_pool(x, 64, 64, **options), area, linear

    expected = np.array([top, 1 if "int" in name else 0.5]).astype(name)
    assert_equal(results(x), (expected,) * 3)


@pytest.mark.parametrize("name", REAL)
def test_jax_interpolates_what_is_no_float_into_float32(name, options):
    result = name if "float" in name else "float32"
    y = jaxops.resize(np.array([0, 1]).astype(name), 3, **options)
    assert_equal(y, np.array([0, 0.5, 1], result))


@pytest.mark.parametrize("convention", ["jax", "pillow"])
def test_dtype_rounds_nothing_on_the_way(convention, options):
    x = np.random.default_rng(0).integers(0, 256, 40, np.uint8)

    def resize(x, dtype=None):
        return jaxops.resize(x, 17, "cubic", convention=convention, dtype=dtype, **options)

    assert_close(resize(x, jnp.float32), resize(x.astype(np.float32)))
    assert_close(resize(x, float), resize(x.astype(np.float64)))


@pytest.mark.parametrize(
    ("source", "values", "result", "expected"),
    [
        ("float32", [-2.5, 0.5, 1.4, 300], "uint8", [0, 1, 1, 255]),
        ("bfloat16", [-2.5, 0.5, 3e9, -3e9], "int32", [-3, 1, 2**31 - 1, -(2**31)]),
        ("float32", [-1, 0.5, 2**31, 1e10], "uint32", [0, 1, 2**31, 2**32 - 1]),
        ("float16", [-9, 0.5, 7.5, np.inf], "int4", [-8, 1, 7, 7]),
        ("int64", [-1, 2**40, 2**31 - 2, 0], "int32", [-1, 2**31 - 1, 2**31 - 2, 0]),
        ("int8", [-1, 127, 0, 5], "uint64", [0, 127, 0, 5]),
        ("uint8", [0, 2, 255, 0], "bool", [False, True, True, False]),
        ("bool", [True, False, True, True], "int8", [1, 0, 1, 1]),
    ],
)
def test_nearest_rounds_and_saturates_into_dtype(source, values, result, expected, options):
    y = jaxops.resize(np.array(values, source), 8, "nearest", dtype=result, **options)
    assert_equal(y, np.array(expected, result).repeat(2))


@pytest.mark.parametrize("method", ["nearest", "linear"])
@pytest.mark.parametrize(
    ("source", "result"),
    [("bfloat16", None), ("bfloat16", "float32"), ("float32", "bfloat16"), ("float8_e5m2", None)],
)
def test_a_narrow_gradient_is_summed_wide(method, source, result, options):
    def resize(x):
        return jaxops.resize(x, 1024, method, dtype=result, **options)

    y, pullback = jax.vjp(resize, np.ones(1, source))
    assert_equal(pullback(np.ones(1024, y.dtype)), (np.full(1, 1024, source),))


@pytest.mark.parametrize("name", ["int16", "uint16", "int64", "uint64"])
@pytest.mark.parametrize(
    ("layout", "window", "strides"),
    [("NHW", 2, 2), ("NHW", 31, 1), ("NHW", 40, 40), ("NHWC", 3, 1)],
)
@pytest.mark.kernels
def test_maxima_of_short_and_long_integers(name, layout, window, strides):
    limits, shape = np.iinfo(name), (2, 41, 150) if layout == "NHW" else (2, 41, 43, 35)
    x = np.random.default_rng(0).integers(limits.min, limits.max, shape, name, endpoint=True)
    expected = x
    for axis in (1, 2):
        windows = np.lib.stride_tricks.sliding_window_view(expected, window, axis)
        expected = windows.max(-1).take(range(0, windows.shape[axis], strides), axis)
    with jax.enable_x64():
        assert_equal(jaxops.max_pool(x, window, strides, layout=layout), expected)


@pytest.mark.parametrize("name", ["int16", "uint16", "int64"])
def test_a_cpus_kernel_reads_short_and_long_integers_in_place(name):
    with jax.enable_x64(), jax.default_device(jax.devices("cpu")[0]):
        x = jax.ShapeDtypeStruct((8, 256, 256, 1), name)
        compiled = jax.jit(lambda x: jaxops.max_pool(x, 2, 2)).lower(x).compile()
    assert "jaxops_maximum" in compiled.as_text()
    assert compiled.memory_analysis().temp_size_in_bytes < x.size // 100
