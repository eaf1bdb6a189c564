"""A quick run of the fuzzer. `python -m tests.fuzz` makes a long one."""

import pytest

from tests.fuzz.configurations import MAKERS
from tests.fuzz.trial import trial


@pytest.mark.kernels
@pytest.mark.parametrize("seed", range(len(MAKERS)))
def test_random_calls_match_the_reference(seed):
    assert trial(seed, views=3, draws=2)
