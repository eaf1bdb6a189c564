"""The kernels among XLA's own fusions: compiled for an H100, and run on a card if there is one."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from tests.backends.sliced import assert_whole_buffers, each_program
from tests.cases import pooling, resize
from tests.cases.record import hostile, special
from tests.support.checks import assert_close, assert_equal
from tests.support.compare import with_gradients
from tests.support.processes import run


@pytest.mark.thorough
def test_programs_compiled_for_an_h100():
    # With any other platform, JAX's CUDA plugin asks for a driver and for cuDNN.
    settings = {"JAX_PLATFORMS": "cpu", "JAX_ENABLE_COMPILATION_CACHE": "0"}
    run("-m", "pytest", "-q", "--tb=short", "tests/backends/h100.py", **settings)


@pytest.mark.gpu
@each_program
def test_sliced_programs_are_right_on_a_card(program, shape):
    x = np.random.default_rng(0).standard_normal(shape, np.float32)
    with jax.default_device(jax.devices("cpu")[0]):
        expected = jax.device_get(program(jnp.asarray(x), "reference"))
    native = jax.jit(lambda x: program(x, "native")).lower(x).compile()
    assert_whole_buffers(native)
    assert_close(native(jnp.asarray(x)), expected)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "make",
    [
        lambda dtype: pooling.maximum((4, 33, 35, 16), 3, 2, 1, dtype, hostile),
        lambda dtype: pooling.maximum((4, 5, 6, 16), 2, 3, 4, dtype, hostile),
        lambda dtype: pooling.maximum((4, 40, 40, 16), 40, 1, 0, dtype, special),
        lambda dtype: pooling.average((4, 33, 35, 16), 3, 2, 1, dtype, special),
        lambda dtype: pooling.average((4, 33, 35, 16), 2, 2, 0, dtype, ceil_mode=True),
        lambda dtype: pooling.adaptive("avg", (4, 112, 112, 16), 1, dtype),
        lambda dtype: resize.resize((4, 9, 11, 16), (18, 33), "nearest", dtype, special),
    ],
)
def test_what_is_left_to_xla_keeps_the_rules_and_repeats(make, dtype):
    case = make(dtype)
    arrays = case.arrays()
    first, *others = (with_gradients(case, None, *arrays) for _ in range(5))
    assert_close(first, with_gradients(case, "native", *arrays))
    assert_equal(others, [first] * 4)
