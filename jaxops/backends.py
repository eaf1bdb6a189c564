"""Finds the native modules and registers their handlers with XLA. No JAX back end is started."""

import importlib
import importlib.util
import os
from pathlib import Path
from types import ModuleType

import jax

from jaxops.cuda_compatibility import get_incompatibility

# The platform names of JAX's lowering rules and of XLA's handler registry.
_XLA_PLATFORMS = {"cpu": "cpu", "cuda": "CUDA"}

REBUILD_COMMAND = (
    "pip install cmake ninja pybind11 scikit-build-core && pip install --no-build-isolation -e ."
)
"""Builds jaxops against the headers of the installed jaxlib, where pip would use the pinned one."""


def _exists(name: str) -> bool:
    return importlib.util.find_spec(f"{__package__}.{name}") is not None


def _find(name: str) -> ModuleType | None:
    return importlib.import_module(f"{__package__}.{name}") if _exists(name) else None


def _cpu_module() -> ModuleType:
    """The module for the best set that the build and this processor have, or for $JAXOPS_CPU."""
    baseline = _find("_cpu_baseline")
    if baseline is None:
        raise ImportError(
            f"jaxops has no CPU kernels in {Path(__file__).parent}. In a source checkout, run "
            "`python build.py`, or leave the checkout to use the installed package."
        )
    supported = [name for name in baseline.instruction_sets if _exists(f"_cpu_{name}")]
    chosen = os.environ.get("JAXOPS_CPU", supported[0]).lower()
    if chosen not in supported:
        raise ImportError(
            f"JAXOPS_CPU must be one of {supported} for this processor and build, got {chosen!r}"
        )
    return importlib.import_module(f"{__package__}._cpu_{chosen}")


def _check_ffi_version(platform: str, module: ModuleType) -> None:
    """Raises ImportError if XLA rejects the FFI version that `module` was compiled for.

    `jax.ffi` defers registration until a back end starts, when a rejection makes all of JAX fail.
    XLA does not publish the oldest version that it accepts, so one handler is registered at once.
    """
    try:
        from jaxlib._jax import register_custom_call_target
    except ImportError:  # a later jaxlib may move this private function, and XLA still checks
        return
    target, handler = next(iter(module.handlers.items()))
    try:
        register_custom_call_target(f"{target}_{platform}_probe", handler, "Host", api_version=1)
    except jax.errors.JaxRuntimeError as error:
        raise ImportError(
            f"The installed jaxlib rejects this build of jaxops: {error}\n"
            f"To build against this jaxlib, run in a checkout of jaxops:\n    {REBUILD_COMMAND}"
        ) from error


def exported_name(target: str, version: str) -> str:
    """A handler's name in an export. Another version has none by it, as XLA's error then shows."""
    return f"{target}_of_version_{version}"


def register(platform: str, module: ModuleType) -> None:
    _check_ffi_version(platform, module)
    for target, handler in module.handlers.items():
        for name in (target, exported_name(target, module.version)):
            jax.ffi.register_ffi_target(name, handler, platform=_XLA_PLATFORMS[platform])


def _load() -> dict[str, ModuleType]:
    found = {"cpu": _cpu_module(), "cuda": _find("_cuda")}
    modules = {platform: module for platform, module in found.items() if module}
    for platform, module in modules.items():
        register(platform, module)
    return modules


MODULES = _load()
"""The native module for each platform that has one."""

VERSION: str = MODULES["cpu"].version


def obstacle(platform: str) -> str | None:
    """Why no kernel can run on `platform`, and the remedy. None if the kernels can."""
    if platform not in _XLA_PLATFORMS:
        return "there are kernels only for CPUs and NVIDIA GPUs"
    if platform not in MODULES:
        return (
            "jaxops was installed without its CUDA kernels. Install it again with nvcc on the "
            "PATH, or with JAXOPS_NVCC=wheels set to fetch NVIDIA's compiler"
        )
    return get_incompatibility(MODULES[platform]) if platform == "cuda" else None


def export_checks() -> list[jax.export.DisabledSafetyCheck]:
    """The `disabled_checks` with which `jax.export.export` accepts the kernels.

    What it exports then runs only where this version of jaxops has been imported. With
    `implementation="reference"` it needs no such list, and runs anywhere.

    Example:
        >>> pool = jax.jit(lambda x: jaxops.avg_pool(x, 2, 2))
        >>> images = jax.ShapeDtypeStruct(jax.export.symbolic_shape("b, 8, 8, 3"), jnp.float32)
        >>> saved = jax.export.export(pool, disabled_checks=jaxops.export_checks())(images)
        >>> saved.call(jnp.ones((5, 8, 8, 3))).shape
        (5, 4, 4, 3)
    """
    names = (exported_name(target, VERSION) for target in MODULES["cpu"].handlers)
    return [jax.export.DisabledSafetyCheck.custom_call(name) for name in names]
