"""What only a card can show. The tests marked `kernels` run on it too, as on any default device."""

import functools
import math
import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from tests import emulator
from tests.cases import CASES, cuda_strategies, typical
from tests.cases.pooling import NCHW, adaptive, average, maximum
from tests.cases.resize import TORCH, resize
from tests.emulator import probes
from tests.support.compare import assert_matches_reference


@pytest.mark.gpu
def test_host_twins_agree_with_the_card(tmp_path):
    emulator.build()
    path = tmp_path / "twins.npz"
    command = [sys.executable, "-m", "tests.emulator.probes", path]
    subprocess.run(command, env=emulator.environment(), cwd=emulator.ROOT, check=True)
    with np.load(path) as twins:
        for case, card, twin in zip(probes.PROBES, probes.results(), twins.values(), strict=True):
            np.testing.assert_array_equal(card, twin, err_msg=repr(case))


# The table's inputs leave a card with the smallest tiles and strips. These fill it.
FILLING = [
    maximum((8, 32, 128, 128), 3, 1, **NCHW),
    maximum((8, 32, 128, 128), 3, 1, ties="all", **NCHW),
    maximum((16, 112, 112, 64), 3, 2, 1, "bfloat16"),
    average((32, 35, 35, 192), 3, 1, 1),
    average((16, 112, 112, 128), 2, 2),
    adaptive("avg", (2, 3, 1000, 1001), 1, **NCHW),
    adaptive("max", (4, 128, 128, 64), 1),
    resize((4, 64, 64, 64), (128, 128), "cubic", "bfloat16", **TORCH, **NCHW),
    resize((4, 1080, 1920, 3), (224, 224), "lanczos3", "uint8"),
]


@pytest.mark.gpu
@pytest.mark.parametrize("case", FILLING, ids=repr)
def test_full_tiles_match_reference(case):
    assert_matches_reference(case)


@pytest.mark.gpu
@pytest.mark.parametrize("case", [*cuda_strategies.CASES, *typical.CASES], ids=repr)
def test_a_sample_for_the_sanitizers(case):
    assert_matches_reference(case)


def largest_of(op):
    cases = [case for case in CASES if case.op == op and case.differentiated]
    return max(cases, key=lambda case: max(math.prod(i.shape) for i in case.inputs.values()))


REPEATED = [
    *(case for case in FILLING if case.differentiated),
    *map(largest_of, ("grid_sample", "mask_conv", "max_unpool", "roi_align", "roi_copy")),
    *map(largest_of, ("resized_crop", "warp")),
]


@pytest.mark.gpu
@pytest.mark.parametrize("case", REPEATED, ids=repr)
def test_results_and_gradients_repeat_in_and_out_of_cuda_graphs(case):
    def bits(arrays, cotangent):
        function, primals = case.as_function(arrays)
        y, pullback = jax.vjp(function, *primals)
        return [jax.lax.bitcast_convert_type(a, np.uint8) for a in (y, *pullback(cotangent))]

    with case.x64():
        arrays = jax.device_put(case.arrays())
        y = jax.tree.leaves(jax.eval_shape(case, *arrays))[0]
        cotangent = jnp.asarray(case.rng().standard_normal(y.shape), y.dtype)
        # XLA records a sequence of calls as a graph if it is at least this long.
        plain, graphed = (
            jax.jit(bits, compiler_options={"xla_gpu_graph_min_graph_size": size})
            for size in (2**30, 1)
        )
        first = plain(arrays, cotangent)
        for function in 100 * [plain, graphed]:
            assert all(map(jnp.array_equal, function(arrays, cotangent), first))


def huge(test):
    """A process keeps the card's memory until it ends, so these must not go to parallel workers.

    gpu-check gives such workers what is marked `gpu`, and one process what is marked `large`.
    """
    needs_a_card = pytest.mark.skipif("jax.default_backend() != 'gpu'", reason="needs a GPU")
    return pytest.mark.large(needs_a_card(test))


HUGE = {
    "strips and scatter": (functools.partial(jaxops.max_pool, window_shape=3, strides=2), 256),
    "ties": (functools.partial(jaxops.max_pool, window_shape=2, strides=2, ties="all"), 1),
    "tiles": (functools.partial(jaxops.avg_pool, window_shape=2, strides=1), 1),
    "shared windows": (functools.partial(jaxops.adaptive_avg_pool, output_size=1), 256),
}


@huge
@pytest.mark.parametrize(("operator", "channels"), HUGE.values(), ids=HUGE)
def test_batches_past_2_to_the_31_elements(operator, channels):
    """Three images repeat, and their sums are exact, so each must give what it gives alone."""
    images = np.random.default_rng(0).integers(0, 8, (3, 128, 128, channels)).astype(jnp.bfloat16)
    repeats = 2**31 // images.size + 2

    def both(x):
        y, pullback = jax.vjp(
            functools.partial(operator, layout="NHWC", implementation="native"), x
        )
        return y, *pullback(y)

    @jax.jit
    def agree(images):
        many = both(jnp.broadcast_to(images, (repeats, *images.shape)))
        return [(a == b[None]).all() for a, b in zip(many, both(images), strict=True)]

    assert all(agree(images))


@huge
def test_a_plane_past_2_to_the_31_elements():
    side = 2 * math.isqrt(2**31 // 4) + 2
    rows, columns = np.random.default_rng(0).integers(0, 128, (2, side), np.uint8)

    @jax.jit
    def agree(rows, columns):
        x = rows[:, None] + columns[None]
        y = jaxops.max_pool(x, 2, 2, layout="HW", implementation="native")
        rows, columns = (a.reshape(-1, 2).max(1) for a in (rows, columns))
        return (y == rows[:, None] + columns[None]).all()

    assert agree(rows, columns)
