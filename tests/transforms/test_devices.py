"""Several devices, in one process and in two."""

import socket
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support.processes import run

pytestmark = pytest.mark.thorough


@pytest.mark.parametrize(
    "marks", [pytest.param("kernels", marks=pytest.mark.kernels), "not kernels"]
)
def test_four_devices(marks):
    settings = {"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}
    options = "-q", "--tb=short", "--capture=sys", "-m", marks  # a sanitizer's report must get out
    run("-m", "pytest", *options, "tests/transforms/sharding.py", **settings)


def test_two_processes():
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = str(free.getsockname()[1])

    def process(index):
        return run(
            "-m", "tests.transforms.two_processes", port, index, JAX_PLATFORMS="cpu", no_proxy="*"
        )

    with ThreadPoolExecutor(2) as pool:
        assert all("agreed" in output for output in pool.map(process, "01"))
