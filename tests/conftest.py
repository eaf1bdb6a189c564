"""Tests run under JAX's strictest settings, with seeded properties."""

import os
import tempfile
from pathlib import Path

import hypothesis
import pytest

from tests import emulator

CACHE = Path(__file__).parents[1] / "_build" / "jax-cache"

# Set in the environment so that child processes get them too. Compiling is most of a test's time,
# and the cache lets every back end share it.
for name, value in {
    "JAX_NUMPY_DTYPE_PROMOTION": "strict",
    "JAX_NUMPY_RANK_PROMOTION": "raise",
    "JAX_COMPILATION_CACHE_DIR": str(CACHE),
    "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    "JAX_DISABLE_MOST_OPTIMIZATIONS": "1",
    "KERAS_BACKEND": "jax",
}.items():
    os.environ.setdefault(name, value)

hypothesis.settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(hypothesis.HealthCheck),
)
hypothesis.settings.load_profile("seeded")

if emulator.ACTIVE:
    emulator.install()


def pytest_configure(config):
    # `-k` selects from all tests, so it lifts the default `-m` of pyproject.toml.
    marks, arguments = config.option.markexpr, config.invocation_params.args
    if config.option.keyword and marks in config.getini("addopts") and marks not in arguments:
        config.option.markexpr = ""
    if "JAXOPS_TEST_RESULTS" not in os.environ:  # see `reference_of`; child processes inherit it
        folder = tempfile.TemporaryDirectory()
        config.add_cleanup(folder.cleanup)
        os.environ["JAXOPS_TEST_RESULTS"] = folder.name


@pytest.hookimpl(tryfirst=True)  # before `-m` selects
def pytest_collection_modifyitems(config, items):
    """Marks the parameters that are not quick as `thorough`, unless paths were named."""
    from tests.support import quick  # it imports JAX, as below

    if config.args_source == pytest.Config.ArgsSource.TESTPATHS:
        for item in quick.get_omitted_items(items):
            item.add_marker("thorough")


def pytest_runtest_setup(item):
    import jax  # it reads the settings above when it is first imported

    from jaxops import backends

    if item.get_closest_marker("gpu") and jax.default_backend() != "gpu":
        pytest.skip("needs a GPU")
    if item.get_closest_marker("cuda_module") and "cuda" not in backends.MODULES:
        pytest.skip("needs the CUDA module, and jaxops was built without nvcc")
