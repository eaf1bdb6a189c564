"""Signals of millions of samples cost memory of the order of their data."""

import functools
import gc
import tracemalloc

import jax
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxops
from jaxops import Convention
from jaxops.plans import axis, cache, formula
from tests.support.checks import assert_close, assert_equal
from tests.support.windows import jax_vjp, matrix, resize_axes

TEN_MINUTES = 26_460_000  # at 44.1 kHz


@pytest.fixture
def traced_memory():
    """Returns NumPy's and Python's present and peak bytes."""
    tracemalloc.start()
    yield tracemalloc.get_traced_memory
    tracemalloc.stop()


@pytest.fixture
def no_tables(monkeypatch):
    monkeypatch.setattr(formula, "LARGEST_TABLE", 0)
    monkeypatch.setattr(formula, "LARGEST_LONE_TABLE", 0)
    jax.clear_caches()
    yield
    jax.clear_caches()


@pytest.mark.parametrize(
    ("operator", "n", "m", "options"),
    [
        (jaxops.resize, TEN_MINUTES + 1, 9_600_000, {"method": "cubic"}),
        (jaxops.resize, TEN_MINUTES + 1, 9_600_000, {"method": "cubic", "convention": "torch"}),
        (jaxops.resize, TEN_MINUTES + 1, 9_600_000, {"method": "area"}),
        (jaxops.resize, TEN_MINUTES, 1000, {"method": "cubic"}),
        (jaxops.resize, TEN_MINUTES + 1, 1000, {}),
        (jaxops.adaptive_avg_pool, TEN_MINUTES, 1000, {}),
        (jaxops.adaptive_max_pool, TEN_MINUTES, 1000, {}),
        (jaxops.resize, TEN_MINUTES + 1, 1000, {"method": "nearest"}),
        (jaxops.resize, TEN_MINUTES + 1, 1000, {"convention": "torch"}),
        *(
            (pool, TEN_MINUTES + 1, m, {})
            for pool in (jaxops.adaptive_avg_pool, jaxops.adaptive_max_pool)
            for m in (1, 1000)
        ),
    ],
)
def test_both_passes_need_a_few_times_the_data(operator, n, m, options, traced_memory):
    """XLA and MLIR copy a table several times, so tracing itself has to stay well below that."""
    x = jax.ShapeDtypeStruct((n,), np.float32)
    loss = jax.value_and_grad(lambda x: (operator(x, m, layout="W", **options) ** 2).sum())
    lowered = jax.jit(loss).lower(x)
    assert traced_memory()[1] < 2 * 4 * n
    assert lowered.compile().memory_analysis().temp_size_in_bytes < 5 * 4 * n


@pytest.mark.parametrize(
    ("operator", "m", "options"),
    [
        (jaxops.adaptive_avg_pool, 1, {}),
        (jaxops.adaptive_avg_pool, 7, {}),
        (jaxops.adaptive_max_pool, 1, {}),
        (jaxops.adaptive_max_pool, 7, {}),
        (jaxops.resize, 13, {"method": "cubic", "convention": "torch"}),
    ],
)
def test_a_gradient_is_the_same_without_the_transposed_table(operator, m, options, monkeypatch):
    monkeypatch.setattr(axis, "_LARGEST_TRANSPOSE", 100)
    rng = np.random.default_rng(0)
    x, g = (rng.standard_normal((2, *sizes, 3), np.float32) for sizes in ((1009, 5), (m, 4)))

    def both(implementation):
        return jax_vjp(
            lambda x: operator(x, (m, 4), implementation=implementation, **options), x, g
        )

    assert_close(both(None), both("native"))


OPTIONS = [
    {"method": "linear"},
    {"method": "lanczos3"},
    {"method": "area"},
    {"method": "cubic", "convention": "torch"},
    {"method": "cubic", "convention": "torch", "align_corners": True},
    {"method": "cubic", "convention": Convention(coordinates="asymmetric", edges="clamp")},
]


