"""Arrays and arguments as they come from other libraries, and from people who know those."""

import functools
import tomllib
import typing
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import torch
from flax import nnx
from PIL import Image

import jaxops
from jaxops import conventions, layout
from jaxops.ops import pooling, resizing
from jaxops.plans.pooling import ADAPTIVE
from tests.cases import typical
from tests.support.checks import assert_close, assert_equal
from tests.support.windows import jax_vjp

IMAGE = np.random.default_rng(0).integers(0, 256, (6, 8, 3), np.uint8)


@pytest.mark.parametrize("case", typical.CASES, ids=repr)
def test_the_byte_order_changes_nothing(case):
    """The first call compiles, after which `jax.jit` no longer looks at the byte order."""
    arrays = case.arrays()
    expected = case(*arrays)
    assert_equal(case(*(a.astype(a.dtype.newbyteorder()) for a in arrays)), expected)


@pytest.mark.parametrize("wrap", [Image.fromarray, torch.tensor, nnx.Param])
def test_another_librarys_array_gives_the_result_for_its_values(wrap):
    for call in (
        lambda x: jaxops.resize(x, (3, 5), convention="pillow"),
        lambda x: jaxops.max_pool(x, (2, 2), 2),
        lambda x: jaxops.roi_copy(x, (1, 2), (3, 3)),
    ):
        assert_equal(call(wrap(IMAGE)), call(IMAGE))


def test_a_traced_parameter_has_a_gradient():
    x = jnp.asarray(IMAGE, np.float32)
    gradient = jax.grad(lambda x: jaxops.avg_pool(nnx.Param(x), (2, 2), 2).sum())(x)
    assert_equal(gradient, np.full(x.shape, 0.25, np.float32))


def test_a_size_may_be_a_tensor():
    assert jaxops.resize(IMAGE, torch.tensor([3, 5])).shape == (3, 5, 3)


def stock_mean(x):
    return jax.lax.reduce_window(x, 0j, jax.lax.add, (3, 2, 1), (3, 2, 1), "VALID") / 6


COMPLEX = {
    **{
        method: (
            functools.partial(jaxops.resize, size=(9, 5), method=method),
            functools.partial(jax.image.resize, shape=(9, 5, 3), method=method),
        )
        for method in ("nearest", "cubic")
    },
    "avg_pool": (
        functools.partial(jaxops.avg_pool, window_shape=(3, 2), strides=(3, 2)),
        stock_mean,
    ),
    "adaptive_avg_pool": (
        functools.partial(jaxops.adaptive_avg_pool, output_size=(2, 4)),
        stock_mean,
    ),
}


@pytest.mark.parametrize("implementation", [None, "reference"])
@pytest.mark.parametrize(("ours", "stock"), COMPLEX.values(), ids=COMPLEX)
def test_complex_results_and_gradients_are_stock_jaxs(ours, stock, implementation):
    def waves(shape):
        return np.random.default_rng(shape).standard_normal((*shape, 2), "f").view("F")[..., 0]

    x = waves((6, 8, 3))
    with jax.numpy_dtype_promotion("standard"):
        cotangent = waves(stock(x).shape)
        expected = jax_vjp(stock, x, cotangent)
    ours = functools.partial(ours, implementation=implementation)
    assert_close(jax_vjp(ours, x, cotangent), expected)


@pytest.mark.parametrize(
    ("theirs", "ours"), [("NCL", "NCW"), ("NLC", "NWC"), ("NCTHW", "NCDHW"), ("NTHWC", "NDHWC")]
)
def test_length_and_time_are_spatial_axes(theirs, ours):
    x = np.random.default_rng(0).standard_normal((2, 4, 6, 8, 10), np.float32)
    assert_equal(*(jaxops.max_pool(x, 2, 2, layout=name) for name in (theirs, ours)))


@pytest.mark.parametrize(
    ("name", "keyword", "advice"),
    [
        ("max_pool", "kernel_size", "use window_shape"),
        ("avg_pool", "stride", "use strides"),
        ("resize", "mode", "use method"),
        ("resize", "interpolation", "use method"),
        ("resize", "scale_factor", "use scale"),
        ("resize", "antialiasing", "use antialias"),
        ("mask_conv", "padding_mode", "use padding"),
        ("adaptive_avg_pool", "kernel_size", "the arguments are x, output_size, convention"),
    ],
)
def test_another_librarys_keyword_gets_ours(name, keyword, advice):
    with pytest.raises(TypeError, match=f"^{name}: unexpected keyword '{keyword}'; {advice}"):
        getattr(jaxops, name)(IMAGE, **{keyword: 2})


