"""ONNX Runtime's CPU provider, forward only.

ONNX's operators are channels-first, so a channels-last case has a transpose on each side, which the
runtime's optimiser removes where it can.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnxruntime
from onnx import helper, numpy_helper

from benchmarks.harness.case import Case
from benchmarks.harness.machine import CORES
from benchmarks.peers import Contender

_OPSET, _IR_VERSION = 19, 9

# An operator's name, its attributes, and its inputs after the first (None for one left out).
_Node = tuple[str, dict[str, Any], list[np.ndarray | None]]


def prepare(case: Case, arrays: Sequence[np.ndarray], cotangent: Any) -> Contender | None:
    if cotangent is not None or case.dtype not in ("float32", "uint8", "int8"):
        return None
    node = _node(case, arrays)
    if node is None:
        return None
    session = _session(case, arrays[0], *node)

    def to_numpy(results: list[np.ndarray]) -> list[np.ndarray]:
        (y,) = results
        return [y.reshape(case.shape[0], -1, *y.shape[1:]) if case.op == "roi_align" else y]

    return Contender(session.run, (None, {"x": arrays[0]}), to_numpy)


def _node(case: Case, arrays: Sequence[np.ndarray]) -> _Node | None:
    options, floats = case.options, case.dtype == "float32"
    match case.op:
        case "max_pool" | "mask_propagate" if not options.get("return_indices"):
            return "MaxPool", _window(case), []
        case "avg_pool" if floats:
            counted = options.get("count_include_pad", True)
            return "AveragePool", {**_window(case), "count_include_pad": counted}, []
        case "adaptive_avg_pool" | "adaptive_max_pool" if floats:
            name = "AveragePool" if "avg" in case.op else "MaxPool"
            window, rest = np.divmod(case.spatial, options["output_size"])
            if set(options["output_size"]) == {1}:
                return f"Global{name}", {}, []
            return None if rest.any() else (name, {"kernel_shape": window, "strides": window}, [])
        case "resize" if case.method in ("nearest", "linear") or (case.method, case.rank) == (
            "cubic",
            2,
        ):
            sizes = np.array([*case.shape[:2], *options["size"]])
            return "Resize", _resize(case), [None, None, sizes]
        case "roi_align":
            attributes = {
                "coordinate_transformation_mode": "half_pixel"
                if options["aligned"]
                else "output_half_pixel",
                "output_height": options["output_size"][0],
                "output_width": options["output_size"][1],
                "sampling_ratio": options["sampling_ratio"],
                "spatial_scale": float(options.get("spatial_scale", 1)),
            }
            images = np.arange(case.shape[0]).repeat(case.data["boxes"])
            return "RoiAlign", attributes, [arrays[1].reshape(-1, 4), images]
    return None


def _window(case: Case) -> dict[str, Any]:
    window, stride, padding, dilation = ([n] * case.rank for n in case.sliding)
    return {"kernel_shape": window, "strides": stride, "pads": padding * 2, "dilations": dilation}


def _resize(case: Case) -> dict[str, Any]:
    like_pillow = case.antialias or case.convention in ("jax", "pillow")
    coordinates = "align_corners" if case.options.get("align_corners") else "half_pixel"
    if case.method == "nearest":
        # Enlarging by whole factors picks the same pixels either way, and this one has a fast path.
        if np.remainder(case.options["size"], case.spatial).any() and like_pillow:
            return {"mode": "nearest", "nearest_mode": "round_prefer_ceil"}
        return {"nearest_mode": "floor", "coordinate_transformation_mode": "asymmetric"}
    return {
        "mode": case.method,
        "coordinate_transformation_mode": coordinates,
        "antialias": case.antialias,
        "cubic_coeff_a": -0.5 if like_pillow else -0.75,
        "exclude_outside": case.antialias or (like_pillow and case.method == "cubic"),
    }


def _session(
    case: Case, x: np.ndarray, name: str, attributes: dict[str, Any], constants: list[Any]
) -> onnxruntime.InferenceSession:
    named = {f"constant{i}": value for i, value in enumerate(constants)}
    inputs = ["" if value is None else key for key, value in named.items()]
    if case.channels_last:
        order = [0, case.rank + 1, *case.axes]
        nodes = [
            helper.make_node("Transpose", ["x"], ["planes"], perm=order),
            helper.make_node(name, ["planes", *inputs], ["result"], **attributes),
            helper.make_node("Transpose", ["result"], ["y"], perm=np.argsort(order)),
        ]
    else:
        nodes = [helper.make_node(name, ["x", *inputs], ["y"], **attributes)]
    dtype = helper.np_dtype_to_tensor_dtype(x.dtype)
    graph = helper.make_graph(
        nodes,
        case.label,
        [helper.make_tensor_value_info("x", dtype, x.shape)],
        [helper.make_tensor_value_info("y", dtype, None)],
        [numpy_helper.from_array(value, key) for key, value in named.items() if value is not None],
    )
    model = helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", _OPSET)], ir_version=_IR_VERSION
    )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads = CORES
    # Otherwise its workers keep spinning after a run, on the next contender's cores.
    settings.add_session_config_entry("session.force_spinning_stop", "1")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), settings, ["CPUExecutionProvider"]
    )
