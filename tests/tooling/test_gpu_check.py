"""The parts of `python build.py gpu-check` that need no card."""

import json
import re
import sys
import sysconfig

import pytest

from benchmarks.__main__ import parse
from benchmarks.harness import jobs, targets
from tools import commands, gpu_check, modules
from tools.commands import Command


def python(code):
    return Command([sys.executable, "-u", "-c", code])


def test_each_command_keeps_its_own_outcome(tmp_path, monkeypatch):
    monkeypatch.setattr(commands, "GRACE_SECONDS", 0.1)
    stubborn = "import signal; signal.signal(2, signal.SIG_IGN); print('begun'); signal.pause()"
    started = {
        "hangs": python(stubborn),
        "passes": python("print('fine')")._replace(evidence=["fine"]),
        "proves nothing": python("print('fine')")._replace(evidence=["fine", "passed"]),
        "fails": python("raise SystemExit('broken')"),
        "refuses": python("print('no such device')")._replace(refusal="no such"),
        "missing": Command([tmp_path / "no-such-program"]),
    }
    outcomes = commands.run_together(started, 3, tmp_path / "log", tmp_path)
    assert outcomes["hangs"] == {"status": "timed out", "tail": ["begun"]}
    assert outcomes["passes"] == {"status": "passed", "tail": ["fine"]}
    assert outcomes["fails"] == {"status": "failed", "tail": ["broken"]}
    assert outcomes["proves nothing"]["status"] == "failed"
    assert outcomes["missing"]["status"] == "failed"
    assert outcomes["refuses"]["status"] == "not run"
    assert "=== fails\nbroken" in (tmp_path / "log").read_text()


@pytest.fixture
def check(tmp_path, monkeypatch):
    """Runs stages that only exit, and gives the exit status and which stages stand as passed."""

    def run(*stages, failing=None, sources="a"):
        def stand_in(name, stage):
            command = python(f"raise SystemExit({name == failing})")
            return stage._replace(commands=lambda options: {name: command})

        every = {name: stand_in(name, stage) for name, stage in gpu_check._STAGES.items()}
        monkeypatch.setattr(gpu_check, "_STAGES", every)
        monkeypatch.setattr(modules, "hash_sources", lambda root: sources)
        status = gpu_check.main([*stages, "--rehearse", "-o", str(tmp_path)])
        report = json.loads((tmp_path / "gpu-check.json").read_text())
        return status, {name: stage["passed"] for name, stage in report["stages"].items()}

    return run


def test_a_failed_stage_loses_no_other(check, tmp_path):
    stages = {"build": True, "cases": False, "sanitize": True, "headline": True}
    assert check(failing="cases") == (1, stages)
    assert {path.name for path in tmp_path.iterdir()} == {"gpu-check.json", "gpu-check.log"}


def test_a_build_that_once_passed_is_not_trusted(check):
    assert check("build") == (0, {"build": True})
    assert check("cases", failing="build") == (1, {"build": False})


def test_nothing_runs_on_a_failed_build(check):
    assert check(failing="build") == (1, {"build": False})


def test_runs_add_up_until_the_sources_change(check):
    assert check("tests", "build") == (0, {"build": True, "tests": True})
    assert check("sanitize") == (0, {"build": True, "tests": True, "sanitize": True})
    assert check("sanitize", sources="b") == (0, {"build": True, "sanitize": True})


def test_the_stages_time_a_row_for_every_target_of_a_card(monkeypatch):
    monkeypatch.setattr(jobs, "ON_GPU", True)
    options, rows = gpu_check._parse([]), []
    for stage in gpu_check._STAGES.values():
        if command := stage.commands(options).get("benchmarks"):
            chosen = parse([str(word) for word in command.arguments[3:]])
            rows += filter(chosen.pattern.search, jobs.SUITES[chosen.command].jobs(chosen))
    held = [targets.of_row(row, on_gpu=True) for row in rows]
    for device, pattern, wanted in targets._TARGETS:
        assert device != "gpu" or any(found is wanted for found in held), pattern
    for start, *_ in targets._H100_TIMES:
        for passes in ("fwd", "f\\+b"):
            assert any(re.fullmatch(f"{start}.*{passes}", row) for row in rows)


def test_the_hash_follows_names_and_contents(tmp_path):
    (tmp_path / "cuda").mkdir()
    kernel = tmp_path / "cuda" / "a.cu"
    hashes = set()
    for change in (
        kernel.touch,
        lambda: kernel.write_text("x"),
        lambda: kernel.rename(kernel.with_stem("b")),
    ):
        change()
        hashes.add(modules.hash_sources(tmp_path))
    assert len(hashes) == 3


@pytest.fixture
def archive(tmp_path):
    """The modules of a checkout in `tmp_path / "builder"`, which has a copy in `"runner"`."""
    for name in ("builder", "runner"):
        (tmp_path / name / "jaxops").mkdir(parents=True)
        (tmp_path / name / "CMakeLists.txt").write_text("sources")
    for suffix in (sysconfig.get_config_var("EXT_SUFFIX"), ".another-python.so"):
        (tmp_path / "builder" / "jaxops" / f"_cuda{suffix}").write_text(suffix)
    modules.save_modules(tmp_path / "builder", tmp_path / "modules.zip")
    return tmp_path / "modules.zip"


def test_saved_modules_are_installed_in_another_checkout(archive, tmp_path):
    modules.install_modules(tmp_path / "runner", archive)
    suffix = sysconfig.get_config_var("EXT_SUFFIX")
    installed = {path.name: path.read_text() for path in (tmp_path / "runner/jaxops").iterdir()}
    assert installed == {f"_cuda{suffix}": suffix}


def test_modules_of_other_sources_are_rejected(archive, tmp_path):
    (tmp_path / "runner" / "CMakeLists.txt").write_text("edited sources")
    with pytest.raises(SystemExit, match="was built from the sources"):
        modules.install_modules(tmp_path / "runner", archive)


def test_modules_of_another_python_are_rejected(archive, tmp_path, monkeypatch):
    monkeypatch.setattr(modules, "_SUFFIX", ".third-python.so")
    with pytest.raises(SystemExit, match=r"no module that ends in \.third-python\.so"):
        modules.install_modules(tmp_path / "runner", archive)
