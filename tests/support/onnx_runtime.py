"""Runs one node in ONNX Runtime."""

import numpy as np
import onnx
import onnxruntime


def onnx_node(op, x, sizes=None, scales=None, **attributes):
    feeds, names = {"x": x}, ["x"]
    if sizes is not None:
        feeds["sizes"], names = np.int64(sizes), ["x", "", "", "sizes"]
    if scales is not None:
        feeds["scales"], names = np.float32(scales), ["x", "", "scales"]
    graph = onnx.helper.make_graph(
        [onnx.helper.make_node(op, names, ["y"], **attributes)],
        op,
        [
            onnx.helper.make_tensor_value_info(
                k, onnx.helper.np_dtype_to_tensor_dtype(v.dtype), None
            )
            for k, v in feeds.items()
        ],
        [onnx.helper.make_empty_tensor_value_info("y")],
    )
    model = onnx.helper.make_model_gen_version(
        graph, opset_imports=[onnx.helper.make_opsetid("", 22)]
    )
    return onnxruntime.InferenceSession(model.SerializeToString()).run(None, feeds)[0]
