"""mask_conv with no mask, and along one or three axes."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import jaxops
from tests.operators.test_convolution import conv, noise, random_mask, same, with_gradients
from tests.support.checks import assert_close, assert_equal

# The default lets a CPU use Winograd's transform. A GPU would round the factors to TF32.
FLOAT32 = None if jax.default_backend() == "cpu" else "highest"


@st.composite
def layers(draw):
    """The shapes of x and of the kernel with channels last, and the options."""
    rank = draw(st.integers(1, 3))

    def each(values):
        return draw(st.tuples(*[values] * rank))

    window, room = each(st.integers(1, 6 - rank)), each(st.integers(0, (90, 12, 4)[rank - 1]))
    options = {
        "strides": each(st.integers(1, 3)),
        "padding": each(st.tuples(st.integers(0, 5), st.integers(0, 5))),
        "dilation": each(st.integers(1, 2)),
        "groups": draw(st.sampled_from([1, 1, 2, 7])),
    }
    fan_in, fan_out = draw(st.just((1, 1)) | st.tuples(st.integers(1, 20), st.integers(1, 20)))
    sizes = [n + (k - 1) * d + 1 for n, k, d in zip(room, window, options["dilation"], strict=True)]
    groups = options["groups"]
    return (2, *sizes, groups * fan_in), (*window, fan_in, groups * fan_out), options


def in_pytorch(x, kernel, bias, mask=True, *, strides=1, padding, dilation=1, groups=1):
    """What `with_gradients` gives, computed in float64."""
    rank = kernel.ndim - 2
    primals = [torch.tensor(np.float64(a), requires_grad=True) for a in (x, kernel, bias)]
    padded = torch.nn.functional.pad(primals[0].movedim(-1, 1), sum(padding[::-1], ()))
    weight = primals[1].permute(rank + 1, rank, *range(rank)).contiguous()
    function = getattr(torch, f"conv{rank}d")
    y = function(padded.contiguous(), weight, primals[2], strides, 0, dilation, groups)
    y = y.movedim(1, -1) * torch.tensor(mask)[..., None]
    y, *gradients = (np.float32(a.detach()) for a in (y, *torch.autograd.grad(y, primals, y)))
    return y, tuple(gradients)


def channels_first(x, kernel, mask, **options):
    """mask_conv in that layout, for arrays and a result with channels last."""
    rank = kernel.ndim - 2
    x, kernel = jnp.moveaxis(x, -1, 1), kernel.transpose(rank + 1, rank, *range(rank))
    return jnp.moveaxis(conv(x, kernel, mask, layout=f"NC{'DHW'[-rank:]}", **options), 1, -1)


def assert_matches_pytorch(shape, kernel_shape, options, first, masked=False, precision="highest"):
    primals = noise(shape, kernel_shape, kernel_shape[-1])
    function = functools.partial(channels_first if first else conv, precision=precision, **options)
    pixels = jax.eval_shape(function, *primals[:2], None).shape[:-1]
    mask = random_mask(*pixels) if masked else None
    actual = with_gradients(lambda x, kernel, bias: function(x, kernel, mask, bias=bias), *primals)
    assert_close(actual, in_pytorch(*primals, mask if masked else True, **options))


@pytest.mark.kernels
@settings(max_examples=16)
@given(layer=layers(), first=st.booleans(), masked=st.booleans())
def test_matches_pytorch(layer, first, masked):
    assert_matches_pytorch(*layer, first, masked)


# These are too large for the emulator, and have tiles of Winograd's transform that are cut short.
@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize(
    ("shape", "kernel", "options"),
    [
        ((3, 7, 7, 288), (3, 3, 288, 136), {}),
        ((2, 30, 141, 40), (3, 3, 40, 72), {}),
        ((2, 23, 27, 96), (3, 3, 48, 80), {"groups": 2, "dilation": (2, 3)}),
        ((2, 29, 38, 40), (4, 4, 40, 72), {"strides": 2}),
        ((2, 39, 40, 64), (3, 3, 64, 128), {"strides": 2}),
        ((2, 17, 20, 48), (5, 5, 48, 48), {}),
        ((2, 61, 70, 3), (7, 7, 3, 64), {"strides": 2}),
        ((2, 5, 14, 15, 24), (2, 3, 3, 24, 32), {}),
        ((2, 40, 44, 64), (7, 5, 64, 64), {"strides": (3, 2), "dilation": (2, 1)}),
        ((1, 5, 5, 600), (1, 1, 600, 520), {}),
        ((1, 9000, 20), (9, 20, 24), {}),
        ((1, 9000, 20), (300, 1, 20), {"groups": 20}),
    ],
)
def test_large_layers_match_pytorch(shape, kernel, options, first):
    padding = ((1, 2), (2, 0), (1, 1))[: len(kernel) - 2]
    assert_matches_pytorch(shape, kernel, {**options, "padding": padding}, first, precision=FLOAT32)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("groups", [1, 32])
def test_a_value_that_is_not_finite_reaches_only_what_reads_it(groups, value):
    x, kernel, g = noise((2, 16, 17, 32), (3, 3, 32 // groups, 32), (2, 16, 17, 32))

    @functools.partial(jax.jit, static_argnums=0)
    def run(implementation, x, kernel, g):
        options = {"groups": groups, "precision": FLOAT32, "implementation": implementation}
        function = functools.partial(same, mask=None, **options)
        return with_gradients(function, x, kernel, cotangent=g)

    for position, cell in enumerate([(1, 5, 16, 3), (0, 2, 0, 7), (0, 15, 8, 30)]):
        arrays = [a.copy() for a in (x, kernel, g)]
        arrays[position][cell] = value
        expected = run("reference", *arrays)
        assert 0 < sum(np.mean(~np.isfinite(a)) for a in jax.tree.leaves(expected)) < 0.2
        assert_close(run("native", *arrays), expected)


@pytest.mark.parametrize(("channels", "groups", "window"), [(32, 1, 3), (16, 16, 3), (16, 16, 31)])
def test_long_sums_do_not_drift(channels, groups, window):
    x = np.full((2, 200, 200, channels), 0.1, np.float32)
    levels = np.linspace(0.1, 1000.7, channels, dtype=np.float32)
    kernel = np.broadcast_to(levels, (window, window, channels // groups, channels))
    g = np.broadcast_to(levels, (2, 201 - window, 201 - window, channels))

    def function(kernel, bias):
        return conv(x, kernel, None, groups=groups, bias=bias)

    found = with_gradients(function, kernel, 0 * levels, cotangent=g)
    terms = kernel[..., 0].size * x.flat[0], g[..., 0].size * x.flat[0], g[..., 0].size
    for actual, factor in zip(jax.tree.leaves(found), terms, strict=True):
        exact = np.broadcast_to(np.float64(levels) * factor, actual.shape)
        assert_close(np.float64(actual), exact, scale=0, tolerance=5e-6)


def test_no_mask_is_made():
    x, kernel = noise((2, 9, 8), (3, 8, 8))

    def both(x, kernel):
        return with_gradients(functools.partial(same, mask=None), x, kernel)

    text = jax.jit(both).trace(x, kernel).lower(lowering_platforms=("cpu",)).as_text()
    assert text.count("custom_call @jaxops_conv") == 3 and "xi1>" not in text


def test_with_no_mask_the_base_shows_nowhere():
    x, kernel, base = noise((2, 9, 8), (3, 8, 8), (2, 9, 8))
    y, (of_base,) = with_gradients(lambda base: same(x, kernel, None, base=base), base)
    assert_equal((y, of_base), (same(x, kernel, None), np.zeros_like(base)))


def test_with_no_mask_vmap_and_forward_mode_agree_with_lax():
    x, kernel, bias = noise((3, 2, 9, 4), (3, 3, 4, 5), (3, 5))

    def stock(x, kernel, bias):
        numbers = ("NWC", "WIO", "NWC")
        y = jax.lax.conv_general_dilated(
            x, kernel, [1], "SAME", None, None, numbers, 1, 1, "highest"
        )
        return y + bias[None, None]

    def run(function):
        each = jax.vmap(functools.partial(with_gradients, function), (0, None, 0))
        return jax.jit(lambda *primals: jax.jvp(each, primals, primals))(x, kernel[0], bias)

    assert_close(run(lambda x, kernel, bias: same(x, kernel, None, bias=bias)), run(stock))


@pytest.mark.parametrize("batch", [(), (1,), (3,), (2, 1), (1, 1)])
def test_the_batch_axes_of_a_mask_broadcast(batch):
    x, kernel = noise((2, 3, 5, 6, 2), (3, 3, 2, 2))
    mask = random_mask(*batch, 5, 6)
    assert_equal(same(x, kernel, mask), same(x, kernel, np.broadcast_to(mask, x.shape[:-1])))


@pytest.mark.parametrize("sizes", [(40,), (7, 8, 9)])
def test_mask_propagate_finds_what_an_edit_changes(sizes):
    window = (3,) * len(sizes)
    x, kernel = noise((2, *sizes, 2), (*window, 2, 3))
    changed = random_mask(2, *sizes, density=0.03)
    edited = x + changed[..., None]
    mask = jaxops.mask_propagate(changed, window, 2, "SAME")
    before, after = (same(image, kernel, None, 2) for image in (x, edited))
    assert_equal(mask, (before != after).any(-1))
    assert_close(same(edited, kernel, mask, 2, base=before), after)
