"""Everything that needs a card, offline: build, tests, compute-sanitizer and benchmarks.

The default stages take the most valuable checks first, and stop at the limit. The others run when
they are named. Every run starts with a build, which is quick if nothing has changed. To compile on
another machine, run `--save-modules ARCHIVE` there and pass `--modules ARCHIVE` here.

The folder gets gpu-check.json, gpu-check.log and each suite's rows in gpu-rows-SUITE.json. Runs of
different stages add up there, as long as the card and the native sources stay the same.
"""

import argparse
import json
import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from tools import modules
from tools.commands import GRACE_SECONDS, Command, run_together

ROOT = Path(__file__).resolve().parents[1]

_CORES = len(os.sched_getaffinity(0))
_SANITIZERS = ("memcheck", "racecheck", "initcheck", "synccheck")
# compute-sanitizer can exit with 0 when it has not even started the program.
_SANITIZED = (r"\d+ passed", r"SUMMARY: 0 (errors|hazards)")
_REFUSED = "Device not supported"
_NO_CARD = "none (a rehearsal on the CPU)"
_TABLE = "tests/operators/test_cases.py::test_matches_reference"
_SAMPLE = "tests/backends/test_gpu.py::test_a_sample_for_the_sanitizers"
_HEADLINE = "/gpu-|/3x3-large|^step/|^block/"
_OTHER_SUITES = ("models", "sampling", "pipelines", "regions", "density")


def _build(options: argparse.Namespace) -> dict[str, Command]:
    if options.modules:
        return {"build": Command([sys.executable, "-m", "tools.modules", options.modules])}
    architectures = "90-real" if options.save_modules else "native"
    cuda = [
        "JAXOPS_CUDA=ON",
        "JAXOPS_CUDA_LINEINFO=ON",
        f"JAXOPS_CUDA_ARCHITECTURES={architectures}",
    ]
    defines = [*(["JAXOPS_CUDA=OFF"] if options.rehearse else cuda), *options.define]
    return {"build": Command([sys.executable, "build.py", *(f"-D{d}" for d in defines)])}


def _environment(options: argparse.Namespace) -> dict[str, str]:
    return {
        # Named first, a GPU back end that cannot start is an error and not a run on the CPU.
        "JAX_PLATFORMS": "cpu" if options.rehearse else "cuda,cpu",
        # Each worker would otherwise claim three quarters of the card's memory.
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    }


def _pytest(options: argparse.Namespace, workers: int, *selection: str) -> Command:
    # Without usable CUDA kernels the operators would pass on their reference, with a warning.
    arguments = ["-q", "--tb=short", "--continue-on-collection-errors", "-Werror:jaxops"]
    arguments += ["-k", options.tests, "-n", str(workers), *selection]
    return Command([sys.executable, "-m", "pytest", *arguments], _environment(options))


def _cases(options: argparse.Namespace) -> dict[str, Command]:
    main = Command([sys.executable, "-m", "jaxops"], _environment(options))
    return {"main": main, "cases": _pytest(options, _CORES - 1, _TABLE)}


