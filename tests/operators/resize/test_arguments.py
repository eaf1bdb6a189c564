"""Resize's arguments as people type them, and `Convention`."""

import dataclasses

import jax
import numpy as np
import pytest

import jaxops
from jaxops import Convention
from tests.support.checks import assert_equal

X = np.random.default_rng(0).standard_normal((2, 6, 8, 3), np.float32)


@pytest.mark.parametrize(
    ("typed", "clean"),
    [
        ({"size": [3, 12]}, {}),
        ({"size": np.array([3, 12])}, {}),
        ({"size": (np.int16(3), np.uint8(12)), "layout": "nhwc"}, {}),
        ({"size": None, "scale": np.float32([0.5, 1.5])}, {}),
        ({"size": (None, 12)}, {"size": (6, 12)}),
        ({"dtype": np.dtype(">f4")}, {}),
        ({"size": None, "scale": 2}, {"size": (12, 16)}),
        ({"method": "Bilinear", "convention": "JAX", "antialias": np.True_}, {}),
        ({"method": "triangle", "convention": Convention(), "dtype": float}, {}),
        ({"method": "trilinear", "dtype": "float32"}, {}),
        ({"method": "tricubic"}, {"method": "cubic"}),
        ({"method": "lanczos"}, {"method": "lanczos3"}),
        ({"method": "bicubic-pytorch"}, {"method": jax.image.ResizeMethod.CUBIC_PYTORCH}),
        ({"method": "nearest", "antialias": False}, {"method": "nearest"}),
        ({"convention": Convention.preset("Torch")}, {"convention": "torch"}),
    ],
    ids=str,
)
def test_other_spellings_give_the_same_result(typed, clean):
    actual, expected = (jaxops.resize(X, **{"size": (3, 12), **given}) for given in (typed, clean))
    assert_equal(actual, expected)


def test_a_convention_is_a_frozen_value():
    convention = Convention(edges="CLAMP", antialias=np.False_, cubic_coefficient=np.float32(-1))
    same = dataclasses.replace(Convention(), edges="clamp", antialias=False, cubic_coefficient=-1)
    assert (convention, hash(convention)) == (same, hash(same))
    with pytest.raises(dataclasses.FrozenInstanceError):
        convention.edges = "drop"
    with pytest.raises(TypeError, match="positional"):
        Convention("asymmetric")


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("coordinates", "tf_crop_and_resize"),
        ("nearest", "round"),
        ("antialias", None),
        ("cubic_coefficient", float("nan")),
        ("antialiased_cubic_coefficient", "-0.5"),
        ("antialiased_edges", "reflect"),
        ("fixed_point", "yes"),
    ],
)
def test_a_convention_refuses_a_bad_field(field, value):
    with pytest.raises((TypeError, ValueError), match=f"Convention: {field} must .* got {value!r}"):
        Convention(**{field: value})
