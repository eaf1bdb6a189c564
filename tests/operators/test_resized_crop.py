"""resized_crop against its definition, Pillow and PyTorch.

The canvas has one shape and the boxes are traced, so a property's examples share one compilation.
"""

import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import example, given, settings
from hypothesis import strategies as st
from PIL import Image

import jaxops
from jaxops import Convention
from tests.support.checks import assert_close, assert_equal
from tests.support.windows import assert_near, resize_by_plan

CANVAS, SIZE, FILL = (37, 50), (12, 23), (3, 114, 250)
PHOTO = np.random.default_rng(0).integers(0, 256, (*CANVAS, 3), np.uint8)
NOISE = np.random.default_rng(1).standard_normal((*CANVAS, 3), np.float32)

each_back_end = pytest.mark.parametrize(
    "implementation", [pytest.param("native", marks=pytest.mark.kernels), "reference"]
)


def pairs(low, high):
    return st.tuples(*[st.integers(low, high)] * 2)


PLACEMENTS = st.tuples(pairs(-9, 30), pairs(1, 70), pairs(1, 45), pairs(-6, 12))


def cropped(x, start, size, fill=FILL):
    """`roi_copy` in NumPy."""
    rows, columns = (s + np.arange(m) for s, m in zip(start, size, strict=True))
    inside = ((rows >= 0) & (rows < x.shape[0]))[:, None] & (columns >= 0) & (columns < x.shape[1])
    taken = x.take(rows, 0, mode="clip").take(columns, 1, mode="clip")
    return np.where(inside[..., None], taken, np.array(fill, x.dtype))


def by_definition(resize, x, start, extent, scaled, offset):
    return cropped(resize(cropped(x, start, extent), scaled), offset, SIZE)


def placed(x, start, extent, scaled, offset, **options):
    return jaxops.resized_crop(
        x, start, extent, SIZE, scaled=scaled, offset=offset, fill=FILL, **options
    )


ONNX = Convention(coordinates="pytorch_half_pixel", nearest="round_prefer_floor", edges="clamp")
TENSORFLOW_1 = Convention(coordinates="asymmetric", nearest="ceil", antialias=False)
RULES = [
    *(("linear", c) for c in ("jax", "torch", TENSORFLOW_1)),
    *(("cubic", c) for c in ("jax", "opencv", ONNX)),
    ("lanczos4", "opencv"),
    ("lanczos5", "pillow"),
    *(("area", c) for c in ("jax", "torch", "opencv", "pillow")),
    *(
        ("nearest", c)
        for c in ("jax", "torch", "opencv", "pillow", "megengine", ONNX, TENSORFLOW_1)
    ),
    *(("nearest-exact", c) for c in ("torch", "opencv")),
]


@each_back_end
@pytest.mark.parametrize(("method", "convention"), RULES, ids=lambda value: str(value)[:35])
@settings(max_examples=25)
@given(PLACEMENTS)
@example(((0, 0), (36, 50), (18, 25), (0, 0)))  # every centre is a tie
@example(((2, -700), (30, 1333), (1, 1000), (0, 520)))  # OpenCV leaves out slivers
@example(((-5000, 0), (9000, 14), (3000, 46), (1660, 9)))  # rounding errors have gathered
def test_floats_equal_the_definition(method, convention, implementation, placement):
    def resize(box, size):
        planes = [
            resize_by_plan(p, size, method, convention=convention) for p in box.transpose(2, 0, 1)
        ]
        return np.stack(planes, -1)

    options = {"method": method, "convention": convention, "implementation": implementation}
    with jax.enable_x64(implementation == "reference"):
        actual = placed(NOISE, *placement, **options)
    expected = by_definition(resize, NOISE, *placement)
    assert_near(actual, expected, 0 if "nearest" in method else 1e-4)


@pytest.mark.kernels
@pytest.mark.parametrize("method", ["nearest", "area", "bilinear", "bicubic", "lanczos"])
@settings(max_examples=40)
@given(PLACEMENTS)
@example(((0, 0), (37, 9), (5, 8), (0, 0)))  # Pillow takes the rows first
def test_bytes_are_pillows_bit_for_bit(method, placement):
    def resize(box, size):
        kind = Image.Resampling["BOX" if method == "area" else method.upper()]
        return np.asarray(Image.fromarray(box).resize(size[::-1], kind))

    actual = placed(PHOTO, *placement, method=method, convention="pillow")
    assert_equal(actual, by_definition(resize, PHOTO, *placement))


def interpolate(box, size, mode, antialias):
    box = torch.as_tensor(box).permute(2, 0, 1)[None]
    return F.interpolate(box, size, mode=mode, antialias=antialias)[0].permute(1, 2, 0)


@pytest.mark.kernels
@pytest.mark.parametrize("antialias", [False, True])
@pytest.mark.parametrize(("mode", "levels"), [("bilinear", 1), ("bicubic", 0)])
@settings(max_examples=25)
@given(pairs(0, 20), pairs(1, 30), pairs(1, 45), pairs(-6, 12))
def test_bytes_are_pytorchs(mode, levels, antialias, start, extent, scaled, offset):
    def resize(box, size):
        return interpolate(box, size, mode, antialias).numpy()

    placement = start, tuple(np.minimum(extent, np.subtract(CANVAS, start))), scaled, offset
    actual = placed(PHOTO, *placement, method=mode, convention="torch", antialias=antialias)
    assert_close(actual, by_definition(resize, PHOTO, *placement), levels=levels)


