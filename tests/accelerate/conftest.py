import pytest

from tests.accelerate.checks import force_kernels


@pytest.fixture(autouse=True)
def kernels_for_any_size():
    """Tests use tiny shapes, which the estimate would leave to XLA. `test_cost.py` overrides it."""
    with force_kernels():
        yield
