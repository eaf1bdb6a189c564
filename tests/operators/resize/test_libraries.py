"""Resize against PyTorch, OpenCV, Pillow and JAX.

Many examples check the plan, which needs no compilation. Fewer go through the whole operator.
"""

import functools

import cv2
import jax
import numpy as np
import pytest
import torch
import torch.nn.functional as F
from hypothesis import assume, example, given, settings
from hypothesis import strategies as st
from PIL import Image
from skimage import data as photos

import jaxops
from tests.support.checks import assert_close, assert_equal
from tests.support.windows import (
    Images,
    assert_near,
    images,
    jax_vjp,
    new_sizes,
    resize_by_plan,
    sizes,
    torch_vjp,
)

BACK_ENDS = [pytest.param("native", marks=pytest.mark.kernels), "reference"]
FACTORS = st.sampled_from([0.5, 2.0, 1.0, 1 / 3, 0.3, 0.75, 1.05, 1.5, 2.05]) | st.floats(0.2, 3)


@st.composite
def targets(draw, shape):
    """A size or a scale."""
    if draw(st.booleans()):
        return {"size": draw(new_sizes(len(shape))), "scale": None}
    return {"size": None, "scale": tuple(max(draw(FACTORS), 1.01 / n) for n in shape)}


def plane(shape):
    return np.random.default_rng(shape).standard_normal(shape).astype(np.float32)


def each_plane(function, x):
    return np.array([[function(channel) for channel in image] for image in x])


# PyTorch

TORCH_OPTIONS = [
    *({"method": method} for method in ("nearest", "nearest-exact", "area")),
    *(
        {"method": method, "align_corners": aligned, "antialias": antialias}
        for method in ("linear", "bicubic")
        for aligned in (False, True)
        for antialias in (False, True)
    ),
    {"method": "lanczos", "antialias": True},
]


def torch_ranks(options):
    return (2,) if options.get("antialias") or options["method"] == "bicubic" else (2, 1, 3)


def torch_dtype(options):
    """Nearest is defined in float32. The rest is compared with the exact result."""
    return torch.float32 if "nearest" in options["method"] else torch.float64


def interpolate(x, size, scale, method, **options):
    mode = ("linear", "bilinear", "trilinear")[x.ndim - 3] if method == "linear" else method
    return F.interpolate(x, size, scale, mode, **options)


@pytest.mark.parametrize("options", TORCH_OPTIONS, ids=str)
@settings(max_examples=40)
@given(st.data())
def test_plans_match_torch(options, data):
    x = plane(data.draw(st.sampled_from(torch_ranks(options)).flatmap(sizes)))
    target = data.draw(targets(x.shape))
    tensor = torch.tensor(x, dtype=torch_dtype(options))[None, None]
    expected = interpolate(tensor, **target, **options)[0, 0].numpy()
    assert_near(resize_by_plan(x, convention="torch", **target, **options), expected, 1e-11)


@pytest.mark.parametrize("shape", [(9,), (9, 9), (9, 150), (9, 9, 9)])
@pytest.mark.parametrize("scale", [1.1, 2.1])
def test_torch_nearest_ignores_a_scale_only_for_small_images(shape, scale):
    x, scales = plane(shape), (scale,) * len(shape)
    expected = F.interpolate(torch.tensor(x)[None, None], scale_factor=scale)[0, 0].numpy()
    assert_near(resize_by_plan(x, None, "nearest", scale=scales, convention="torch"), expected, 0)


@pytest.mark.parametrize("method", ["bilinear", "bicubic", "lanczos"])
def test_an_antialiased_result_one_pixel_wide_matches_torch(method):
    x = plane((11, 7))
    expected = F.interpolate(torch.tensor(x)[None, None], (4, 1), None, method, antialias=True)
    actual = resize_by_plan(x, (4, 1), method, convention="torch", antialias=True)
    assert_near(actual, expected[0, 0].numpy())


@settings(max_examples=40)
@given(st.data())
def test_torch_inter_area_is_opencvs_area(data):
    x = plane(data.draw(sizes(2)))
    size = data.draw(sizes(2))
    expected = F.interpolate(torch.tensor(x)[None, None], size, mode="inter-area")
    assert_near(resize_by_plan(x, size, "area", convention="opencv"), expected[0, 0].numpy())


