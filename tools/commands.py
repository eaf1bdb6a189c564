"""Runs commands side by side, under one time limit."""

import contextlib
import os
import re
import signal
import subprocess
import tempfile
import time
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple, TypedDict

GRACE_SECONDS = 6
"""The part of the limit in which an interrupted command may still print what it found."""
_TAIL_LINES = 12


class Command(NamedTuple):
    arguments: Sequence[object]
    environment: Mapping[str, str] = {}
    """Added to this process's."""
    evidence: Sequence[str] = ()
    """Regular expressions that the output must contain, where a status of 0 proves too little."""
    refusal: str | None = None
    """A regular expression for the output of a tool that cannot work on this machine."""


class Outcome(TypedDict):
    status: str
    """`"passed"`, `"failed"`, `"timed out"` or `"not run"`."""
    tail: list[str]
    """The last lines of the output, which is all in the log."""


def run_together(
    commands: Mapping[str, Command], seconds: float, log: Path, cwd: Path
) -> dict[str, Outcome]:
    """Adds each command's output to `log`."""
    with tempfile.TemporaryDirectory() as folder:
        paths = {name: Path(folder, name) for name in commands}
        codes = _run(commands, seconds, paths, cwd)
        outputs = {name: path.read_text(errors="replace") for name, path in paths.items()}
    with log.open("a") as file:
        file.writelines(f"\n=== {name}\n{output}" for name, output in outputs.items())
    return {name: _outcome(commands[name], codes[name], outputs[name]) for name in commands}


def _outcome(command: Command, code: int | None, output: str) -> Outcome:
    if command.refusal and re.search(command.refusal, output):
        status = "not run"
    elif code is None:
        status = "timed out"
    else:
        proven = all(re.search(pattern, output) for pattern in command.evidence)
        status = "passed" if code == 0 and proven else "failed"
    return {"status": status, "tail": [line[:200] for line in output.splitlines()[-_TAIL_LINES:]]}


def _run(
    commands: Mapping[str, Command], seconds: float, logs: Mapping[str, Path], cwd: Path
) -> dict[str, int | None]:
    """Gives each exit status, or None for a command that ran out of time.

    It leaves no process behind, so that a command that hangs cannot slow those that follow.
    """
    deadline = time.monotonic() + seconds
    processes = {}
    try:
        for name, command in commands.items():
            with logs[name].open("w") as log:
                try:
                    processes[name] = subprocess.Popen(
                        list(map(str, command.arguments)),
                        stdin=subprocess.DEVNULL,
                        stdout=log,
                        stderr=subprocess.STDOUT,
                        cwd=cwd,
                        env={**os.environ, **command.environment},
                        start_new_session=True,
                    )
                except OSError as error:
                    print(error, file=log)
        late = [name for name, p in processes.items() if not _ends(p, deadline - GRACE_SECONDS)]
        for name in late:
            _signal(processes[name], signal.SIGINT)
        for name in late:
            _ends(processes[name], deadline)
    finally:
        for process in processes.values():
            _signal(process, signal.SIGKILL)
            process.wait()
    codes = {name: None if name in late else p.returncode for name, p in processes.items()}
    return dict.fromkeys(commands, 127) | codes


def _ends(process: subprocess.Popen[bytes], deadline: float) -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        process.wait(max(deadline - time.monotonic(), 0))
    return process.returncode is not None


def _signal(process: subprocess.Popen[bytes], number: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(process.pid, number)
