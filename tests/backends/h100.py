"""What XLA compiles for an H100. `test_h100.py` runs this file, in a process that needs no card."""

import dataclasses
import functools
import re

import jax
import numpy as np
import pytest

import jaxops
from benchmarks.harness import deviceless
from benchmarks.peers import stock_jax
from benchmarks.suites import architectures, traffic
from jaxops import __main__ as main
from tests.backends.sliced import assert_whole_buffers, each_program
from tests.cases.typical import CASES, ENGINES
from tests.support.compare import with_gradients


def kernels(program):
    return set(re.findall(r'target="jaxops_(\w+)"', program.as_text()))


def convolutions(program):
    """XLA's own: calls of cuDNN, and marked instructions of a fusion."""
    return len(re.findall('"__cudnn|convolution_kind=', program.as_text()))


@each_program
def test_no_kernel_gets_a_slice(program, shape):
    x = jax.ShapeDtypeStruct(shape, np.float32)
    assert_whole_buffers(deviceless.compiled(lambda x: program(x, "native"), x))


@pytest.mark.parametrize("implementation", [None, "native"])
def test_the_main_job(implementation):
    layers = functools.partial(main.with_jaxops, implementation=implementation)
    program = deviceless.compiled(main.step(layers), *main.inputs())
    assert_whole_buffers(program)
    assert kernels(program) == {"maximum", "route", "weighted"}


@pytest.mark.parametrize("case", CASES, ids=repr)
def test_both_passes_between_slices_and_updates(case):
    """XLA fuses only slices of a multiple of 256 bytes, hence the batch."""
    shapes = [(256, *i.shape[1:]) if i.batched else i.shape for i in case.inputs.values()]
    stacks = [
        jax.ShapeDtypeStruct((3, *shape), i.dtype)
        for shape, i in zip(shapes, case.inputs.values(), strict=True)
    ]

    def loop(*stacks):
        return jax.lax.map(lambda arrays: with_gradients(case, "native", *arrays), stacks)

    assert_whole_buffers(deviceless.compiled(loop, *stacks))


@pytest.mark.parametrize("case", ENGINES, ids=repr)
def test_a_sharded_batch_stays_on_its_cards(case):
    def on_cards(i):
        spec = jax.P("cards") if i.batched else jax.P()
        sharding = jax.NamedSharding(deviceless.cards(4), spec)
        return jax.ShapeDtypeStruct(i.shape, i.dtype, sharding=sharding)

    program = with_gradients.lower(case, "native", *map(on_cards, case.inputs.values())).compile()
    assert_whole_buffers(program)
    assert re.findall("all-gather|all-to-all|collective-permute", program.as_text()) == []
    assert not jax.tree.leaves(program.output_shardings)[0].is_fully_replicated


@pytest.mark.parametrize("groups", [1, 32])
def test_a_convolution_with_no_mask_is_xlas_own(groups):
    x, kernel = (
        jax.ShapeDtypeStruct(shape, "bfloat16")
        for shape in ((8, 28, 28, 32), (3, 3, 32 // groups, 32))
    )

    def compiled(conv):
        def both(x, kernel, g):
            y, pullback = jax.vjp(conv, x, kernel)
            return y, pullback(g)

        return deviceless.compiled(both, x, kernel, x)

    numbers = ("NHWC", "HWIO", "NHWC")
    ours = compiled(lambda x, k: jaxops.mask_conv(x, k, None, 1, "SAME", groups=groups))
    stock = compiled(
        lambda x, k: jax.lax.conv_general_dilated(x, k, (1, 1), "SAME", None, None, numbers, groups)
    )
    assert convolutions(ours) == convolutions(stock) > 0
    assert kernels(ours) == set()
    assert traffic.bytes_moved(ours) <= traffic.bytes_moved(stock)


def test_a_donated_base_is_not_copied():
    x, kernel = np.ones((4, 32, 32, 8), np.float32), np.ones((3, 3, 8, 8), np.float32)

    def update(x, kernel, mask, base):
        return jaxops.mask_conv(x, kernel, mask, 1, 1, base=base)

    program = deviceless.compiled(update, x, kernel, x[..., 0] > 0, x, donate_argnums=3)
    found = program.memory_analysis()
    assert found.alias_size_in_bytes == x.nbytes > found.temp_size_in_bytes
    assert " copy(" not in program.as_text()


@pytest.mark.parametrize("training", [False, True], ids=["inference", "step"])
@pytest.mark.parametrize("network", [architectures.resnet18, architectures.unet])
def test_an_accelerated_model_keeps_cudnn_and_moves_no_more_bytes(network, training):
    x = jax.ShapeDtypeStruct((16, 128, 128, 3), np.float32)
    model, weights, y = architectures.in_stock_jax(network, training, x)
    f, arguments = (
        (architectures.step(model), (weights, x, y)) if training else (model, (weights, x))
    )
    ours, stock = (deviceless.compiled(g, *arguments) for g in (jaxops.accelerate(f), f))
    assert convolutions(ours) == convolutions(stock) > 0
    assert kernels(ours) == ({"maximum", "route"} if training else set())
    assert traffic.bytes_moved(ours) <= traffic.bytes_moved(stock)


def test_accelerate_gives_a_card_the_resize_that_xla_does_not_fuse():
    def resized(method):
        f = jaxops.accelerate(lambda x: jax.image.resize(x, (4, 64, 64, 16), method))
        return kernels(deviceless.compiled(f, np.ones((4, 32, 32, 16), np.float32)))

    assert (resized("linear"), resized("nearest")) == ({"weighted"}, set())


@pytest.mark.parametrize("layout", ["NHWC", "NCHW"])
@pytest.mark.parametrize("case", traffic.CASES[1:8:2], ids=lambda case: f"{case.op}-{case.label}")
def test_accelerated_pooling_moves_no_more_bytes(case, layout):
    case = dataclasses.replace(case, layout=layout)
    stock = stock_jax.operator(case)
    ours, expected = (traffic.in_a_block(case, f, True) for f in (jaxops.accelerate(stock), stock))
    assert ours <= expected


def test_bytes_are_counted():
    x = jax.ShapeDtypeStruct((1000, 100), "bfloat16")
    assert traffic.bytes_moved(deviceless.compiled(lambda x, y: x * y, x, x)) == 3 * 200_000


@pytest.mark.parametrize("case", traffic.CASES, ids=lambda case: f"{case.op}-{case.label}")
@pytest.mark.parametrize("backward", [False, True], ids=["forward", "both"])
def test_a_block_moves_no_more_bytes_than_stock_jax(case, backward):
    stock = stock_jax.operator(case)
    if backward and case.op == "adaptive_max_pool" and case.label != "to1":
        # The gradient of `jnp.max` is another one, which shares a tie among its cells.
        m, n = case.options["output_size"][0], case.spatial[0]
        sliding = {"window_shape": n - (m - 1) * (n // m), "strides": n // m}
        stock = stock_jax.operator(dataclasses.replace(case, op="max_pool", options=sliding))
    ours, expected = (traffic.in_a_block(case, f, backward) for f in (traffic.ours(case), stock))
    assert ours <= 1.05 * expected