@functools.partial(jax.jit, static_argnums=(0, 1))
def torch_style_vjp(mode, implementation, x, start, extent, cotangent):
    options = {"convention": "torch", "antialias": True, "implementation": implementation}
    y, pullback = jax.vjp(lambda x: jaxops.resized_crop(x, start, extent, SIZE, mode, **options), x)
    return y, *pullback(cotangent)


@each_back_end
@pytest.mark.parametrize("mode", ["bilinear", "bicubic"])
@settings(max_examples=20)
@given(pairs(-9, 30), pairs(1, 70))
def test_floats_and_gradients_are_torchvisions(mode, implementation, start, extent):
    """Its `resized_crop` pads with zeros, slices and interpolates."""
    x, cotangent = torch.tensor(NOISE, dtype=torch.float64, requires_grad=True), NOISE[:12, :23]
    (top, left), (height, width) = np.add(start, 9), extent
    box = F.pad(x, (0, 0, 9, 70, 9, 70))[top : top + height, left : left + width]
    y = interpolate(box, SIZE, mode, antialias=True)
    y.backward(torch.tensor(cotangent, dtype=torch.float64))
    actual = torch_style_vjp(mode, implementation, NOISE, start, extent, cotangent)
    assert_near(actual, (y.detach().numpy(), x.grad.numpy()))


@pytest.mark.kernels
@pytest.mark.parametrize(
    ("source", "method", "options"),
    [
        ("uint8", "cubic", {}),
        ("uint8", "cubic", {"convention": "pillow", "dtype": "bfloat16"}),
        ("uint16", "cubic", {"convention": "pillow"}),
        ("int16", "area", {"convention": "torch"}),
        ("float32", "cubic", {"dtype": "int8"}),
        ("bfloat16", "linear", {"dtype": "float32"}),
        ("float32", "nearest", {"dtype": "uint8"}),
        *itertools.product(
            ["complex64", "int4", "float8_e4m3fn", "bool"], ["nearest", "linear"], [{}]
        ),
    ],
    ids=str,
)
def test_every_dtype_follows_the_operators_that_define_it(source, method, options):
    x = (PHOTO[:9, :8] % 7 * (1 + 2j if source == "complex64" else 1)).astype(jnp.dtype(source))

    @jax.jit
    def both(x):
        box = jaxops.roi_copy(x, (-2, 1), (8, 4), fill=1)
        resized = jaxops.resize(box, (4, 8), method, **options)
        where = {"scaled": (4, 8), "offset": (1, -1), "fill": 1}
        actual = jaxops.resized_crop(x, (-2, 1), (8, 4), (4, 4), method, **where, **options)
        return actual, jaxops.roi_copy(resized, (1, -1), (4, 4), fill=1)

    assert_close(*both(x), levels=int(method != "nearest"))


@each_back_end
def test_the_padding_of_a_canvas_reaches_neither_pass(implementation):
    canvas = np.full_like(NOISE, np.nan)
    canvas[:20, :31] = NOISE[:20, :31]
    ones = np.ones((*SIZE, 3), np.float32)
    y, _ = torch_style_vjp("bicubic", implementation, canvas, (0, 0), (20, 31), ones)
    assert np.isfinite(y).all()
    _, gradient = torch_style_vjp("bicubic", implementation, NOISE, (0, 0), (20, 31), ones * np.nan)
    assert_equal(np.isnan(gradient), np.isfinite(canvas))


@each_back_end
def test_an_empty_box_is_fill_and_a_huge_one_is_mostly_fill(implementation):
    top = 2**31 - 1
    extent = np.int32([[0], [-5], [4], [4], [top], [top], [4]])
    scaled = np.int32([[2], [2], [0], [-top], [1], [top], [top]])
    x = np.tile(np.float32([1, 2, 3, 4]), (len(extent), 1))
    options = {"fill": 7, "layout": "NW", "implementation": implementation}
    y = jaxops.resized_crop(x, 0, extent, 2, scaled=scaled, **options)
    assert_close(y, np.float32([*[[7, 7]] * 5, [1, 2], [1, 1]]))


def test_every_form_of_a_box_gives_one_result_from_one_compilation():
    x = np.stack([NOISE, -NOISE])
    expected = jaxops.resize(x[:, 3:23, 3:33], SIZE)
    for start, extent in (
        (3, (20, 30)),
        ([3, np.int64(3)], np.uint8([20, 30])),
        ([[3, 3], [3, 3]], (np.int16([20, 20]), 30)),
        (jnp.int32(3), (jnp.int32(20), 30)),
    ):
        assert_close(jaxops.resized_crop(x, start, extent, list(SIZE), "Bilinear"), expected)
    beyond_int32 = jaxops.resized_crop(x, np.int64([2**32, 0]), 5, SIZE)
    assert_equal(beyond_int32, np.zeros_like(expected))

    compilations = []

    def listen(event, seconds, **_):
        compilations.append(event)

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        for side in range(1, 30):
            jaxops.resized_crop(x, side, (side, side + 1), SIZE, "Bilinear")
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert compilations == []
