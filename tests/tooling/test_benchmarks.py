"""The benchmarks' checks, verdicts and output. No time is asserted."""

import json
import os
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import jaxops
from benchmarks.__main__ import parse
from benchmarks.harness import compare, jobs, machine, record, report, targets, timing
from benchmarks.harness.agreement import difference
from benchmarks.harness.jitted import jitted
from benchmarks.harness.results import Results, Row
from benchmarks.suites import random_cases
from benchmarks.suites.operators import SUITE

STORED = Path(__file__).parents[2] / "benchmarks/results"
ONES = np.ones(100, np.float32)
BYTES = np.full(100, 9, np.uint8)


@pytest.mark.parametrize(
    ("ours", "theirs", "same"),
    [
        (ONES, ONES + 1e-6, True),
        (ONES, ONES * 1.01, False),
        (ONES, np.append(ONES[1:], np.float32("nan")), False),
        (ONES, ONES[:1], False),
        (ONES, BYTES // 9, False),
        (BYTES, BYTES + 1, True),
        (BYTES, BYTES + 3, False),
        (BYTES // 9, BYTES * 0, False),
        (np.arange(100), np.arange(100) + 1, False),
    ],
)
def test_only_the_same_result_counts(ours, theirs, same):
    assert (difference([ours], [theirs]) is None) == same


@pytest.mark.parametrize(
    ("name", "on_gpu", "others", "missed"),
    [
        ("resize/a/fwd", False, {"floor": 0.1, "jax": 9, "torch": 2.1}, []),
        ("resize/a/fwd", False, {"floor": 0.7, "jax": 9, "torch": 1.1}, []),
        ("resize/a/fwd", False, {"floor": 0.6, "jax": 9, "torch": 1.9}, ["2x or floor"]),
        ("resize/a/fwd", False, {"floor": 0.6}, ["2x or floor"]),
        ("resize/a/fwd", False, {"floor": 0.9, "jax": 0.95}, ["stock JAX"]),
        ("max_pool/3x3-large/NCHW/f32/f+b", False, {"floor": 0.9, "torch": 2.9}, ["3x"]),
        ("avg_pool/gpu-a/fwd", True, {"floor": 0.7, "jax": 9}, ["80% of copy"]),
        ("resize/gpu-aa-a/fwd", True, {"floor": 0.5, "jax": 9}, []),
        ("eager/resize", False, {"floor": 0.3}, ["3x a no-op"]),
        ("roi_copy/a/fwd", False, {"floor": 0.7, "copy": 0.8, "jax": 9}, ["1.3x floor"]),
        ("roi_copy/a/fwd", False, {"floor": 0.8, "copy": 0.7, "jax": 1}, ["1.3x copy"]),
        ("roi_copy/a/fwd", True, {"floor": 0.1, "copy": 0.1, "jax": 1}, []),
        ("roi_align/a/fwd", False, {"jax": 4, "onnxruntime": 1.9}, ["2x", "5x stock JAX"]),
        ("roi_align/a/f+b", False, {"floor": 0.3}, []),
        ("first-call/resize/a/f+b", False, {"jaxops": 4.9}, []),
        ("first-call/resize/a/f+b", False, {"jaxops": 5.1}, ["5 s"]),
        ("reference/max_pool/a/fwd", False, {"jax": 0.6}, []),
        ("reference/max_pool/a/fwd", False, {"jax": 0.4}, ["2x stock JAX"]),
        ("dtype/max_pool/a/uint16/fwd", False, {"float32": 0.3}, ["3x float32"]),
        ("dtype/max_pool/a/int64/fwd", False, {"int32": 0.3}, []),
        ("paste/a", False, {"loop": 0.4}, ["2x a loop"]),
        ("a layer/random/0.990/fwd", False, {"jax": 0.5}, []),
    ],
)
def test_misses(name, on_gpu, others, missed):
    assert targets.misses(Row(name, "", {"jaxops": 1, **others}, {}), on_gpu) == missed


def test_the_backward_pass_on_a_card_is_the_difference_of_two_rows():
    rows = [
        Row(f"max_pool/3x3-large/a/{passes}", "", {"jaxops": seconds, "jax": 1}, {}, traffic=1)
        for passes, seconds in (("fwd", 50e-6), ("f+b", 120e-6))
    ]
    both, backward = (
        total[1:] for total in targets.totals("main", rows, True) if "µs" in total.title
    )
    assert (both, backward) == ((pytest.approx(120), 125, True), (pytest.approx(70), 62, False))


def test_cases_have_their_own_names_and_cover_every_operator():
    assert len({case.name(False) for case in SUITE}) == len(SUITE) >= 60
    assert len({case.op for case in SUITE}) == 10
    assert random_cases.draw(1) == random_cases.draw(1) != random_cases.draw(2)


def run(*arguments):
    # The peers are written as users write them, not for this suite's strict promotion.
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_NUMPY")}
    command = [sys.executable, "-m", "benchmarks", *map(str, arguments)]
    root = Path(__file__).parents[2]
    return subprocess.check_output(command, cwd=root, env=environment, text=True)


@pytest.mark.thorough
def test_parts_of_a_run_merge_into_one_report(tmp_path):
    output, chart = tmp_path / "results.json", tmp_path / "chart.png"
    run("cifar-tiny.*fwd", "--budget", 1, "--output", output)
    (first,) = json.loads(output.read_text())["rows"]
    assert set(first["seconds"]) == {
        "jaxops",
        "floor",
        "jax",
        "torch",
        "onnxruntime",
        "opencv",
        "cykooz",
    }

    run("cifar-tiny", "--budget", 1, "--output", output, "--resume")
    kept, added = json.loads(output.read_text())["rows"]
    assert kept == first
    assert set(added["seconds"]) == {"jaxops", "floor", "jax", "torch"}

    assert f"| `{added['name']}` |" in run("report", output, "--chart", chart)
    assert chart.read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize("suite", jobs.SUITES)
def test_no_suite_writes_over_the_results_of_another_machine_or_suite(suite, tmp_path):
    output, here = tmp_path / "results.json", machine.describe()
    for stored, reason in (
        (Results(here | {"device": "another"}, suite=suite), "was measured on"),
        (Results(here | {"processor": "another"}, suite=suite), "was measured on"),
        (Results(here, suite="another"), "holds the suite"),
    ):
        stored.save(output)
        with pytest.raises(SystemExit, match=reason):
            record.main(parse([suite, "--output", str(output), "--limit", "0"]))
        assert Results.load(output) == stored


@pytest.mark.parametrize("suite", jobs.SUITES)
def test_every_job_can_go_to_another_process(suite):
    available = jobs.SUITES[suite].jobs(parse([suite]))
    assert available and list(pickle.loads(pickle.dumps(available))) == list(available)


@pytest.mark.parametrize("name", [path.stem for path in sorted(STORED.glob("*cpu.md"))])
def test_a_stored_page_is_the_report_of_its_rows(name, capsys):
    report.main(parse(["report", str(STORED / f"{name}.json")]))
    assert capsys.readouterr().out == (STORED / f"{name}.md").read_text()


def test_the_commands_that_time_nothing_need_no_torch():
    modules = "benchmarks.__main__, benchmarks.suites.traffic, benchmarks.suites.sass"
    program = f"import sys; sys.modules['torch'] = None; import {modules}"
    subprocess.run([sys.executable, "-c", program], cwd=STORED.parents[1], check=True)


def test_a_device_time_must_fit_the_queued_calls():
    assert timing.device_seconds([3000, 1000] * 5, 5, wall=1e-5) == pytest.approx(4e-6)
    for nanoseconds, wall in (([], 1e-5), ([3000] * 9, 1e-5), ([3000] * 10, 4e-6)):
        with pytest.raises(RuntimeError, match="--queued"):
            timing.device_seconds(nanoseconds, 5, wall)


def test_the_kernels_are_timed_beside_a_default_that_leaves_them_out():
    def pool(implementation):
        x = np.arange(64, dtype=np.float32).reshape(1, 8, 8, 1)
        return jitted(lambda x: jaxops.avg_pool(x, 2, 2, implementation=implementation), [x])

    native = pool("native")
    assert compare.kernels_alone(pool("native"), native) == {}
    assert compare.kernels_alone(pool("reference"), native) == {"native": native}
