"""Which tests a bare `pytest` runs, and which `-k` and `-m` select."""

import re

import pytest

import jaxops
from tests.cases import CASES
from tests.support.processes import run

# These stand in for the whole suite, which imports every framework.
TEST_PATHS = (
    "tests/operators/test_cases.py tests/tooling/test_manual.py tests/transforms/test_devices.py"
)


def collect_tests(*arguments):
    command = ["-m", "pytest", "--collect-only", "-q", "-o", f"testpaths={TEST_PATHS}"]
    return re.findall(r"^tests/\S+::(.+)$", run(*command, *arguments), re.MULTILINE)


def get_parameters(names, test):
    return [name.partition("[")[2][:-1] for name in names if name.startswith(f"{test}[")]


@pytest.fixture(scope="module")
def quick_tests():
    return collect_tests()


def test_the_quick_tests_cover_every_public_function(quick_tests):
    examples = get_parameters(quick_tests, "test_each_public_name_has_examples_that_pass")
    assert examples == jaxops.__all__
    cases = get_parameters(quick_tests, "test_matches_reference")
    assert {case.partition("-")[0] for case in cases} == {case.op for case in CASES}
    assert len(cases) < len(CASES) / 4


def test_the_thorough_tests_are_all_the_others(quick_tests):
    assert "test_two_processes" not in quick_tests
    assert sorted(quick_tests + collect_tests("-m", "thorough")) == sorted(collect_tests("-m", ""))


def test_a_keyword_selects_from_all_tests():
    names = collect_tests("-k", "test_matches_reference or test_two_processes")
    assert "test_two_processes" in names
    assert len(get_parameters(names, "test_matches_reference")) == len(CASES)
