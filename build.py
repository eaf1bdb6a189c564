"""Builds the native modules in place, offline.

python build.py [-DNAME=VALUE ...]    options go to CMake
python build.py gpu-check [--help]    builds, tests, sanitizes and benchmarks on a card
"""

import runpy
import signal
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent


def build(options: list[str]) -> None:
    """Compiles every module and puts it in the `jaxops` folder."""
    folder = ROOT / "_build" / str(sys.implementation.cache_tag)
    python = f"-DPython_EXECUTABLE={sys.executable}"
    for arguments in (
        ["-S", ROOT, "-B", folder, "-GNinja", python, *options],
        ["--build", folder],
        ["--install", folder, "--prefix", ROOT],
    ):
        subprocess.run(["cmake", *map(str, arguments)], check=True)


def run_packaging_tool() -> None:
    """Hands `python -m build` over to the package of that name, which this file shadows."""
    sys.path = [entry for entry in sys.path if Path(entry).resolve() != ROOT]
    runpy.run_module("build", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    if __spec__ is not None:
        run_packaging_tool()
    elif sys.argv[1:2] == ["gpu-check"]:
        from tools import gpu_check

        # Being terminated must end the commands that it has started, as an interrupt does.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        sys.exit(gpu_check.main(sys.argv[2:]))
    else:
        build(sys.argv[1:])
