"""Runs the CUDA sources on the host, under AddressSanitizer and UBSan. See docs/cuda.md.

With the back end "cpu" it does the same for the CPU sources, built for vectors of 64 bytes.
"""

import fcntl
import importlib.util
import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
FOLDER = ROOT / "_build" / f"emulator-{sys.implementation.cache_tag}"
MODULE = FOLDER / "cuda.so"

ACTIVE = "JAXOPS_EMULATOR" in os.environ
"""Whether this process was started with `environment()`."""


def build(backend="cuda"):
    """Compiles what has changed."""
    python = f"-DPython_EXECUTABLE={sys.executable}"
    source = Path(__file__).parent
    configure = ["-S", source, "-B", FOLDER, "-GNinja", "--log-level=WARNING", python]
    FOLDER.mkdir(parents=True, exist_ok=True)
    with (FOLDER / "lock").open("w") as lock:  # several test processes may get here at once
        fcntl.flock(lock, fcntl.LOCK_EX)
        make = ["--build", FOLDER, "--target", backend, "--parallel", os.cpu_count()]
        for arguments in (configure, make):
            subprocess.run(["cmake", *map(str, arguments)], check=True)


def environment(backend="cuda"):
    """The environment of a Python process that is to use the emulator."""
    return os.environ | {
        "JAXOPS_EMULATOR": backend,
        "JAX_PLATFORMS": "cpu",
        "LD_PRELOAD": ":".join((FOLDER / "preload.txt").read_text().splitlines()),
        # The sanitizer's allocator serves all of Python and XLA, so it is set to be quick.
        "ASAN_OPTIONS": "detect_leaks=0:malloc_context_size=0:quarantine_size_mb=1:redzone=64:"
        "alloc_dealloc_mismatch=0:new_delete_type_mismatch=0:allocator_release_to_os_interval_ms=-1",
    }


def install():
    """Puts the emulator in place of the CPU kernels. Call it before jaxops is imported."""
    assert "jaxops" not in sys.modules
    path = MODULE.with_stem(os.environ["JAXOPS_EMULATOR"])
    spec = importlib.util.spec_from_file_location("_emulator", path)
    module = importlib.util.module_from_spec(spec)
    for name in module.instruction_sets:
        sys.modules[f"jaxops._cpu_{name}"] = module


def pytest_command(*arguments):
    # A sanitizer ends the process, so its report must not go to a captured file descriptor.
    return [sys.executable, "-m", "pytest", "--capture=sys", "-m", "kernels", *arguments]
