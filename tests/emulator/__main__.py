"""python -m tests.emulator [pytest arguments]: runs the tests marked `kernels` under emulation."""

import subprocess
import sys

from tests.emulator import ROOT, build, environment, pytest_command

build()
sys.exit(subprocess.run(pytest_command(*sys.argv[1:]), env=environment(), cwd=ROOT).returncode)