@pytest.mark.parametrize("options", TORCH_OPTIONS, ids=str)
@settings(max_examples=3)
@given(st.data())
def test_values_and_gradients_match_torch(options, data):
    batch = data.draw(images(torch_ranks(options)))
    x, given = batch.random(), {**data.draw(targets(batch.sizes)), **options}
    theirs = functools.partial(interpolate, **given)
    if "nearest" in options["method"]:  # PyTorch's backward does not always follow its forward
        theirs = functools.partial(as_gather, theirs)
    cotangent, expected = torch_vjp(theirs, x, batch)
    ours = functools.partial(batch.call, jaxops.resize, convention="torch", **given)
    assert_near(jax_vjp(ours, x, cotangent), expected)


def as_gather(nearest, x):
    cells = torch.arange(x.numel(), dtype=torch.float32).reshape(x.shape)
    return x.flatten()[nearest(cells).long()]


def binary_noise(batch, dtype=np.uint8):
    """Only black and white, on which filters overshoot the most."""
    return batch.random(levels=2, dtype=dtype) * np.iinfo(dtype).max


@pytest.mark.parametrize("options", TORCH_OPTIONS[3:], ids=str)
@pytest.mark.parametrize("implementation", BACK_ENDS)
@settings(max_examples=3)
@given(images([2]), new_sizes(2))
@example(Images((90, 70), 3, "NHWC"), (24, 131))
def test_uint8_follows_torch(options, implementation, batch, size):
    x, ours = binary_noise(batch), {"convention": "torch", "implementation": implementation}
    expected = interpolate(torch.tensor(x), size, None, **options).numpy()
    actual = batch.call(jaxops.resize, x, size=size, **ours, **options)
    assert_close(actual, expected, levels=int(options["method"] == "linear"))


def test_a_page_of_text_equals_torchs():
    x, options = photos.page()[None, None], {"method": "bicubic", "antialias": True}
    actual = jaxops.resize(x, (256, 514), convention="torch", layout="NCHW", **options)
    assert_equal(actual, interpolate(torch.tensor(x), (256, 514), None, **options).numpy())


# OpenCV

OPENCV_METHODS = {
    "nearest": cv2.INTER_NEAREST,
    "nearest-exact": cv2.INTER_NEAREST_EXACT,
    "linear": cv2.INTER_LINEAR,
    "cubic": cv2.INTER_CUBIC,
    "area": cv2.INTER_AREA,
    "lanczos4": cv2.INTER_LANCZOS4,
}


def opencv(x, size, scale, method):
    fy, fx = scale or (0, 0)
    return cv2.resize(x, size and size[::-1], fx=fx, fy=fy, interpolation=OPENCV_METHODS[method])


@pytest.mark.parametrize("method", OPENCV_METHODS)
@settings(max_examples=60)
@given(sizes(2), st.data())
def test_plans_match_opencv(method, shape, data):
    x, target = plane(shape), data.draw(targets(shape))
    actual = resize_by_plan(x, method=method, convention="opencv", **target)
    assert_near(actual, opencv(x, method=method, **target), 2e-5)  # its coordinates are float32


@pytest.mark.parametrize("rows", [1, 3], ids=["shrinking", "growing"])
def test_opencv_area_for_many_sizes(rows):
    """Rounding moves some of its windows by a pixel, and it drops overlaps of a thousandth."""
    pairs = [(n, m) for n in range(1, 36) for m in range(1, 36)]
    for n, m in [*pairs, (1501, 1000), (2047, 1023), (3000, 1333)]:
        x = plane((2, n))
        actual = resize_by_plan(x, (rows, m), "area", convention="opencv")
        assert abs(actual - opencv(x, (rows, m), None, "area")).max() < 1e-5, (n, m)


@pytest.mark.parametrize("method", OPENCV_METHODS)
@settings(max_examples=3)
@given(images([2]), new_sizes(2), st.sampled_from([np.uint8, np.int8, np.uint16]))
def test_integers_are_within_a_level_of_opencv(method, batch, size, dtype):
    x = batch.random(levels=256, dtype=dtype)
    exact = each_plane(lambda p: opencv(p, size, None, method), x.astype(np.float32))
    expected = np.rint(exact).clip(np.iinfo(dtype).min, np.iinfo(dtype).max).astype(dtype)
    actual = batch.call(jaxops.resize, x, size=size, method=method, convention="opencv")
    assert_close(actual, expected, levels=1)