@pytest.mark.parametrize("options", OPTIONS, ids=range(len(OPTIONS)))
@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_a_formula_gives_what_its_table_would(options, dtype, no_tables):
    @settings(max_examples=2)
    @given(st.integers(2, 300), st.integers(1, 300))
    @example(701, 2)
    @example(5, 997)
    def check(n, m):
        weights = matrix(*resize_axes((n,), (m,), **options))
        x, g = (np.random.default_rng(k).standard_normal((2, k, 3)).astype(dtype) for k in (n, m))
        resize = functools.partial(jaxops.resize, size=(m,), **options)
        expected = (weights @ x).astype(dtype), (weights.T @ g).astype(dtype)
        assert_close(jax_vjp(resize, x, g), expected)

    with jax.enable_x64(dtype == np.float64):
        check()


def test_a_formula_is_exact_far_along_an_axis():
    """Float32 coordinates would be off by a quarter of a sample here."""
    x = np.random.default_rng(0).standard_normal((2, 2_400_001), np.float32)
    resize = functools.partial(jaxops.resize, size=(3, 900_000), method="cubic", layout="HW")
    assert "jaxops_formula" in str(jax.make_jaxpr(resize)(x))
    assert_close(resize(x), resize(x, implementation="native"))


def test_a_formulas_long_sums_do_not_drift(no_tables):
    resize = functools.partial(jaxops.resize, size=1_000_003, layout="W")
    _, gradient = jax_vjp(resize, np.float32([0]), np.full(1_000_003, 0.1, np.float32))
    assert_close(gradient, np.float32([100_000.3]), tolerance=5e-6)


def test_a_formula_passes_no_nan_through_a_weight_of_zero(no_tables):
    x = np.where(np.arange(50_000) % 2, np.nan, 1).astype(np.float32)
    assert_equal(jaxops.resize(x, 150_000, "lanczos3", layout="W")[1::3], x)


def test_a_formula_transforms_like_a_table(no_tables):
    x = np.random.default_rng(0).standard_normal((7, 3), np.float32)

    def hessians(implementation):
        options = {"layout": "W", "implementation": implementation}
        hessian = jax.hessian(lambda x: (jaxops.resize(x, 12, "cubic", **options) ** 3).sum())
        return jax.jit(jax.vmap(hessian, 1))(x)

    assert_close(hessians(None), hessians("native"))


def test_a_clip_leaves_no_table_in_its_program():
    """JAX keeps the program of every length that it has seen."""
    resize = functools.partial(jaxops.resize, size=480_000, method="cubic", layout="W")
    assert len(jax.jit(resize).lower(np.zeros(1_250_001, np.float32)).as_text()) < 1 << 20


def test_tables_are_kept_up_to_a_size_and_then_computed_again(monkeypatch, traced_memory):
    monkeypatch.setattr(cache, "MAX_BYTES", 8 << 20)
    lengths = range(125_001, 125_021, 2)  # each has 5 MB of tables

    def resize(x):
        return jaxops.resize(x, 48_000, "cubic", layout="W", implementation="native")

    x = np.random.default_rng(0).standard_normal(lengths[0], np.float32)
    expected = resize(x)
    for n in lengths:
        resize(np.zeros(n, np.float32))
    gc.collect()
    assert traced_memory()[0] < 2 * cache.MAX_BYTES
    assert_equal(jax.jit(lambda x: resize(x))(x), expected)  # lowers the first plan again


@pytest.mark.parametrize(
    ("shape", "layout"), [((1, TEN_MINUTES, 2), "NWC"), ((1, 3, 4000, 6000), "NCHW")]
)
def test_the_mean_of_a_recording_or_a_photo_is_accurate(shape, layout):
    x = np.random.default_rng(0).random(shape, np.float32)
    x += 1000
    spatial = tuple(i for i, name in enumerate(layout) if name in "HW")
    exact = np.float32(x.mean(spatial, np.float64, keepdims=True))
    y = jaxops.adaptive_avg_pool(x, 1, layout=layout, implementation="native")
    assert_close(y, exact, tolerance=5e-6)
