"""The CPU kernels of the other instruction sets, under sanitizers, and on any number of threads."""

import importlib.util
import platform
import re
import subprocess

import pytest

from jaxops import backends
from tests import emulator
from tests.support.processes import run

MODULE = backends.MODULES["cpu"]
# Each instruction set, which is a reported skip on a processor that lacks it.
INSTRUCTION_SETS = {
    name: pytest.param(
        name,
        marks=pytest.mark.skipif(
            name not in MODULE.instruction_sets, reason=f"needs a processor with {name}"
        ),
    )
    for name in ("baseline", "avx2", "avx512")
}
OTHER_SETS = [case for name, case in INSTRUCTION_SETS.items() if not MODULE.__name__.endswith(name)]
BASELINE_TESTS = [
    "tests/operators/test_cases.py::test_matches_reference",
    "tests/operators/test_convolution_locality.py",
    "tests/backends/test_byte_sums.py",
]


@pytest.mark.parametrize("name", INSTRUCTION_SETS.values())
def test_the_environment_selects_the_instruction_set(name):
    script = """
import jaxops, numpy
print(jaxops.backends.MODULES["cpu"].__name__, jaxops.max_pool(numpy.arange(4), 4, 1, layout="W"))
"""
    output = run("-c", script, JAXOPS_CPU=name, JAX_PLATFORMS="cpu")
    assert output.split() == [f"jaxops._cpu_{name}", "[3]"]


@pytest.mark.parametrize("name", OTHER_SETS)
@pytest.mark.thorough
def test_kernel_tests_pass_on(name, tmp_path):
    """Transformations and sharding are the same for every instruction set.

    The x86 baseline serves only processors with no AVX2, and runs a subset.
    """
    selection = BASELINE_TESTS if name == "baseline" else ["--ignore=tests/transforms"]
    command = emulator.pytest_command("-q", *selection, f"--basetemp={tmp_path}")
    run(*command[1:], JAXOPS_CPU=name, JAX_PLATFORMS="cpu")


@pytest.fixture(scope="module")
def sanitized():
    emulator.build("cpu")
    return emulator.environment("cpu")


def strategies():
    """The name of every strategy that the sources define, whether or not the table has it."""
    sources = "".join(path.read_text() for path in (emulator.ROOT / "cpu").rglob("*.h"))
    names = set(re.findall(r'constexpr Strategy \w+\{\s*\.name = "(.+?)"', sources))
    assert len(names) == len(re.findall(r"constexpr Strategy \w+\b(?!\[)", sources)) > 0
    return names


@pytest.mark.thorough
def test_kernel_tests_pass_under_sanitizers_and_reach_every_strategy(sanitized, tmp_path):
    """The sanitized build has the widest vectors, and every strategy."""
    log = tmp_path / "strategies"
    command = emulator.pytest_command("-q", f"--basetemp={tmp_path / 'tests'}")
    run(*command[1:], JAXOPS_STRATEGY_LOG=str(log), **sanitized)
    assert set(log.read_text().splitlines()) == strategies()
    run(
        "-m",
        "pytest",
        "--capture=sys",
        "tests/backends/test_safety.py",
        "-k",
        "forged",
        **sanitized,
    )


UNCOMPILED = """
#include <cstdio>
#include "cpu/windows/separable/table.h"
using namespace jaxops::cpu;
void jaxops::cpu::log_strategy(const char*) {}
struct Op : Operation { using Value = float; static constexpr bool kTagged = false; };
template <class, class, class> struct Idle : Pass {
  Idle(Op) {}
  void prepare(const Line&) override {}
  void run(const Port&, const Port&, const Lines&) const override {}
};
constexpr Strategy kIdle{.name = "idle", .serves = [](const Traits&) { return true; }};
template <Access kAccess> void make() try {
  Table<Row<kIdle, Idle>>::make(&kIdle, 1, Op{}, Converted<float, float, void, kAccess>{},
                                Native<float, false>{});
  std::puts("made");
} catch (const std::logic_error& error) { std::puts(error.what()); }
int main() { make<Access::kRuns>(), make<Access::kCopy>(); }
"""


def test_a_choice_that_was_not_compiled_is_an_error(tmp_path):
    """No call makes the product choose so, and so this has a table of its own."""
    program = tmp_path / "program"
    command = ["c++", "-std=c++20", f"-I{emulator.ROOT}", "-xc++", "-", "-o", program]
    subprocess.run(command, input=UNCOMPILED, text=True, check=True)
    assert subprocess.check_output(program) == b"made\nidle was chosen but not compiled\n"


@pytest.mark.thorough
def test_the_number_of_threads_changes_no_bit():
    script = """
import hashlib, os, jax, tests.conftest
from tests.cases.threaded import THREADED
from tests.support.compare import with_gradients
for case in THREADED:
    results = jax.device_get(jax.tree.leaves(with_gradients(case, "native", *case.arrays())))
    print(case, hashlib.sha256(b"".join(a.tobytes() for a in results)).hexdigest())
print(len(os.listdir("/proc/self/task")))
"""
    (*one, few), (*seven, many) = (
        run("-c", script, PJRT_NPROC=threads, JAX_PLATFORMS="cpu").splitlines() for threads in "17"
    )
    assert int(many) >= int(few) + 6
    assert one == seven


@pytest.mark.skipif(platform.machine() != "x86_64", reason="needs an x86-64 processor")
def test_the_baseline_has_no_avx_instruction():
    """Every instruction with a VEX or EVEX prefix that touches a vector begins with v."""

    def count(name):
        path = importlib.util.find_spec(f"jaxops._cpu_{name}").origin
        listing = subprocess.check_output(["objdump", "-d", "--no-show-raw-insn", path], text=True)
        return len(re.findall(r":\tv\w+ .*%[xyz]mm", listing))

    assert count("baseline") == 0
    assert count("avx2") > 0
