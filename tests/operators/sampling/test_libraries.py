"""grid_sample against PyTorch, and warp against OpenCV."""

import itertools

import cv2
import jax
import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import jaxops
from tests.support.checks import assert_close, assert_equal

LENGTHS = st.integers(1, 9)
SEEDS = st.integers(0, 2**16)
TORCH_METHODS = [(2, "nearest"), (2, "bilinear"), (2, "bicubic"), (3, "nearest"), (3, "bilinear")]
PADDINGS = ["zeros", "border", "reflection"]


def assert_like_torch(x, grid, method, padding, aligned, implementation=None, last=False):
    """Values and both gradients, for a channels-first `x`."""
    tensors = [torch.tensor(a, requires_grad=True) for a in (x, grid)]
    y = torch.nn.functional.grid_sample(*tensors, method, padding, aligned)
    g = np.random.default_rng(0).standard_normal(y.shape).astype(x.dtype)
    expected = [a.detach().numpy() for a in (y, *torch.autograd.grad(y, tensors, torch.tensor(g)))]

    def sample(x, grid):
        options = {"align_corners": aligned, "fill": padding, "implementation": implementation}
        if last:
            y = jaxops.grid_sample(jax.numpy.moveaxis(x, 1, -1), grid, method, **options)
            return jax.numpy.moveaxis(y, -1, 1)
        return jaxops.grid_sample(x, grid, method, layout=f"NC{'DHW'[5 - x.ndim :]}", **options)

    @jax.jit
    def both(x, grid, g):
        y, pullback = jax.vjp(sample, x, grid)
        return [y, *pullback(g)]

    for ours, theirs in zip(both(x, grid, g), expected, strict=True):
        assert_close(ours, theirs, scale=max(x.shape[1:]) + np.abs(theirs).max())


@pytest.mark.parametrize("aligned", [False, True])
@pytest.mark.parametrize("padding", PADDINGS)
@pytest.mark.parametrize(("rank", "method"), TORCH_METHODS)
@settings(max_examples=2)
@given(sizes=st.tuples(LENGTHS, LENGTHS, LENGTHS), channels=st.integers(1, 20), seed=SEEDS)
@example(sizes=(3, 1, 4), channels=3, seed=1)
def test_values_and_gradients_are_pytorchs(rank, method, padding, aligned, sizes, channels, seed):
    rng = np.random.default_rng(seed)
    x = rng.standard_normal((2, channels, *sizes[:rank]), np.float32)
    grid = rng.normal(0, 1.2, (2, *(2, 3, 7)[-rank:], rank)).astype(np.float32)
    assert_like_torch(x, grid, method, padding, aligned, last=bool(seed % 2))


@pytest.mark.kernels
@pytest.mark.parametrize("implementation", ["native", "reference"])
@pytest.mark.parametrize(("method", "aligned"), [("nearest", False), ("bilinear", True)])
@pytest.mark.parametrize("padding", PADDINGS)
def test_ties_and_kinks_are_pytorchs(padding, method, aligned, implementation):
    """The points lie exactly on cells, between them and on the borders, a few periods out."""
    sizes, steps = ((5, 3) if aligned else (4, 2)), np.arange(-24, 25) / 4
    x = np.random.default_rng(0).standard_normal((1, 2, *sizes))
    grid = np.stack(np.meshgrid(steps, steps), -1)[None]
    with jax.enable_x64():
        assert_like_torch(x, grid, method, padding, aligned, implementation)


FILTERS = {"nearest": cv2.INTER_NEAREST, "linear": cv2.INTER_LINEAR, "cubic": cv2.INTER_CUBIC}
BORDERS = {
    (10, 200, 30): cv2.BORDER_CONSTANT,
    "edge": cv2.BORDER_REPLICATE,
    "reflect": cv2.BORDER_REFLECT_101,
    "symmetric": cv2.BORDER_REFLECT,
    "wrap": cv2.BORDER_WRAP,
}


@pytest.mark.parametrize(("method", "fill"), list(itertools.product(FILTERS, BORDERS)), ids=repr)
@settings(max_examples=2)
@given(sizes=st.tuples(LENGTHS, st.integers(1, 70)), seed=SEEDS)
@example(sizes=(40, 50), seed=0)
def test_warp_is_opencvs(method, fill, sizes, seed):
    rng = np.random.default_rng(seed)
    x = rng.integers(0, 256, (*sizes, 3)).astype([np.uint8, np.float32][seed % 2])
    rows, inverse = 2 + seed // 2 % 2, bool(seed // 4 % 2)
    spread = np.outer([1, 1, 0.01], [0.2, 0.2, 4])
    matrix = (np.eye(3) + spread * rng.standard_normal((3, 3)))[:rows].astype(np.float32)
    # OpenCV's own cubic wraps an image of a few pixels otherwise than that image repeated.
    expected = (cv2.warpAffine if rows == 2 else cv2.warpPerspective)(
        np.tile(x, (8, 8, 1)) if (method, fill) == ("cubic", "wrap") else x,
        matrix.astype(np.float64),
        (37, 12),
        flags=FILTERS[method] | cv2.WARP_INVERSE_MAP * inverse,
        borderMode=BORDERS[fill],
        borderValue=0 if isinstance(fill, str) else fill,
    )
    found = jaxops.warp(x, matrix, (12, 37), method, inverse=inverse, fill=fill)
    if method == "nearest":
        assert_equal(found, expected)
    else:  # float32 coordinates err in proportion to their size
        assert_close(found, expected, levels=1, scale=255 * 4)
