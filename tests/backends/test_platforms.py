"""Platforms where no kernel can run, and the caches in front of the kernels."""

import functools
import gc
import re
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from jaxops import backends
from jaxops.cuda_compatibility import get_incompatibility
from jaxops.primitive import lowering
from tests.cases import pooling, typical, unpooling
from tests.cases.record import hostile
from tests.support.checks import assert_close
from tests.support.compare import evaluate
from tests.support.stand_in import cuda_module

HARD = [
    pooling.maximum((2, 5, 6, 2), 2, 3, 4, values=hostile),  # windows with no cell
    pooling.maximum((1, 19, 20, 1), 17, 2, 1, "bfloat16"),  # winners that need more than a byte
    pooling.maximum((1, 3, 4, 9, 2), (2, 2, 3), 2, 1, dilation=(1, 1, 2), ceil_mode=True),
    pooling.maximum((2, 5, 6, 2), 3, 2, 4, values=hostile, ties="all", dilation=2),
    unpooling.unpool((2, 9, 3), (4,), "float16"),
]


def lowered(case, implementation, platform):
    arrays = case.arrays()
    tangents = [arrays[i] for i in case.differentiated]
    y = jax.tree.leaves(jax.eval_shape(case, *arrays))[0]
    cotangent = case.rng().standard_normal(y.shape).astype(y.dtype) if tangents else None
    traced = jax.jit(functools.partial(evaluate, case, implementation)).trace(
        arrays, tangents, cotangent
    )
    return traced.lower(lowering_platforms=(platform,)), (arrays, tangents, cotangent)


@pytest.mark.parametrize("case", [*typical.CASES, *HARD], ids=repr)
@pytest.mark.filterwarnings("ignore:jaxops was installed without")
def test_a_platform_with_no_kernels_gets_the_same_numbers(case, monkeypatch):
    platform = "cpu" if jax.default_backend() == "cpu" else "cuda"
    native, arguments = lowered(case, "native", platform)
    monkeypatch.delitem(backends.MODULES, platform)
    fallback, _ = lowered(case, None, platform)
    assert "@jaxops_" in native.as_text() and "@jaxops_" not in fallback.as_text()
    assert_close(fallback.compile()(*arguments), native.compile()(*arguments))


@pytest.mark.parametrize("platform", ["tpu", "rocm", "cuda"])
def test_native_is_refused_where_there_are_no_kernels(platform, monkeypatch):
    monkeypatch.delitem(backends.MODULES, "cuda", raising=False)
    with pytest.raises(ValueError, match=f"implementation='native' needs .* is for {platform}"):
        lowered(typical.ENGINES[0], "native", platform)


def test_a_missing_cuda_module_gives_one_warning_with_the_remedy(monkeypatch):
    monkeypatch.delitem(backends.MODULES, "cuda", raising=False)
    lowering._warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        lowered(typical.ENGINES[2], None, "tpu")
        lowered(typical.ENGINES[2], "reference", "cuda")
        assert not caught
        for case in typical.ENGINES[2:4]:
            assert "@jaxops_" not in lowered(case, None, "cuda")[0].as_text()
    (warning,) = caught
    assert "JAXOPS_NVCC=wheels" in str(warning.message)


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"driver": 12080, "devices": [90]}, r"with CUDA 13\.0, but the NVIDIA driver .* 12\.8"),
        ({"driver": 13000, "devices": [90, 70]}, r"75-real, 80, 90-real, but a GPU has .* 7\.0"),
        ({"driver": 13000, "toolkit": 13020, "devices": [120]}, "compile the PTX .*TURES=120"),
    ],
)
def test_an_old_driver_or_gpu_gets_the_reference_and_one_warning(machine, cause, monkeypatch):
    monkeypatch.setitem(backends.MODULES, "cuda", cuda_module(**machine))
    lowering._warn_once.cache_clear()
    with pytest.warns(UserWarning, match=cause) as caught:
        for case in typical.ENGINES[2:5]:
            assert "@jaxops_" not in lowered(case, None, "cuda")[0].as_text()
    assert len(caught) == 1
    with pytest.raises(ValueError, match=f"implementation='native' needs .*{cause}"):
        lowered(typical.ENGINES[2], "native", "cuda")


