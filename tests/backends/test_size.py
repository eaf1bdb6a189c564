"""Arrays of more than 2^31 elements, and what lies past the limits."""

import fcntl
import functools
import math

import jax
import numpy as np
import pytest

import jaxops
from tests.cases import convolution, pooling, regions, resize, unpooling
from tests.support.checks import assert_close
from tests.support.processes import run

NHWC, NCHW = {"layout": "NHWC"}, {"layout": "NCHW"}
IMAGES, PLANES, HALF = (3, 64, 128, 32), (3, 8, 128, 256), "bfloat16"

# Each becomes a long batch.
BATCHED = [
    pooling.maximum(PLANES, 2, 2, dtype=HALF, ties="all", **NCHW),
    unpooling.unpool((3, 32, 32, 32), (64, 128), HALF, local=True),
    regions.crop(IMAGES, regions.starts(3, 2), (64, 128), HALF),
    regions.align(IMAGES, 2, 3, HALF),
    convolution.conv(IMAGES, 2, 3, 4, dtype=HALF),
]

# No window of these leaves its image if a batch is stacked, so each becomes one tall image.
STACKED = [
    pooling.maximum(IMAGES, 2, 2, dtype=HALF, **NHWC),
    pooling.average(IMAGES, 2, 2, dtype=HALF, **NHWC),
    pooling.maximum((3, 256, 1024), 2, 2, dtype="uint8", layout="NHW"),
    resize.resize(IMAGES, None, "nearest", HALF, scale=(1, 0.25), **NHWC),
    # Pillow takes the rows of a tall image first, so each of these is tall already.
    resize.resize((3, 512, 128, 4), None, "area", "uint8", scale=0.5, **resize.PILLOW, **NHWC),
]


@pytest.fixture
def alone(tmp_path_factory):
    """Keeps the workers of `pytest -n` from holding several of these tests' arrays at once."""
    with (tmp_path_factory.getbasetemp().parent / "jaxops-large.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        yield


def zeros(shape, dtype):
    """Takes no memory until it is written, and is aligned so that JAX on a CPU does not copy it."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    memory = np.zeros(size + 64, np.uint8)
    return memory[-memory.ctypes.data % 64 :][:size].view(dtype).reshape(shape)


@functools.partial(jax.jit, static_argnums=0)
def both_ways(case, arrays, cotangent):
    if not case.differentiated:
        return [case(*arrays)]
    function, primals = case.as_function(arrays)
    y, pullback = jax.vjp(function, *primals)
    return [y, *pullback(cotangent)]


@pytest.mark.large
@pytest.mark.parametrize("case", [*BATCHED, *STACKED], ids=repr)
@pytest.mark.thorough
def test_the_far_end_of_a_huge_array_is_right(case, alone):
    """Three images go first, just before element 2^31 and just after it. The others are zero."""
    arrays = case.arrays()
    y = jax.eval_shape(case, *arrays)
    cotangent = case.rng().standard_normal(y.shape).astype(y.dtype)
    expected = jax.device_get(both_ways(case, arrays, cotangent))
    count = 2**31 // (max(arrays[0].size, y.size) // 3) + 1
    places = [0, count - 2, count - 1]

    def spread(array):
        huge = zeros((count, *array.shape[1:]), array.dtype)
        huge[places] = array
        return huge.reshape(-1, *array.shape[2:]) if case in STACKED else huge

    inputs = list(case.inputs.values())
    huge = [spread(a) if i.batched else a for a, i in zip(arrays, inputs, strict=True)]
    found = both_ways(case, huge, spread(cotangent))
    assert max(a.size for a in [*huge, *found]) > 2**31
    batched = [True, *(inputs[i].batched for i in case.differentiated)]
    for actual, small, has_batch in zip(map(np.asarray, found), expected, batched, strict=True):
        if has_batch:
            images = actual.reshape(count, *small.shape[1:])
            assert images[1:-2].reshape(-1).view(np.uint64).max() == 0
        assert_close(images[places] if has_batch else actual, small)


@pytest.mark.large
@pytest.mark.thorough
def test_nearest_resize_of_nine_gigabytes(alone):
    x = zeros((17, 512, 512, 256), jax.numpy.bfloat16)
    words = x.reshape(-1).view(np.uint64)
    words[:] = ones = np.ones(4, x.dtype).view(np.uint64)[0]
    y = np.asarray(jaxops.resize(x, method="nearest", scale=2, implementation="native"))
    assert y.shape == (17, 1024, 1024, 256)
    assert all(np.all(rows == ones) for rows in y.reshape(-1, 2**20).view(np.uint64))


def test_limits_are_refused_quickly_and_long_periodic_axes_are_cheap():
    script = """
import resource
resource.setrlimit(resource.RLIMIT_DATA, (2**30, 2**30))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))
import jax, pytest
from jaxops import *

def lower(f, *shapes):
    jax.jit(f).lower(*(jax.ShapeDtypeStruct(shape, "float32") for shape in shapes))

def refused(pattern, f, *shapes):
    with pytest.raises(ValueError, match=pattern):
        lower(f, *shapes)

W, HW, longest, too_long = {"layout": "W"}, {"layout": "HW"}, (2**31 - 1,), (1, 2**31)
for f in (
    lambda x: max_pool(x, 1, 2, **HW),
    lambda x: adaptive_avg_pool(x, 1, **HW),
    lambda x: resize(x, (1, 1), **HW),
    lambda x: mask_propagate(x, 1),
    lambda x: mask_conv(x[..., None], x[:, :1, None, None], x),
    lambda x: roi_copy(x, 0, 1, **HW),
    lambda x: roi_align(x, x[:, :4], 1, aligned=True, **HW),
    lambda x: max_unpool(x, x.astype(int), (1, 1), **HW),
):
    refused("at most 2147483647 cells on a spatial axis", f, too_long)
refused("indices need", lambda x: max_pool(x, 2, 2, return_indices=True, **HW), (2**16,) * 2)
for f in (
    lambda x: avg_pool(x, 2**30, 1, **W),
    lambda x: adaptive_max_pool(x, 2**30 + 1, **W),
    jax.grad(lambda x: adaptive_avg_pool(x, 1, implementation="native", **W)[0]),
    *(
        lambda x, m=m, c=c, k=k: resize(x, m, k, convention=c, implementation="native", **W)
        for c in ("jax", "pillow")
        for m, k in ((1, "cubic"), (2**30 + 1, "cubic"), (2**30 + 1, "area"))
    ),
    *(
        lambda x, c=c: resize(x, 2**30 + 1, "nearest", convention=c, **W)
        for c in ("jax", "torch", "opencv", "pillow", "megengine")
    ),
):
    refused("need a table of", f, longest)
for f in (lambda x: max_pool(x, 3, 2, **W), lambda x: resize(x, 2**29, "cubic", **W)):
    lower(jax.grad(lambda x: f(x).sum()), (3 * 2**29,))
lower(jax.grad(lambda x: adaptive_avg_pool(x, 1, **W)[0]), longest)
lower(jax.grad(lambda x: resize(x, 2**30 + 1, "cubic", **W).sum()), longest)
"""
    threads = {"OPENBLAS_NUM_THREADS": "1", "PJRT_NPROC": "1"}  # stacks count as data
    run("-c", script, JAX_PLATFORMS="cpu", **threads)