# Pillow

PILLOW_METHODS = {
    "nearest": Image.Resampling.NEAREST,
    "linear": Image.Resampling.BILINEAR,
    "cubic": Image.Resampling.BICUBIC,
    "area": Image.Resampling.BOX,
    "lanczos3": Image.Resampling.LANCZOS,
}


def pillow(x, size, method):
    return np.asarray(Image.fromarray(x).resize(size[::-1], PILLOW_METHODS[method]))


@pytest.mark.parametrize("method", PILLOW_METHODS)
@settings(max_examples=60)
@given(sizes(2), new_sizes(2))
def test_plans_match_pillow(method, shape, size):
    x = plane(shape)
    assert_near(resize_by_plan(x, size, method, convention="pillow"), pillow(x, size, method), 1e-6)


@pytest.mark.kernels
@pytest.mark.parametrize("method", PILLOW_METHODS)
@settings(max_examples=4)
@given(images([2]), new_sizes(2))
@example(Images((30, 20), 3, "NHWC"), (20, 15))  # the height loses twice as many: width first
@example(Images((30, 20), 3, "NHWC"), (19, 15))  # and here more: height first
def test_uint8_equals_pillow(method, batch, size):
    x = batch.random(levels=256, dtype=np.uint8)
    actual = batch.call(jaxops.resize, x, size=size, method=method, convention="pillow")
    assert_equal(actual, each_plane(lambda p: pillow(p, size, method), x))


@pytest.mark.parametrize("method", ["linear", "cubic", "area", "lanczos3"])
@pytest.mark.parametrize("implementation", BACK_ENDS)
@settings(max_examples=2)
@given(images([2]), new_sizes(2))
@example(Images((2, 2), 3, "NCHW"), (5, 5))
@example(Images((30, 20), 3, "NHWC"), (19, 15))
def test_uint16_is_within_a_level_of_pillow(method, implementation, batch, size):
    x, ours = binary_noise(batch, np.uint16), {"implementation": implementation}
    actual = batch.call(jaxops.resize, x, size=size, method=method, convention="pillow", **ours)
    assert_close(actual, each_plane(lambda p: pillow(p, size, method), x), levels=1)


@pytest.mark.parametrize("method", ["linear", "cubic", "area", "lanczos3"])
@settings(max_examples=40)
@given(st.integers(1, 500), st.integers(1, 500))
@example(7, 384)  # some cubic weights fall exactly between two fixed-point values
def test_fixed_point_plans_equal_pillow(method, n, m):
    x = np.random.default_rng(n).integers(0, 256, (200, n), np.uint8)
    sums = resize_by_plan(x, (200, m), method, convention="pillow", fixed_point=True)
    assert_equal(np.floor(sums + 0.5).clip(0, 255).astype(np.uint8), pillow(x, (200, m), method))


# JAX


@pytest.mark.parametrize("method", list(jax.image.ResizeMethod), ids=str)
@settings(max_examples=4)
@given(images(), st.booleans(), st.data())
def test_values_and_gradients_match_jax(method, batch, antialias, data):
    size = data.draw(new_sizes(len(batch.sizes)))
    if method.name == "NEAREST":  # JAX rounds a centre that is between two pixels either way
        pairs = zip(batch.sizes, size, strict=True)
        assume(all((2 * o + 1) * n % (2 * m) for n, m in pairs for o in range(m)))
    x, cotangent = batch.random(), batch.random(size)
    options = {"method": method, "antialias": antialias or method.name == "AREA"}
    ours = functools.partial(batch.call, jaxops.resize, size=size, **options)
    theirs = functools.partial(jax.image.resize, shape=cotangent.shape, **options)
    actual = jax_vjp(ours, x, cotangent)
    with jax.enable_x64():
        assert_near(actual, jax_vjp(theirs, x.astype(float), cotangent.astype(float)))


@pytest.mark.parametrize("method", ["linear", "cubic", "area", "lanczos3"])
def test_a_scale_matches_jax_scale_and_translate(method):
    x, scale = plane((11, 13)), np.array([0.6, 1.05], np.float32)
    expected = jax.image.scale_and_translate(x, (6, 13), (0, 1), scale, 0 * scale, method)
    assert_near(resize_by_plan(x, None, method, scale=(0.6, 1.05)), expected)