def test_a_driver_of_the_same_major_version_gets_the_kernels(monkeypatch):
    monkeypatch.setitem(backends.MODULES, "cuda", cuda_module(13000, toolkit=13020, devices=[75]))
    assert "@jaxops_" in lowered(typical.ENGINES[2], None, "cuda")[0].as_text()


@pytest.mark.parametrize(
    ("architectures", "machine_code", "ptx", "unsupported"),
    [
        ("75-real:80:100-real:120-real", [75, 80, 89, 100, 103, 121], [90, 110, 130], [70]),
        ("86-real:90-real", [86, 89, 90], [], [80, 100]),
        ("80-virtual", [], [80, 90], [75]),
        ("100a", [100], [], [103, 120]),
        ("100f-virtual", [], [100, 103], [120]),
    ],
)
def test_ptx_needs_a_driver_as_new_as_the_toolkit(architectures, machine_code, ptx, unsupported):
    def get_supported(driver):
        return [
            device
            for device in machine_code + ptx + unsupported
            if not get_incompatibility(cuda_module(driver, 13020, [device], architectures))
        ]

    assert get_supported(driver=13010) == machine_code
    assert get_supported(driver=13020) == machine_code + ptx


@pytest.mark.cuda_module
def test_the_cuda_module_describes_its_build():
    module = backends.MODULES["cuda"]
    assert module.get_toolkit_version() >= 12000
    assert re.fullmatch(r"(\d+[af]?(-real|-virtual)?:)+", f"{module.get_architectures()}:")
    assert module.get_driver_version() > 0 or module.get_compute_capabilities() == []
    assert get_incompatibility(module) is None


def test_every_cache_is_bounded():
    kind = type(functools.cache(id))
    caches = [c for c in gc.get_objects() if type(c) is kind and "jaxops" in str(c.__module__)]
    assert len(caches) > 10
    assert [cache for cache in caches if cache.cache_parameters()["maxsize"] is None] == []


def test_a_cached_call_follows_the_configuration():
    x, mask = np.ones((1, 3, 3, 1)), np.ones((3, 3))

    def observed():
        plan = jax.jit(lambda: jaxops.mask_conv(x, x[:, :1, :1], mask)).trace().jaxpr
        return jaxops.resize(x.astype(np.uint8), (2, 2), dtype=float).dtype, "HIGHEST" in str(plan)

    assert observed() == (np.float32, False)
    with jax.enable_x64(), jax.default_matmul_precision("highest"):
        assert observed() == (np.float64, True)
    assert observed() == (np.float32, False)


def test_options_that_compare_equal_are_told_apart():
    def crop(size, fill):
        return jaxops.roi_copy(jnp.ones(1), -1, size, fill=fill, layout="W")

    assert [np.signbit(crop(1, fill)[0]) for fill in (0.0, -0.0)] == [False, True]
    for size in (1.0, True):
        with pytest.raises(TypeError, match="roi_copy: size must hold integers"):
            crop(size, 0.0)


def test_a_repeated_call_is_not_traced_again():
    x = jnp.ones((1, 4, 4, 1))
    jaxops.roi_copy(x, [-1, 0], [2, 2], fill=float("nan"))
    with jax.no_tracing():
        assert np.isnan(jaxops.roi_copy(x, (-1, 0), np.array([2, 2]), fill=float("nan"))).any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda x: jaxops.max_pool([[1.0]], 2, 2), "max_pool: x must be an array, got list"),
        (lambda x: jaxops.max_pool(None, 2, 2), "max_pool: x must be an array, got NoneType"),
        (lambda x: jaxops.max_pool(x, {2}, 2), "max_pool: window_shape cannot be a set"),
        (lambda x: jax.jit(jaxops.max_pool)(x, 2, 2), "max_pool: window_shape must be static"),
        (lambda x: jaxops.max_pool(x, 2), "max_pool.* missing .*'strides'"),
        (lambda x: jaxops.max_pool(x, 2, 2, stride=2), "max_pool.* unexpected .*'stride'"),
        (lambda x: jaxops.max_pool(x, 2, 2, strides=2), "max_pool.* multiple values .*'strides'"),
        (lambda x: jaxops.max_pool(x, 2, 2, 0, 1), "max_pool.* positional arguments but 5"),
    ],
)
def test_a_miscall_names_the_function(call, message):
    with pytest.raises(TypeError, match=message):
        call(jnp.ones((1, 4, 4, 1)))
