"""roi_align against ONNX, ONNX Runtime and known values."""

import functools

import jax
import jax.numpy as jnp
import numpy as np
import onnx
import onnx.backend.test.case.node.roialign
import onnxruntime
import pytest
from onnx.backend.test.case import node

import jaxops
from tests.support.checks import assert_close, assert_equal
from tests.support.memory import analysis

pytestmark = pytest.mark.kernels


@pytest.fixture(params=["native", "reference"])
def roi_align(request):
    return functools.partial(jaxops.roi_align, implementation=request.param)


@pytest.mark.parametrize("aligned", [False, True])
def test_onnx_node_case(roi_align, aligned):
    name = f"test_roialign_aligned_{aligned}".lower()
    (case,) = (case for case in node._NodeTestCases if case.name == name)
    (((x, boxes, _), (expected,)),) = case.data_sets
    given = {a.name: onnx.helper.get_attribute_value(a) for a in case.model.graph.node[0].attribute}
    size = given["output_height"], given["output_width"]
    options = {key: given[key] for key in ("spatial_scale", "sampling_ratio")}
    actual = roi_align(x[0], boxes, size, aligned=aligned, layout="CHW", **options)
    np.testing.assert_allclose(actual, expected, rtol=case.rtol, atol=case.atol, strict=True)


def run_onnx_runtime(x, boxes, size, *, aligned, **attributes):
    feeds = {"x": x[None], "boxes": boxes, "images": np.zeros(len(boxes), np.int64)}
    operation = onnx.helper.make_node(
        "RoiAlign",
        list(feeds),
        ["y"],
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        output_height=size[0],
        output_width=size[1],
        **attributes,
    )
    *inputs, output = (
        onnx.helper.make_tensor_value_info(
            name, onnx.helper.np_dtype_to_tensor_dtype(a.dtype), None
        )
        for name, a in [*feeds.items(), ("y", x)]
    )
    graph = onnx.helper.make_graph([operation], "roi_align", inputs, [output])
    model = onnx.helper.make_model(
        graph, opset_imports=[onnx.helper.make_opsetid("", 16)], ir_version=9
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]


@pytest.mark.parametrize(
    ("aligned", "ratio", "scale"),
    [(True, 0, 1.0), (False, 0, 0.1), (True, 2, 0.25), (False, 3, 1.0), (True, 1, 1 / 3)],
)
def test_matches_onnx_runtime_on_random_boxes(roi_align, aligned, ratio, scale):
    """Whole coordinates put samples on the border, and bins at a whole number of cells."""
    rng = np.random.default_rng(ratio)
    x = rng.standard_normal((2, 17, 23), np.float32)
    corners = rng.uniform(-9, 24, (300, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(-2 * bool(ratio), 30, (300, 2))], 1)
    boxes[100:] = boxes[100:].round()
    boxes = np.float32(boxes / scale)
    options = {"aligned": aligned, "sampling_ratio": ratio, "spatial_scale": scale}
    expected = run_onnx_runtime(x, boxes, (7, 3), **options)
    assert_close(roi_align(x, boxes, (7, 3), layout="CHW", **options), expected)


@pytest.mark.parametrize(
    ("aligned", "expected"), [(True, [5, 6, 9, 10]), (False, [7.5, 8.5, 11.5, 12.5])]
)
def test_aligned_shifts_by_half_a_cell(roi_align, aligned, expected):
    x, box = np.arange(16, dtype=np.float32).reshape(4, 4), np.float32([[1, 1, 3, 3]])
    actual = roi_align(x, box, 2, aligned=aligned, sampling_ratio=2, layout="HW")
    assert_equal(actual.ravel(), np.float32(expected))


def test_a_huge_box_keeps_every_sample(roi_align):
    """Samples are a cell apart, and those within 9 by 11 cells are in the image."""
    sides = np.float32([1e2, 1e4, 1e6, 1e9, 1e15])
    boxes = np.concatenate(
        [np.outer(sides, corners) for corners in ([-1, -1, 1, 1], [-1, -1, 3, 1])]
    )
    areas = np.prod(boxes[:, 2:] - boxes[:, :2], axis=1)
    means = roi_align(
        np.ones((8, 10), np.float32), np.float32(boxes), 1, aligned=False, layout="HW"
    )
    np.testing.assert_allclose(np.ravel(means) * areas, 9 * 11, rtol=1e-5)


@pytest.mark.parametrize("aligned", [False, True])
def test_a_non_finite_box_gives_zeros_and_no_gradient(roi_align, aligned):
    odd = [np.where(np.eye(4), value, [0, 0, 2, 2]) for value in (np.nan, np.inf, -np.inf)]
    boxes = np.float32(np.concatenate(odd))
    y, pullback = jax.vjp(
        lambda x: roi_align(x, boxes, 2, aligned=aligned, sampling_ratio=2, layout="HW"),
        np.full((4, 4), np.nan, np.float32),
    )
    assert_equal(y, np.zeros((12, 2, 2), np.float32))
    assert_equal(*pullback(y + np.nan), np.zeros((4, 4), np.float32))


def test_non_finite_values_stay_local(roi_align):
    """Each bin has one sample, on a cell, so its neighbours' weights are zero."""
    x = np.float32([[1, np.nan, 3], [np.inf, 5, -np.inf]])
    box = np.float32([[0, 0, 3, 2]])
    y, pullback = jax.vjp(lambda x: roi_align(x, box, (2, 3), aligned=True, layout="HW"), x)
    assert_equal((y[0], *pullback(y)), (x, x))


