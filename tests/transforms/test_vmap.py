"""`vmap` over many starts, boxes or masks of one image, which is never repeated."""

import functools
import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxops
from tests.cases import convolution, regions, resized_crop
from tests.cases.record import special
from tests.support.checks import assert_close, assert_equal
from tests.support.memory import analysis

each_implementation = pytest.mark.parametrize("implementation", [None, "reference"])
KERNEL = np.ones((3, 3, 64, 4), np.float32)


def shaped(*shape, dtype=np.float32):
    return jax.ShapeDtypeStruct(shape, dtype)


def both_passes(function, x, guides):
    """The gradient is outside the map, so it is one image."""
    y, pullback = jax.vjp(lambda x: jax.vmap(function, (None, 0))(x, guides), x)
    return y, pullback(y)


@each_implementation
@pytest.mark.parametrize(
    ("function", "x", "guides"),
    [
        pytest.param(
            functools.partial(jaxops.roi_copy, size=(64, 64)),
            shaped(4096, 4096, 3),
            shaped(1024, 2, dtype=np.int32),
            id="roi_copy",
        ),
        pytest.param(
            functools.partial(jaxops.roi_copy, size=(64, 64), fill="reflect"),
            shaped(4096, 4096, 3),
            shaped(1024, 2, dtype=np.int32),
            id="roi_copy-reflect",
        ),
        pytest.param(
            functools.partial(jaxops.resized_crop, extent=100, size=(64, 64)),
            shaped(4096, 4096, 3),
            shaped(1024, 2, dtype=np.int32),
            id="resized_crop",
        ),
        pytest.param(
            functools.partial(jaxops.roi_align, output_size=(7, 7), aligned=True),
            shaped(200, 304, 256),
            shaped(512, 1, 4),
            id="roi_align",
        ),
        pytest.param(
            lambda x, mask, **options: jaxops.mask_conv(x, KERNEL, mask, 1, "SAME", **options),
            shaped(256, 256, 64),
            shaped(64, 256, 256, dtype=bool),
            id="mask_conv",
        ),
    ],
)
def test_neither_the_image_nor_its_gradient_is_repeated(function, x, guides, implementation):
    function = functools.partial(function, implementation=implementation)
    found = analysis(functools.partial(both_passes, function), x, guides)
    assert found.temp_size_in_bytes < 8 * 4 * math.prod(x.shape)


def test_crops_need_no_temporary():
    crops = jax.vmap(lambda x, start: jaxops.roi_copy(x, start, (64, 64)), (None, 0))
    found = analysis(crops, shaped(4096, 4096, 3), shaped(1024, 2, dtype=np.int32))
    assert found.temp_size_in_bytes < 2**16


@each_implementation
def test_transposing_the_crops_pastes_tiles_into_one_volume(implementation):
    starts = np.mgrid[:33:16, :33:16, :33:16].reshape(3, -1).T.astype(np.int32)
    tiles = np.random.default_rng(0).integers(0, 9, (27, 32, 32, 32, 1)).astype(np.float32)
    expected = np.zeros((64, 64, 64, 1), np.float32)
    for tile, (d, h, w) in zip(tiles, starts, strict=True):
        expected[d : d + 32, h : h + 32, w : w + 32] += tile

    def cut(volume):
        crop = functools.partial(jaxops.roi_copy, size=(32,) * 3, implementation=implementation)
        return jax.vmap(lambda start: crop(volume, start))(starts)

    paste = jax.linear_transpose(cut, expected)
    assert_equal(paste(tiles), (expected,))
    assert analysis(paste, tiles).temp_size_in_bytes < 3 * tiles.nbytes  # a volume each is 8


def test_narrow_tiles_are_summed_in_float32():
    def total(x):
        crops = jax.vmap(lambda start: jaxops.roi_copy(x, start, 2, layout="W"))(np.zeros(512, int))
        return crops.sum()

    assert_equal(jax.grad(total)(jnp.ones(3, jnp.bfloat16)), jnp.array([512, 512, 0], jnp.bfloat16))


IMAGES, NCHW = (2, 5, 9, 3), {"layout": "NCHW"}
FANNED = [
    regions.crop(IMAGES, regions.starts(2, 2), (3, 4), values=special, fill=1.5),
    regions.crop(IMAGES, regions.starts(2, 2, values=regions.extreme), (12, 2), **NCHW),
    regions.crop((3, 4, 5, 8), regions.starts(3), (2, 6, 3)),
    regions.crop((2, 3, 7, 40), regions.starts(2), (3, 21), "uint8", **NCHW),
    regions.crop(IMAGES, regions.starts(2, 2), (6, 11), fill="symmetric"),
    resized_crop.resized_crop(IMAGES, (4, 6), boxes="anywhere", fill=1.5),
    regions.align(IMAGES, 3, 2),
    regions.pyramid(IMAGES, 2, 6, 2),
    convolution.conv(IMAGES, 4, extras=convolution.BOTH),
]


@pytest.mark.kernels
@pytest.mark.parametrize("case", FANNED, ids=repr)
def test_a_nested_map_and_its_gradient_are_those_of_a_loop(case):
    position = 2 if case.op == "mask_conv" or "level" in case.inputs else 1
    arrays, rng = case.arrays(), case.rng()
    guides = np.stack([case.arrays(rng)[position] for _ in range(6)])

    def call(x, guide):
        return case(x, *arrays[1:position], guide, *arrays[position + 1 :])

    def mapped(x):
        y = jax.vmap(jax.vmap(lambda guide: call(x, guide)))(
            guides.reshape(2, 3, *guides.shape[1:])
        )
        return jax.lax.collapse(y, 0, 2)

    def derivatives(f, x):
        if not case.differentiated:
            return f(x)
        y, pullback = jax.vjp(f, x)
        g = jnp.cos(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape)
        return y, pullback(g), jax.jvp(pullback, [g], [2 * g])[1]

    found, expected = (
        jax.jit(functools.partial(derivatives, f))(arrays[0])
        for f in (mapped, lambda x: jnp.stack([call(x, guide) for guide in guides]))
    )
    assert_close(found, expected)
