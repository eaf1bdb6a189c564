"""Child processes, for what is fixed once JAX has started."""

import os
import subprocess
import sys
from pathlib import Path


def run(*arguments, **environment):
    """Runs Python with more in its environment, and returns what it printed. It must succeed."""
    done = subprocess.run(
        [sys.executable, *arguments],
        env=os.environ | environment,
        cwd=Path(__file__).parents[2],
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout
