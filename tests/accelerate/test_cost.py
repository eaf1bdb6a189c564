"""An equation is replaced only where the estimate favors the kernels. Nothing here is timed."""

import doctest
import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from benchmarks.suites.random_equations import draw_equation
from jaxops import accelerate
from tests.accelerate.checks import PAGE, force_kernels, kernels
from tests.support.recipes import as_users_have_it


@pytest.fixture(autouse=True)
def kernels_for_any_size():
    """Overrides the fixture of `conftest.py`, so that the estimate decides."""


def find_kernels(f, *shapes):
    return kernels(jax.jit(f).lower(*(jax.ShapeDtypeStruct(shape, "float32") for shape in shapes)))


def conv(x, w, groups=1):
    layout = ("NHWC", "HWIO", "NHWC")
    return lax.conv_general_dilated(x, w, (1, 1), "SAME", None, None, layout, groups)


def pool(x, window=2, stride=2):
    return lax.reduce_window(x, -np.inf, lax.max, (1, window, window, 1), (1, stride, stride, 1))


def upsample(x, method="nearest"):
    return jax.image.resize(x, (len(x), 2 * x.shape[1], 2 * x.shape[2], x.shape[3]), method)


def sum_prefixes(x):
    return lax.reduce_window(x, 0.0, lax.add, x.shape, (1,), ((x.size - 1, 0),))


def smooth_repeatedly(x):
    return lax.fori_loop(
        0, 1000, lambda _, x: lax.reduce_window(x, 0.0, lax.add, (3,), (1,), "SAME"), x
    )


def between_elementwise(f):
    return lambda x: jax.nn.relu(f(2 * x))


def kernel_gradient(f):
    return jax.grad(lambda x, w: f(x, w).sum(), 1)


SLOWER = {
    "prefix sum": (sum_prefixes, (100_000,)),
    "tiny sum in a loop": (smooth_repeatedly, (32,)),
    "small kernels": (jax.vmap(conv, (None, 0)), (1, 5, 5, 4), (2000, 3, 3, 4, 4)),
    "segmentation head": (conv, (4, 128, 128, 32), (1, 1, 32, 1)),
    "channel scaling": (functools.partial(conv, groups=48), (1, 188, 101, 48), (1, 1, 1, 48)),
    "fused nearest": (between_elementwise(upsample), (8, 56, 56, 32)),
    "fused nearest in jit": (jax.jit(between_elementwise(upsample)), (8, 56, 56, 32)),
    "fused pooling": (between_elementwise(pool), (8, 112, 112, 32)),
}


@pytest.mark.parametrize("name", SLOWER)
def test_what_xla_does_faster_is_left(name):
    f, *shapes = SLOWER[name]
    assert not find_kernels(accelerate(f), *shapes)
    with force_kernels():
        assert find_kernels(accelerate(f), *shapes)


IMAGES = (8, 56, 56, 64)
FASTER = {
    "3x3": (conv, IMAGES, (3, 3, 64, 64)),
    "depthwise": (functools.partial(conv, groups=64), IMAGES, (3, 3, 1, 64)),
    "kernel gradient": (kernel_gradient(conv), IMAGES, (3, 3, 64, 64)),
    "overlapping pooling": (between_elementwise(functools.partial(pool, window=3)), IMAGES),
    "pooling alone": (pool, (8, 112, 112, 32)),
    "pooling gradient": (jax.grad(lambda x: between_elementwise(pool)(x).sum()), IMAGES),
    "linear resize": (functools.partial(upsample, method="linear"), IMAGES),
}


@pytest.mark.parametrize("name", FASTER)
def test_the_layers_of_a_model_are_replaced(name):
    f, *shapes = FASTER[name]
    assert find_kernels(accelerate(f), *shapes)


def test_an_outer_vmap_counts():
    image, kernel = (1, 4, 4, 16), (3, 3, 1, 16)
    f = accelerate(functools.partial(conv, groups=16))
    assert not find_kernels(f, image, kernel)
    assert find_kernels(jax.vmap(f, (0, None)), (4096, *image), kernel)
    assert not find_kernels(jax.vmap(accelerate(conv), (None, 0)), image, (4096, 3, 3, 16, 16))


@pytest.mark.thorough
def test_every_kind_of_random_equation_has_an_estimate():
    outcomes = set()
    with as_users_have_it():
        for equation in map(draw_equation, range(120)):
            arrays = [jax.ShapeDtypeStruct(s, jnp.dtype(equation.dtype)) for s in equation.shapes]
            lowered = jax.jit(equation.build_program(accelerate)).lower(*arrays)
            outcomes.add((re.match(r"equation/([a-z]+)", equation.name)[1], bool(kernels(lowered))))
    for kind in ("conv", "sum", "max", "resize"):
        assert {(kind, False), (kind, True)} <= outcomes


def test_the_page_shows_the_real_log():
    (text,) = re.findall(r"^```pycon\n(.*?)^```$", PAGE.read_text(), re.MULTILINE | re.DOTALL)
    example = doctest.DocTestParser().get_doctest(text, {}, "accelerate.md", None, 0)
    assert doctest.DocTestRunner(verbose=False).run(example) == (0, len(example.examples))