def test_boxes_have_no_derivative(roi_align):
    x, boxes = jnp.ones((4, 4)), jnp.float32([[0, 0, 2, 2]])

    def total(x, boxes):
        return roi_align(x, boxes, 2, aligned=True, layout="HW").sum()

    for differentiate in (jax.grad, jax.jacfwd):
        with pytest.raises(TypeError, match="stop_gradient"):
            differentiate(total, (0, 1))(x, boxes)
    stopped = jax.grad(lambda x: total(x, jax.lax.stop_gradient(boxes * x[0, 0])))(x)
    assert_equal(stopped, jnp.zeros((4, 4)).at[:2, :2].set(1))


def test_coordinates_are_not_rounded_to_the_data_type(roi_align):
    x = np.zeros((1, 600), jnp.bfloat16)
    x[0, 513] = 1
    y = roi_align(x, np.float32([[513.25, 0, 514.25, 1]]), 1, aligned=True, layout="HW")
    assert_equal(y.ravel(), np.array([0.75], jnp.bfloat16))


def test_backward_repeats_bit_for_bit():
    rng = np.random.default_rng(0)
    x, cotangent = (rng.standard_normal(s, np.float32) for s in [(6, 6, 32), (40, 3, 3, 32)])
    boxes = np.float32(rng.uniform([0, 0, 3, 3], [3, 3, 6, 6], (40, 4)))
    _, pullback = jax.vjp(lambda x: jaxops.roi_align(x, boxes, (3, 3), aligned=True), x)
    assert len({np.asarray(*pullback(cotangent)).tobytes() for _ in range(100)}) == 1


def pyramid_and_boxes():
    """Two images on three levels, and boxes whose indices and levels go one past each end."""
    rng = np.random.default_rng(0)
    maps = [rng.standard_normal((2, 3, 16 >> i, 24 >> i), np.float32) for i in range(3)]
    corners = rng.uniform(0, 40, (60, 2))
    boxes = np.float32(np.concatenate([corners, corners + rng.uniform(1, 50, (60, 2))], 1))
    return maps, boxes, rng.integers(-1, 3, 60, np.int32), rng.integers(-1, 4, 60, np.int32)


SCALES, FPN = (1 / 4, 1 / 8, 1 / 16), {"aligned": False, "sampling_ratio": 2}


def on_pyramid(maps, boxes, index, level, roi_align=jaxops.roi_align):
    places = {"batch_index": index, "level": level}
    return roi_align(maps, boxes, (2, 3), spatial_scale=SCALES, layout="NCHW", **places, **FPN)


def test_each_box_is_onnx_runtimes_on_its_own_image_and_level(roi_align):
    maps, boxes, index, level = pyramid_and_boxes()
    expected = np.zeros((len(boxes), 3, 2, 3), np.float32)
    for i, j in np.ndindex(2, 3):
        own = (index == i) & (level == j)
        expected[own] = run_onnx_runtime(
            maps[j][i], boxes[own], (2, 3), spatial_scale=SCALES[j], **FPN
        )
    assert_close(on_pyramid(maps, boxes, index, level, roi_align), expected)


def test_a_box_that_is_on_no_map_has_no_gradient(roi_align):
    maps, boxes, index, level = pyramid_and_boxes()
    stray = (index < 0) | (index > 1) | (level < 0) | (level > 2)
    y, pullback = jax.vjp(lambda maps: on_pyramid(maps, boxes, index, level, roi_align), maps)
    cotangent = np.where(stray.reshape(-1, 1, 1, 1), np.nan, np.zeros_like(y))
    assert_equal(*pullback(cotangent), [np.zeros_like(x) for x in maps])


def test_one_map_of_a_pyramid_has_its_own_derivatives():
    (first, second, third), *others = pyramid_and_boxes()

    def of_second(x, first=first, third=third):
        return on_pyramid((first, x, third), *others)

    alone = functools.partial(of_second, first=0 * first, third=0 * third)
    y, pullback = jax.vjp(alone, second)
    assert_equal(jax.jvp(of_second, [second], [second])[1], y)
    assert_equal(jax.linear_transpose(alone, second)(y), pullback(y))


def test_flat_boxes_are_exported_for_any_number_of_images():
    maps, *others = pyramid_and_boxes()

    def both_passes(maps):
        y, pullback = jax.vjp(lambda maps: on_pyramid(maps, *others), maps)
        return y, pullback(y)

    (images,) = jax.export.symbolic_shape("n")
    shapes = [jax.ShapeDtypeStruct((images, *x.shape[1:]), x.dtype) for x in maps]
    saved = jax.export.export(jax.jit(both_passes), disabled_checks=jaxops.export_checks())(shapes)
    assert_equal(saved.call(maps), both_passes(maps))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "int16"])
def test_integer_maps_give_what_their_floats_do(roi_align, dtype):
    x = np.random.default_rng(0).integers(0, 2 if dtype == "bool" else 256, (9, 8)).astype(dtype)
    pooled = functools.partial(roi_align, boxes=np.float32([[0.5, 1, 7, 6]]), output_size=3)
    assert_close(*(pooled(a, aligned=True, layout="HW") for a in (x, np.float32(x))))


@pytest.mark.parametrize("dtype", ["bool", "uint8", "float32"])
def test_a_pyramid_needs_no_temporary_the_size_of_a_map_or_of_the_result(dtype):
    maps = [jax.ShapeDtypeStruct((2, 64, 256 >> i, 256 >> i), dtype) for i in range(3)]

    def both_passes(maps, *others):
        y, pullback = jax.vjp(lambda maps: on_pyramid(maps, *others), maps)
        return (y, pullback(y)) if dtype == "float32" else y

    found = analysis(both_passes, maps, *pyramid_and_boxes()[1:])
    assert found.temp_size_in_bytes < 60 * 64 * 2 * 3 * 4 / 2
