"""Builds and imports with tools and libraries that do not fit."""

import shutil
import subprocess
import sys
import tomllib
from pathlib import Path

import jax
import pytest

import jaxops
from jaxops import backends
from tests.support.processes import run

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())


# A handler that claims to be compiled for FFI version MAJOR.MINOR.
STUB_HANDLER = """
#include "xla/ffi/api/c_api.h"
extern "C" XLA_FFI_Error* handler(XLA_FFI_CallFrame* frame) {
  auto* metadata = reinterpret_cast<XLA_FFI_Metadata_Extension*>(frame->extension_start)->metadata;
  *metadata = {XLA_FFI_Metadata_STRUCT_SIZE,
               {XLA_FFI_Api_Version_STRUCT_SIZE, nullptr, MAJOR, MINOR}};
  return nullptr;
}
"""


@pytest.mark.parametrize(
    ("major", "minor", "is_accepted"),
    [
        pytest.param("XLA_FFI_API_MAJOR", "XLA_FFI_API_MINOR - 1", True, id="jaxlib upgraded"),
        pytest.param("XLA_FFI_API_MAJOR", "XLA_FFI_API_MINOR + 1", False, id="jaxlib downgraded"),
        pytest.param(0, 0, False, id="below XLA's minimum"),
    ],
)
def test_only_an_ffi_version_that_xla_rejects_is_refused(major, minor, is_accepted, tmp_path):
    library = tmp_path / "handler.so"
    command = ["c++", "-shared", "-fPIC", f"-I{jax.ffi.include_dir()}", "-xc++", "-", "-o", library]
    command += [f"-DMAJOR={major}", f"-DMINOR={minor}"]
    subprocess.run(command, input=STUB_HANDLER, text=True, check=True)
    script = f"""
import ctypes, types, jax
from jaxops import backends
handlers = {{"stub": jax.ffi.pycapsule(ctypes.CDLL({str(library)!r}).handler)}}
try:
    backends.register("cpu", types.SimpleNamespace(handlers=handlers, version="0"))
except ImportError as error:
    print(error)
print(jax.numpy.arange(4).sum())
"""
    *message, result = run("-c", script).splitlines()
    assert result == "6"  # JAX starts in either case
    if is_accepted:
        assert not message
    else:
        assert "Minimum supported API version" in message[0]
        assert message[-1].strip() == backends.REBUILD_COMMAND


def test_the_import_needs_no_private_function_of_jaxlib(monkeypatch):
    monkeypatch.delattr("jaxlib._jax.register_custom_call_target")
    registered = []
    monkeypatch.setattr(
        jax.ffi, "register_ffi_target", lambda name, *_, **__: registered.append(name)
    )
    backends.register("cpu", backends.MODULES["cpu"])
    assert set(registered) > set(backends.MODULES["cpu"].handlers)


def test_a_build_with_fewer_instruction_sets_runs_the_best_that_it_has(tmp_path, monkeypatch):
    shutil.copytree(
        ROOT / "jaxops", tmp_path / "jaxops", ignore=shutil.ignore_patterns("_cpu_avx*")
    )
    monkeypatch.delenv("JAXOPS_CPU", raising=False)
    script = f"""
import sys
sys.path.insert(0, {str(tmp_path)!r})
sys.meta_path = [finder for finder in sys.meta_path if "Scikit" not in type(finder).__name__]
import jaxops, numpy
print(jaxops.backends.MODULES["cpu"].__name__, jaxops.max_pool(numpy.arange(4), 4, 1, layout="W"))
"""
    assert run("-c", script).split() == ["jaxops._cpu_baseline", "[3]"]


def test_an_old_nvcc_fails_before_anything_is_compiled(tmp_path):
    nvcc = tmp_path / "nvcc"
    nvcc.write_text("#!/bin/sh\necho 'Cuda compilation tools, release 11.8, V11.8.89'\n")
    nvcc.chmod(0o755)
    options = [f"-DPython_EXECUTABLE={sys.executable}", "-DJAXOPS_CUDA=ON"]
    command = ["cmake", "-S", ROOT, "-B", tmp_path / "build", f"-DCMAKE_CUDA_COMPILER={nvcc}"]
    done = subprocess.run([*command, "-GNinja", *options], capture_output=True, text=True)
    message = " ".join(done.stderr.split())
    assert done.returncode and "need nvcc 12.0 or later" in message and "is 11.8" in message
    assert "JAXOPS_NVCC=wheels" in message and "-DJAXOPS_CUDA=OFF" in message


def test_the_modules_are_built_from_this_version():
    assert PYPROJECT["project"]["version"] == backends.VERSION == jaxops.__version__


def test_pip_builds_against_the_oldest_jaxlib_that_it_accepts():
    (pin,) = (name for name in PYPROJECT["build-system"]["requires"] if name.startswith("jaxlib=="))
    assert pin.replace("==", ">=") in PYPROJECT["project"]["dependencies"]


def test_the_install_page_gives_the_rebuild_command():
    assert backends.REBUILD_COMMAND in (ROOT / "docs" / "install.md").read_text()