def test_a_missing_argument_names_the_function_once():
    with pytest.raises(TypeError, match=r"missing .*'strides'") as raised:
        jaxops.max_pool(IMAGE, (2, 2))
    assert str(raised.value).count("max_pool") == 1


@pytest.mark.parametrize(
    ("hint", "choices"),
    [
        (resizing.Method, resizing._METHODS),
        (conventions.Preset, conventions.PRESETS),
        (pooling.Windows, ADAPTIVE),
        (layout.LayoutName, [n + name for name in layout._LAYOUTS for n in ("", "N")]),
    ],
)
def test_an_editor_offers_the_real_choices(hint, choices):
    assert set(typing.get_args(hint)) == set(choices)


def test_the_package_shows_its_version_and_only_its_public_names():
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert jaxops.__version__ == project["version"]
    assert [name for name in dir(jaxops) if not name.startswith("__")] == sorted(jaxops.__all__)


WIDE = 2**40 + 1  # its low 32 bits are 1
ROW = np.arange(7, dtype=np.int32)
WIDE_STARTS = {
    "array": np.array([WIDE]),
    "unsigned array": np.array([WIDE], np.uint64),
    "tuple of arrays": (np.array(WIDE),),
    "nested list": [[WIDE]],
}


@pytest.mark.parametrize("start", WIDE_STARTS.values(), ids=WIDE_STARTS)
def test_a_64_bit_start_is_never_truncated(start):
    def crop(fill):
        return jaxops.roi_copy(ROW[None], start, 3, fill=fill, layout="NW")[0]

    assert_equal([crop(9), crop("edge")], [np.int32([9, 9, 9]), np.int32([6, 6, 6])])
    for mode in ("wrap", "reflect", "symmetric"):
        with pytest.raises(
            ValueError, match=r"roi_copy: start must fit in 32 bits .* jax_enable_x64"
        ):
            crop(mode)
    with jax.enable_x64():
        assert_equal(crop("wrap"), np.int32([3, 4, 5]))


def test_each_axis_of_a_start_keeps_its_range():
    x, crop = np.tile(ROW, (2, 1)), functools.partial(jaxops.roi_copy, size=(1, 3), layout="HW")
    assert_equal(crop(x, (jnp.int8(0), jnp.uint32(2**32 - 1)), fill="wrap"), np.int32([[3, 4, 5]]))
    assert_equal(crop(x, (jnp.int8(0), np.array(WIDE)), fill=9), np.int32([[9, 9, 9]]))
    y = jaxops.resized_crop(np.float32(x), (jnp.int8(0), np.array(WIDE)), 1, (1, 1), layout="HW")
    assert_equal(y, np.float32([[0]]))


def test_64_bit_indices_stay_out_of_range():
    unpooled = jaxops.max_unpool(np.float32([5, 6]), np.array([WIDE, 2]), 3, layout="W")
    assert_equal(unpooled, np.float32([0, 0, 6]))
    maps, boxes = np.ones((2, 4, 4, 1), np.float32), np.float32([[0, 0, 2, 2]] * 2)
    align = functools.partial(jaxops.roi_align, boxes=boxes, output_size=(1, 1), aligned=True)
    indices = np.array([WIDE, 1])
    assert_equal(align(maps, batch_index=indices).ravel(), np.float32([0, 1]))
    assert_equal(align(list(maps), level=indices, spatial_scale=(1, 1)).ravel(), np.float32([0, 1]))


def test_64_bit_coordinates_are_rounded_to_floats():
    x, zero = np.ones((4, 4, 1), np.float32), np.float32([0])
    assert_equal(jaxops.grid_sample(x, np.array([WIDE, 1]), normalized=False), zero)
    boxes = np.array([[WIDE, 1, WIDE + 2, 3]])
    assert_equal(jaxops.roi_align(x, boxes, (1, 1), aligned=False).ravel(), zero)
    shift = np.array([[1, 0, WIDE], [0, 1, 0]])
    for matrix in (shift, list(shift)):
        assert_equal(jaxops.warp(x, matrix, (1, 1), inverse=True).ravel(), zero)


@pytest.mark.parametrize("mark", [2**40, 1e-60])
def test_any_nonzero_64_bit_value_marks_a_pixel(mark):
    mask, ones = np.array([0, mark]), np.ones((2, 1), np.float32)
    assert_equal(jaxops.mask_conv(ones, ones[None, :1], mask).ravel(), np.float32([0, 1]))
    assert jaxops.mask_propagate(mask, (1,)).tolist() == [0, 1]
