"""Pooling and unpooling against PyTorch and `lax.reduce_window`."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import jaxops
from tests.support.checks import assert_equal
from tests.support.windows import assert_near, images, jax_vjp, new_sizes, torch_vjp


def torch_function(name, batch):
    return getattr(F, f"{name}{len(batch.sizes)}d")


@st.composite
def torch_windows(draw, batch, dilated=True, padded=True):
    """Options that PyTorch takes: padding is symmetric, and at most half the window."""
    axes = []
    for n in batch.sizes:
        dilation = draw(st.integers(1, 3 if dilated else 1))
        window = draw(st.integers(1, min(5, (n - 1) // dilation + 1)))
        padding = draw(st.integers(0, window // 2 * padded))
        axes.append((window, draw(st.integers(1, 4)), padding, dilation))
    names = ("window_shape", "strides", "padding", "dilation")
    return dict(zip(names, zip(*axes, strict=True), strict=True), ceil_mode=draw(st.booleans()))


def assert_maximum_matches(batch, ours, theirs):
    """Values, indices and gradients, on data that is full of ties."""
    x = batch.random(levels=4)
    cotangent, expected = torch_vjp(lambda x: theirs(x)[0], x, batch)
    assert_near(jax_vjp(functools.partial(batch.call, ours), x, cotangent), expected)
    y, indices = theirs(torch.tensor(x))
    assert_equal(batch.call(ours, x, return_indices=True), (y.numpy(), indices.int().numpy()))


@settings(max_examples=20)
@given(images(), st.data())
def test_max_pool_matches_torch(batch, data):
    options = data.draw(torch_windows(batch))
    pool = torch_function("max_pool", batch)
    ours = functools.partial(jaxops.max_pool, **options)
    assert_maximum_matches(batch, ours, lambda x: pool(x, *options.values(), return_indices=True))


@settings(max_examples=10)
@given(images(), st.data())
def test_adaptive_max_pool_matches_torch(batch, data):
    size, pool = data.draw(new_sizes(len(batch.sizes))), torch_function("adaptive_max_pool", batch)
    ours = functools.partial(jaxops.adaptive_max_pool, output_size=size)
    assert_maximum_matches(batch, ours, lambda x: pool(x, size, return_indices=True))


@settings(max_examples=20)
@given(images(), st.booleans(), st.data())
def test_avg_pool_matches_torch(batch, counted, data):
    options = data.draw(torch_windows(batch, dilated=False))
    del options["dilation"]
    options["count_include_pad"] = counted
    x, pool = batch.random(), torch_function("avg_pool", batch)
    cotangent, expected = torch_vjp(lambda x: pool(x, *options.values()), x, batch)
    ours = functools.partial(batch.call, jaxops.avg_pool, **options)
    assert_near(jax_vjp(ours, x, cotangent), expected)


@settings(max_examples=10)
@given(images(), st.data())
def test_adaptive_avg_pool_matches_torch(batch, data):
    size = data.draw(new_sizes(len(batch.sizes)))
    if len(size) > 1 and data.draw(st.booleans()):
        size = (None, *size[1:])
    x, pool = batch.random(), torch_function("adaptive_avg_pool", batch)
    cotangent, expected = torch_vjp(lambda x: pool(x, size), x, batch)
    ours = functools.partial(batch.call, jaxops.adaptive_avg_pool, output_size=size)
    assert_near(jax_vjp(ours, x, cotangent), expected)


@settings(max_examples=10)
@given(images(), st.data())
def test_max_unpool_matches_torch(batch, data):
    """Of duplicate indices only the last gets a gradient here, and in PyTorch all do."""
    options = data.draw(torch_windows(batch, dilated=False, padded=False)) | {"ceil_mode": False}
    y, indices = torch_function("max_pool", batch)(
        torch.tensor(batch.random()), *options.values(), return_indices=True
    )
    unpool, window, strides = torch_function("max_unpool", batch), *list(options.values())[:2]
    cotangent, (unpooled, gradient) = torch_vjp(
        lambda y: unpool(y, indices, window, strides, output_size=batch.sizes), y.numpy(), batch
    )
    flat = indices.flatten(2).numpy()
    repeated_later = np.triu(flat[..., :, None] == flat[..., None, :], 1).any(-1)
    gradient[repeated_later.reshape(gradient.shape)] = 0

    def ours(y):
        return batch.call(jaxops.max_unpool, y, indices.int().numpy(), output_size=batch.sizes)

    assert_equal(jax_vjp(ours, y.numpy(), cotangent), (unpooled, gradient))


@st.composite
def lax_windows(draw, batch):
    """Every form of padding, with windows that may hold no real cell."""

    def each(values):
        return draw(st.tuples(*[values] * len(batch.sizes)))

    options = {name: each(st.integers(1, 3)) for name in ("window_shape", "strides", "dilation")}
    explicit = each(st.tuples(st.integers(0, 4), st.integers(0, 4)))
    return options | {"padding": draw(st.sampled_from([explicit, "SAME", "SAME_LOWER", "VALID"]))}


def reduce_window(x, initial, operation, window_shape, strides, dilation, padding):
    padding = padding if isinstance(padding, str) else ((0, 0), (0, 0), *padding)
    window, strides, dilation = ((1, 1, *sizes) for sizes in (window_shape, strides, dilation))
    y = jax.lax.reduce_window(x, initial, operation, window, strides, padding, None, dilation)
    assume(y.size > 0)
    return y


def lax_max_pool(x, **options):
    return reduce_window(x, -np.inf, jax.lax.max, **options)


def lax_avg_pool(x, count_include_pad, **options):
    total = functools.partial(reduce_window, initial=0.0, operation=jax.lax.add, **options)
    if count_include_pad:
        return total(x) / float(np.prod(options["window_shape"]))
    return total(x) / jnp.maximum(total(jnp.ones_like(x)), 1)


def assert_matches_lax(batch, ours, theirs, options):
    x, theirs = batch.random(), functools.partial(theirs, **options)
    cotangent = batch.random(jax.eval_shape(theirs, x).shape[2:])
    actual = jax_vjp(functools.partial(batch.call, ours, **options), x, cotangent)
    assert_near(actual, jax_vjp(theirs, x, cotangent))


@settings(max_examples=10)
@given(images(), st.data())
def test_max_pool_matches_lax(batch, data):
    options = data.draw(lax_windows(batch))
    options["dilation"] = (1,) * len(batch.sizes)  # lax has no gradient for a dilated maximum
    assert_matches_lax(batch, jaxops.max_pool, lax_max_pool, options)


@pytest.mark.parametrize("counted", [True, False])
@settings(max_examples=10)
@given(images(), st.data())
def test_avg_pool_matches_lax(counted, batch, data):
    options = data.draw(lax_windows(batch)) | {"count_include_pad": counted}
    assert_matches_lax(batch, jaxops.avg_pool, lax_avg_pool, options)


@settings(max_examples=10)
@given(images(), st.data())
def test_dilated_max_pool_and_mask_propagate_match_lax(batch, data):
    options = data.draw(lax_windows(batch))
    x = batch.random(levels=3) - 1
    mask = np.where(batch.random() > 1, x, 0)
    expected, reached = (lax_max_pool(a, **options) for a in (x, abs(mask)))
    assert_equal(batch.call(jaxops.max_pool, x, **options), expected)
    assert_equal(batch.call(jaxops.mask_propagate, mask, **options), jnp.maximum(reached, 0))
