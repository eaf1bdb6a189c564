"""The pixel that nearest picks, for every pair of sizes up to 100."""

import itertools
import math
from fractions import Fraction

import cv2
import numpy as np
import pytest
from PIL import Image

from jaxops import Convention, resize
from jaxops.ops.resizing import parse_resampling
from tests.support.checks import assert_close, assert_equal
from tests.support.onnx_runtime import onnx_node
from tests.support.windows import resize_by_plan

f32 = np.float32


def centre(n, m):
    return (2 * np.arange(m) + 1) * n // (2 * m)


def torch_formula(shift):
    return lambda n, m: np.floor((np.arange(m, dtype=f32) + f32(shift)) * (f32(n) / f32(m)))


def megengine_formula(n, m):
    return np.floor(np.arange(m, dtype=f32) / (f32(m) / f32(n)))


def opencv(flag):
    return lambda n, m: cv2.resize(np.arange(n, dtype=f32)[None], (m, 1), interpolation=flag)[0]


def pillow(n, m):
    row = Image.fromarray(np.arange(n, dtype=np.uint8)[None])
    return np.asarray(row.resize((m, 1), Image.Resampling.NEAREST))[0]


PICKS = {
    ("jax", "nearest"): centre,
    ("torch", "nearest"): torch_formula(0),
    ("torch", "nearest-exact"): torch_formula(0.5),
    ("opencv", "nearest"): opencv(cv2.INTER_NEAREST),
    ("opencv", "nearest-exact"): opencv(cv2.INTER_NEAREST_EXACT),
    ("pillow", "nearest"): pillow,
    ("megengine", "nearest"): megengine_formula,
}


@pytest.mark.parametrize(("convention", "method"), PICKS)
def test_every_pair_of_sizes(convention, method):
    how, expected = parse_resampling(method, convention, None, False), PICKS[convention, method]
    wrong = [
        (n, m)
        for n, m in itertools.product(range(1, 101), repeat=2)
        if not np.array_equal(how.axes((n,), (m,))[0].first, expected(n, m))
    ]
    assert not wrong


@pytest.mark.parametrize(
    ("convention", "twin"), [("jax", "jax"), ("pillow", "pillow"), ("megengine", "jax")]
)
def test_nearest_exact_where_a_library_has_no_such_method(convention, twin):
    how = parse_resampling("nearest-exact", convention, None, False)
    for n, m in itertools.product(range(1, 26), repeat=2):
        np.testing.assert_array_equal(how.axes((n,), (m,))[0].first, PICKS[twin, "nearest"](n, m))


ROUNDINGS = {
    "floor": math.floor,
    "ceil": math.ceil,
    "round_prefer_ceil": lambda x: math.floor(x + Fraction(1, 2)),
    "round_prefer_floor": lambda x: math.ceil(x - Fraction(1, 2)),
}
COORDINATES = {
    "half_pixel": lambda o, n, m: Fraction((2 * o + 1) * n - m, 2 * m),
    "asymmetric": lambda o, n, m: Fraction(o * n, m),
    "align_corners": lambda o, n, m: Fraction(o * (n - 1), max(m - 1, 1)),
}


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", COORDINATES)
def test_a_convention_rounds_exactly(coordinates, rounding):
    aligned = coordinates == "align_corners"
    convention = Convention(nearest=rounding, **({} if aligned else {"coordinates": coordinates}))
    how = parse_resampling("nearest", convention, None, aligned)
    for n, m in itertools.product(range(1, 15), repeat=2):
        picks = [ROUNDINGS[rounding](COORDINATES[coordinates](o, n, m)) for o in range(m)]
        np.testing.assert_array_equal(how.axes((n,), (m,))[0].first, np.clip(picks, 0, n - 1))


@pytest.mark.parametrize("rounding", ROUNDINGS)
@pytest.mark.parametrize("coordinates", ["half_pixel", "pytorch_half_pixel", "asymmetric"])
def test_a_float32_scale_gives_onnx_runtimes_size_and_pixels(coordinates, rounding):
    convention = Convention(coordinates=coordinates, nearest=rounding)
    attributes = {"coordinate_transformation_mode": coordinates, "nearest_mode": rounding}
    for n, scale in itertools.product([9, 10, 100], f32([1 / 7, 0.29, 0.3, 1 / 3, 0.7, 1.3, 2.1])):
        x = np.arange(n, dtype=f32)
        actual = resize_by_plan(x, None, "nearest", scale=(float(scale),), convention=convention)
        assert_equal(f32(actual), onnx_node("Resize", x, scales=[scale], **attributes))


def test_a_float32_scale_is_exact_only_where_the_library_takes_it_so():
    x, scale = np.arange(10, dtype=f32)[None], f32(0.7)
    onnx = resize(x, scale=scale, convention=Convention(antialias=False), layout="W")
    assert_close(onnx, onnx_node("Resize", x, scales=[1, scale], mode="linear"))
    assert resize(x, scale=scale, convention="torch", layout="W").shape == (1, 6)
