"""The CUDA sources, run on the host."""

import re
import subprocess
import sys

import pytest

from tests import emulator

pytestmark = pytest.mark.thorough

RACE = "a result depends on the order of threads, or on memory that nothing wrote"


@pytest.fixture(scope="module")
def environment():
    emulator.build()
    return emulator.environment()


def run(command, environment):
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    return subprocess.run(command, env=environment, cwd=emulator.ROOT, **pipes)


def strategies():
    """The strategy of each kernel in the module, by its address.

    That is its name, with its first template argument where that is a reduction.
    """
    sources = "".join(path.read_text() for path in (emulator.ROOT / "cuda").rglob("*.cu*"))
    names = set(re.findall(r"__global__\s+void\s+(?:__launch_bounds__\(.*\)\s+)?(\w+)\(", sources))
    assert len(names) == len(re.findall("__global__", sources))

    symbols = subprocess.check_output(["nm", "--demangle", emulator.MODULE], text=True)
    symbols = re.sub(r"(\w+|\(anonymous namespace\))::(?![\w:]*[{~])", "", symbols)
    pattern = rf"^(\w+) [tTW] (?:void )?({'|'.join(names)})(<(?!B?F16)[A-Z]\w+|(?=[<(])).*\)$"
    found = re.findall(pattern, symbols, re.MULTILINE)
    assert {name for _, name, _ in found} == names
    return {int(address, 16): name + reduction for address, name, reduction in found}


def test_kernel_tests_pass_and_reach_every_strategy(environment, tmp_path):
    log = tmp_path / "launched"
    command = emulator.pytest_command("-q", "--numprocesses=2", f"--basetemp={tmp_path / 'tests'}")
    done = run(command, environment | {"JAXOPS_EMULATOR_LOG": str(log)})
    assert done.returncode == 0, done.stdout

    every = strategies()
    reached = {every[int(address)] for address in log.read_text().split()}
    assert reached == set(every.values())


def test_half_precision_passes_on_the_smallest_device(environment):
    command = emulator.pytest_command("-q", "tests/operators/test_cases.py", "-k", "float16")
    done = run(command, environment | {"JAXOPS_EMULATOR_SM": "75"})
    assert done.returncode == 0, done.stdout


def plant(environment, *faults):
    return run([sys.executable, "-m", "tests.emulator.planted", *faults], environment)


def test_planted_races_and_limits_fail_their_call(environment):
    expected = {
        "no-barrier": RACE,
        "no-wait": RACE,
        "unwritten": RACE,
        "too-big": "too much shared memory",
        "none": "passed",
    }
    done = plant(environment, *expected)
    assert done.returncode == 0, done.stdout
    for fault, outcome in expected.items():
        assert re.search(f"^{fault}: .*{outcome}", done.stdout, re.MULTILINE), done.stdout


@pytest.mark.parametrize(
    ("fault", "report"),
    [
        ("overrun", "heap-buffer-overflow.*WRITE of size 4.*planted.cu"),
        ("shared-overrun", "heap-buffer-overflow.*READ of size 16.*planted.cu"),
        ("host-read", "use-after-poison.*READ of size 4.*planted.cu"),
        ("misaligned", "misaligned address .* requires 16 byte alignment"),
    ],
)
def test_planted_bad_accesses_end_the_process(environment, fault, report):
    done = plant(environment, fault)
    assert done.returncode != 0
    assert re.search(report, done.stdout, re.DOTALL), done.stdout
