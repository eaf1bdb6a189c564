"""ONNX's node cases for resize and pooling, through an adapter."""

import importlib
import math

import jax
import numpy as np
import onnx
import onnxruntime
import pytest
from onnx.backend.test.case import node

import jaxops


def channels_first(x):
    return "NC" + "DHW"[5 - x.ndim :]


def resize(x, scales=None, sizes=None, *, mode, axes=None, **attributes):
    coordinates = attributes.pop("coordinate_transformation_mode", "half_pixel")
    aligned = coordinates == "align_corners"
    convention = jaxops.Convention(
        coordinates="half_pixel" if aligned else coordinates,
        nearest=attributes.pop("nearest_mode", "round_prefer_floor"),
        antialias=attributes.pop("antialias", 0),
        cubic_coefficient=attributes.pop("cubic_coeff_a", -0.75),
        edges="drop" if attributes.pop("exclude_outside", 0) else "clamp",
    )
    given = dict(zip(axes or range(x.ndim), scales if sizes is None else sizes, strict=True))
    values = [given[axis] for axis in range(2, x.ndim)]
    target = {"scale" if sizes is None else "size": values}
    if policy := attributes.pop("keep_aspect_ratio_policy", None):
        factor = {"not_larger": min, "not_smaller": max}[policy](np.divide(values, x.shape[2:]))
        target = {"size": [math.floor(factor * n + 0.5) for n in x.shape[2:]]}
    assert not attributes
    options = {"convention": convention, "align_corners": aligned, "layout": channels_first(x)}
    return jaxops.resize(x, method=mode, **target, **options)


def sliding(x, kernel_shape, strides=1, pads=None, auto_pad="VALID", dilations=1, ceil_mode=0):
    padding = auto_pad.removesuffix("_UPPER") if pads is None else np.reshape(pads, (2, -1)).T
    geometry = {"window_shape": kernel_shape, "strides": strides, "padding": padding}
    return geometry | {"dilation": dilations, "ceil_mode": ceil_mode, "layout": channels_first(x)}


def plane_starts(y, sizes):
    """ONNX's indices are flat within the whole array, and ours within a plane."""
    planes = np.arange(math.prod(y.shape[:2])).reshape(y.shape[:2] + (1,) * len(sizes))
    return planes * math.prod(sizes)


def max_pool(x, storage_order=0, **attributes):
    y, indices = jaxops.max_pool(x, **sliding(x, **attributes), return_indices=True)
    sizes = x.shape[2:]
    cells = np.unravel_index(np.asarray(indices), sizes)
    flat = np.ravel_multi_index(cells, sizes, order="CF"[storage_order])
    return y, flat + plane_starts(y, sizes)


def average_pool(x, count_include_pad=0, **attributes):
    return jaxops.avg_pool(x, **sliding(x, **attributes), count_include_pad=count_include_pad)


def max_unpool(y, indices, output_shape=None, *, kernel_shape, strides):
    implied = (np.array(y.shape[2:]) - 1) * strides + kernel_shape
    sizes = implied if output_shape is None else output_shape[2:]
    return jaxops.max_unpool(y, indices - plane_starts(y, sizes), sizes, layout=channels_first(y))


ADAPTERS = {
    "Resize": resize,
    "MaxPool": max_pool,
    "AveragePool": average_pool,
    "GlobalMaxPool": lambda x: jaxops.adaptive_max_pool(x, 1, layout=channels_first(x)),
    "GlobalAveragePool": lambda x: jaxops.adaptive_avg_pool(x, 1, layout=channels_first(x)),
    "MaxUnpool": max_unpool,
}

RUNTIME_FAILS = "ONNX Runtime fails it too"
EXCLUDED = {
    "test_resize_tf_crop_and_resize": "a crop, which resize does not do",
    "test_resize_tf_crop_and_resize_extrapolation_value": "a crop, which resize does not do",
    "test_resize_tf_crop_and_resize_axes_2_3": "a crop, which resize does not do",
    "test_resize_tf_crop_and_resize_axes_3_2": "a crop, which resize does not do",
    "test_maxunpool_export_4d": "four spatial axes",
    # It counts in the divisor what ceil_mode adds past the padding.
    "test_averagepool_3d_dilations_large_count_include_pad_is_1_ceil_mode_is_True": RUNTIME_FAILS,
}

for op in ADAPTERS:
    importlib.import_module(f"{node.__name__}.{op.lower()}")  # builds the cases
CASES = {c.name: c for c in node._NodeTestCases if c.model.graph.node[0].op_type in ADAPTERS}


def assert_outputs(case, outputs):
    ((_, expected),) = case.data_sets
    for actual, wanted in zip(outputs[: len(expected)], expected, strict=True):
        np.testing.assert_allclose(actual, wanted, rtol=case.rtol, atol=1e-6, strict=True)


@pytest.mark.parametrize("name", [name for name in CASES if name not in EXCLUDED])
def test_node_case(name):
    case = CASES[name]
    (operation,), ((inputs, _),) = case.model.graph.node, case.data_sets
    values = {a.name: onnx.helper.get_attribute_value(a) for a in operation.attribute}
    attributes = {key: v.decode() if isinstance(v, bytes) else v for key, v in values.items()}
    if operation.op_type == "Resize":  # its optional inputs go by name
        attributes[operation.input[-1]], inputs = inputs[-1], inputs[:-1]
    assert_outputs(case, jax.tree.leaves(ADAPTERS[operation.op_type](*inputs, **attributes)))


@pytest.mark.parametrize("name", [name for name, why in EXCLUDED.items() if why == RUNTIME_FAILS])
def test_onnx_runtime_fails_the_excluded_case(name):
    case = CASES[name]
    session = onnxruntime.InferenceSession(case.model.SerializeToString())
    outputs = session.run(None, {"x": case.data_sets[0][0][0]})
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_outputs(case, outputs)


def test_every_operator_and_exclusion_has_its_cases():
    assert {case.model.graph.node[0].op_type for case in CASES.values()} == set(ADAPTERS)
    assert set(EXCLUDED) <= set(CASES)
