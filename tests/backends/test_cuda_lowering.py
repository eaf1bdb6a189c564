"""What a computation for a GPU is lowered to. This needs neither a GPU nor the CUDA module."""

import functools
import re

import jax
import jax.numpy as jnp
import pytest

import jaxops
from jaxops import backends
from jaxops.engines import choice
from tests.cases import CASES
from tests.support.stand_in import cuda_module

FIRST_OF_EACH = {case.op: case for case in reversed(CASES)}.values()
NATIVE = {"implementation": "native"}


@pytest.fixture
def with_cuda(monkeypatch):
    monkeypatch.setitem(backends.MODULES, "cuda", cuda_module())
    jax.clear_caches()
    yield
    jax.clear_caches()


def lowered(function, *arrays, platform="cuda"):
    return jax.jit(function).trace(*arrays).lower(lowering_platforms=(platform,)).as_text()


def targets(text):
    return set(re.findall(r"custom_call @(jaxops_\w+)", text))


@pytest.mark.parametrize("case", FIRST_OF_EACH, ids=lambda case: case.op)
def test_both_passes_are_custom_calls(case, with_cuda):
    def both(*arrays):
        if not case.differentiated:
            return case(*arrays)
        function, primals = case.as_function(arrays)
        y, pullback = jax.vjp(function, *primals)
        return pullback(y)

    with case.x64():
        found = targets(lowered(both, *case.arrays()))
        assert found == targets(lowered(both, *case.arrays(), platform="cpu"))
    assert set() < found <= set(backends.MODULES["cpu"].handlers)


@pytest.mark.parametrize(
    ("function", "scratch"),
    [
        (lambda x: jaxops.max_pool(x, 3, 2, **NATIVE), None),
        (lambda x: jaxops.adaptive_max_pool(x, 1, **NATIVE), 64 * 8 * 16),  # 64 parts of 8 channels
        (lambda x: jaxops.resize(x, (8, 8), "lanczos3"), 8 * 128 * 8 * 4),  # the resized rows
    ],
    ids=["small windows", "global window", "two launches"],
)
def test_only_large_windows_get_scratch(function, scratch, with_cuda):
    text = lowered(function, jax.ShapeDtypeStruct((2, 128, 128, 8), jnp.float32))
    assert re.findall(r"tensor<2x(\d+)xui8>", text) == ([str(scratch)] if scratch else [])


def called(function, implementation=None, platform="cuda"):
    """The kernels of the forward pass alone, and of both passes."""
    f, x = functools.partial(function, implementation=implementation), jnp.ones((2, 24, 24, 8))
    texts = (lowered(g, x, platform=platform) for g in (f, lambda x: jax.vjp(f, x)[1](f(x))))
    return tuple(" ".join(sorted(targets(text))).replace("jaxops_", "") for text in texts)


def call(op, *arguments, **options):
    return lambda x, **more: getattr(jaxops, op)(x, *arguments, **options, **more)


@pytest.mark.parametrize(
    ("function", "forward", "both"),
    [
        (call("max_pool", 3, 2, 1), "", "maximum route"),
        (call("max_pool", 2, 2), "", "maximum route"),
        (call("max_pool", 9, 1), "maximum", "maximum route"),
        (call("max_pool", 2, 2, ties="all"), "maximum", "maximum ties"),
        (call("avg_pool", 2, 2, ceil_mode=True), "", ""),
        (call("avg_pool", 9, 1), "weighted", "weighted"),
        (call("adaptive_avg_pool", 1), "", ""),
        (call("adaptive_avg_pool", 7), "weighted", "weighted"),
        (call("resize", (48, 72), "nearest"), "", ""),
        (call("resize", (48, 48), "linear"), "weighted", "weighted"),
        (call("mask_propagate", 3, layout="NHWC"), "maximum", ""),
    ],
)
def test_cheap_work_is_left_to_xla_only_by_default_on_a_gpu(function, forward, both, with_cuda):
    assert called(function) == (forward, both)
    assert called(function, "native") == called(function, platform="cpu")
    assert called(function, "native")[0]


def test_the_table_decides(with_cuda, monkeypatch):
    monkeypatch.setitem(choice.LARGEST_FOR_XLA, "separate sums", {"cpu": 4})
    assert called(call("avg_pool", 2, 2))[0] == "weighted"
    assert called(call("avg_pool", 2, 2), platform="cpu")[0] == ""
    assert called(call("avg_pool", 3, 3), platform="cpu")[0] == "weighted"