def _tests(options: argparse.Namespace) -> dict[str, Command]:
    others = ("-m", "(kernels or gpu) and not large", "--deselect", _TABLE)
    return {
        "tests": _pytest(options, _CORES * 3 // 4, *others),
        "large": _pytest(options, 0, "-m", "large", "tests/backends/test_gpu.py"),
    }


def _sanitize(tests: str, options: argparse.Namespace) -> dict[str, Command]:
    # Each buffer gets an allocation of its own, since XLA's pool would hide an overrun.
    environment = _environment(options) | {"XLA_PYTHON_CLIENT_ALLOCATOR": "platform"}
    pytest = _pytest(options, _CORES // len(_SANITIZERS), tests).arguments
    commands = {}
    for tool in _SANITIZERS:
        sanitizer = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1"]
        # XLA probes the driver with calls that may fail, and pytest's own process never calls it.
        sanitizer += ["--report-api-errors", "no", "--require-cuda-init", "no"]
        sanitizer += ["--target-processes", "all", "--print-limit", "20"]
        if tool != "initcheck":  # which must see XLA's kernels write our operands
            sanitizer += ["--kernel-name", "kns=jaxops"]
        commands[tool] = Command([*sanitizer, *pytest], environment, _SANITIZED, _REFUSED)
    return commands


def _benchmarks(suite: str, rows: str, options: argparse.Namespace) -> dict[str, Command]:
    command = [sys.executable, "-m", "benchmarks", suite, options.rows or rows]
    command += ["--peers", options.peers] if suite == "main" else []
    command += ["--output", options.output / f"gpu-rows-{suite}.json"]
    command += ["--processes", _CORES, "--resume"]
    queued = ["--queued"] if options.queued else []
    return {"benchmarks": Command(command + queued, _environment(options))}


class Stage(NamedTuple):
    commands: Callable[[argparse.Namespace], dict[str, Command]]
    share: int
    """Its share of the time that is left when it starts."""
    default: bool = True


_STAGES = {
    "build": Stage(_build, 3),
    "cases": Stage(_cases, 3),
    "sanitize": Stage(partial(_sanitize, _SAMPLE), 2),
    "headline": Stage(partial(_benchmarks, "main", _HEADLINE), 4),
    "tests": Stage(_tests, 4, default=False),
    "suite": Stage(partial(_benchmarks, "main", ""), 8, default=False),
    **{suite: Stage(partial(_benchmarks, suite, ""), 4, default=False) for suite in _OTHER_SUITES},
    "sanitize-all": Stage(partial(_sanitize, _TABLE), 4, default=False),
}


def _parse(arguments: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser("python build.py gpu-check", description=__doc__)
    add = parser.add_argument
    usual = [name for name, stage in _STAGES.items() if stage.default]
    add("stages", nargs="*", help=f"some of {', '.join(_STAGES)}; {', '.join(usual)} by default")
    add("-o", "--output", type=Path, help="a folder; benchmarks/results by default")
    add("--limit", type=float, default=525, help="seconds for all the stages together")
    add("--tests", default="", metavar="EXPRESSION", help="as pytest's -k")
    add("--rows", default="", metavar="PATTERN", help="the benchmarks' rows")
    add("--peers", default="all", help="the benchmarks' peers")
    add("--queued", action="store_true", help="time queues of calls, where CUPTI does not work")
    add("--rehearse", action="store_true", help="try the commands on the CPU")
    archive: dict[str, Any] = {"type": lambda text: Path(text).resolve(), "metavar": "ARCHIVE"}
    add("--save-modules", **archive, help="only build, for an H100 by default, into a zip file")
    add("--modules", **archive, help="use the modules in such a file, and compile nothing")
    add("-D", dest="define", action="append", default=[], metavar="NAME=VALUE", help="for CMake")
    options = parser.parse_args(arguments)
    if unknown := set(options.stages) - set(_STAGES):
        parser.error(f"stages must be among {', '.join(_STAGES)}, got {', '.join(unknown)}")
    options.stages = [name for name in _STAGES if name in ("build", *(options.stages or usual))]
    default = ROOT / ("_build/rehearsal" if options.rehearse else "benchmarks/results")
    options.output = (options.output or default).resolve()
    return options


def _card() -> str:
    query = ["nvidia-smi", "--query-gpu=name", "--format=csv,noheader"]
    found = shutil.which(query[0]) and subprocess.run(query, capture_output=True, text=True)
    if not found or found.returncode:
        sys.exit("gpu-check: nvidia-smi finds no card. --rehearse tries the commands on the CPU.")
    return found.stdout.splitlines()[0]


def _open(path: Path, card: str) -> dict[str, Any]:
    """The report so far. What was found with another card or other sources is dropped."""
    identity = {"card": card, "native_sources": modules.hash_sources(ROOT)}
    if path.exists() and identity.items() <= (earlier := json.loads(path.read_text())).items():
        return earlier
    path.parent.mkdir(parents=True, exist_ok=True)
    for stale in (*path.parent.glob("gpu-rows-*.json"), path.with_suffix(".log")):
        stale.unlink(missing_ok=True)
    return {**identity, "stages": {}}


def _passed(report: dict[str, Any], stage: str) -> bool:
    return stage in report["stages"] and report["stages"][stage]["passed"]


def main(arguments: Sequence[str]) -> int:
    options = _parse(arguments)
    if options.save_modules:
        subprocess.run(list(map(str, _build(options)["build"].arguments)), cwd=ROOT, check=True)
        modules.save_modules(ROOT, options.save_modules)
        return 0
    deadline = time.monotonic() + options.limit
    path = options.output / "gpu-check.json"
    report = _open(path, _NO_CARD if options.rehearse else _card())
    print(f"Card: {report['card']}\nNative sources: {report['native_sources']}", flush=True)

    for i, name in enumerate(options.stages):
        start, stage = time.monotonic(), _STAGES[name]
        shares = sum(_STAGES[later].share for later in options.stages[i:])
        seconds = max((deadline - start) * stage.share / shares, GRACE_SECONDS)
        outcomes = run_together(stage.commands(options), seconds, path.with_suffix(".log"), ROOT)
        passed = all(outcome["status"] == "passed" for outcome in outcomes.values())
        elapsed = round(time.monotonic() - start)
        selected = {
            key: getattr(options, key) for key in ("tests", "rows") if getattr(options, key)
        }
        report["stages"][name] = {
            "passed": passed,
            "seconds": elapsed,
            "only": selected,
            **outcomes,
        }
        path.write_text(json.dumps(report, indent=1) + "\n")
        for command, outcome in outcomes.items():
            print(
                f"\n{command}: {outcome['status']} ({elapsed} s)",
                *outcome["tail"],
                sep="\n  ",
                flush=True,
            )
        if name == "build" and not passed:
            break
    failed = [name for name in options.stages if not _passed(report, name)]
    print(f"\n{'Not passed: ' + ', '.join(failed) if failed else 'Passed'}. See {path}")
    return 1 if failed else 0
