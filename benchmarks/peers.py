"""The other CPU runtimes. Each is optional: a call is None where it cannot run."""

import importlib.util
import os
from typing import Any

import torch
from torch import Tensor

from .measure import Call

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
os.environ.setdefault("TF_NUM_INTEROP_THREADS", "1")
os.environ["TF_OVERRIDE_GLOBAL_THREADPOOL"] = "1"  # or its first number of threads would stay


def installed(*modules: str) -> bool:
    return all(importlib.util.find_spec(module) for module in modules)


coco: Any = importlib.import_module("pycocotools.mask") if installed("pycocotools") else None


def onnx_runtimes(
    operator: str, inputs: list[Tensor], constants: list[Tensor], **attributes: Any
) -> dict[str, Call | None]:
    calls: dict[str, Call | None] = {"onnxruntime": None, "OpenVINO": None}
    if not installed("onnx") or not inputs[0].is_cpu:
        return calls
    feed = {f"input{i}": tensor.contiguous().numpy() for i, tensor in enumerate(inputs)}
    model = _model(operator, feed, constants, attributes)
    if installed("onnxruntime"):
        calls["onnxruntime"] = onnxruntime_call(model, feed)
    if installed("openvino"):
        calls["OpenVINO"] = openvino_call(model, feed)
    return calls


def _model(
    operator: str,
    feed: dict[str, Any],
    constants: list[Tensor],
    attributes: dict[str, Any],
) -> bytes:
    from onnx import helper, numpy_helper

    fixed = [numpy_helper.from_array(c.numpy(), f"constant{i}") for i, c in enumerate(constants)]
    node = helper.make_node(operator, [*feed, *(c.name for c in fixed)], ["output"], **attributes)
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(a.dtype), a.shape)
        for name, a in feed.items()
    ]
    output = helper.make_empty_tensor_value_info("output")
    graph = helper.make_graph([node], operator, inputs, [output], fixed)
    opsets = [helper.make_opsetid("", 19)]
    return helper.make_model(graph, opset_imports=opsets, ir_version=9).SerializeToString()


def onnxruntime_call(model: bytes, feed: dict[str, Any]) -> Call:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.add_session_config_entry("session.force_spinning_stop", "1")
    session = onnxruntime.InferenceSession(model, options)
    return lambda: session.run(None, feed)[0]


def openvino_roi_pool(maps: Tensor, rois: Tensor, size: int, scale: float) -> Call | None:
    if not installed("openvino") or not maps.is_cpu:
        return None
    from openvino import Model, opset13

    inputs = [opset13.parameter(list(tensor.shape)) for tensor in (maps, rois)]
    model = Model([opset13.roi_pooling(*inputs, [size, size], scale)], inputs)
    return openvino_call(model, [maps.numpy(), rois.numpy()])


def openvino_soft_nms(boxes: Tensor, scores: Tensor, sigma: float, floor: float) -> Call | None:
    """The lowered scores."""
    if not installed("openvino") or not boxes.is_cpu:
        return None
    from openvino import Model, opset13

    feed = [boxes[None].numpy(), scores[None, None].numpy()]
    inputs = [opset13.parameter(list(array.shape)) for array in feed]
    # Its factor is exp(-IoU ** 2 / (2 * sigma)).
    options = [torch.tensor(value).numpy() for value in (len(boxes), 1.0, floor, sigma / 2)]
    node = opset13.non_max_suppression(*inputs, *map(opset13.constant, options))
    call = openvino_call(Model([node.output(1)], inputs), feed)
    return lambda: call()[:, 2]


def tensorflow_crop_and_resize(
    image: Tensor, boxes: Tensor, indices: Tensor, size: int
) -> Call | None:
    if not installed("tensorflow") or not image.is_cpu:
        return None
    import tensorflow
    from tensorflow.python.eager import context

    context._reset_context()  # the thread count is otherwise fixed by the first call
    tensorflow.config.threading.set_intra_op_parallelism_threads(torch.get_num_threads())
    inputs = [tensorflow.constant(tensor.numpy()) for tensor in (image, boxes, indices)]
    return lambda: tensorflow.image.crop_and_resize(*inputs, [size, size])._numpy()


def openvino_call(model: Any, feed: Any) -> Call:
    import openvino

    core = openvino.Core()
    settings = {"INFERENCE_NUM_THREADS": torch.get_num_threads(), "INFERENCE_PRECISION_HINT": "f32"}
    model = core.read_model(model) if isinstance(model, bytes) else model
    request = core.compile_model(model, "CPU", settings).create_infer_request()
    return lambda: request.infer(feed, share_inputs=True, share_outputs=True)[0]


def monai_nms(boxes: Tensor, scores: Tensor, threshold: float) -> Call | None:
    if not installed("monai"):
        return None
    from monai.data.box_utils import non_max_suppression

    return lambda: non_max_suppression(boxes, scores, threshold)


def sahi_merging(boxes: Tensor, scores: Tensor, threshold: float) -> Call | None:
    """Only its grouping, on an array. It then joins the boxes as Python objects."""
    if not installed("sahi") or not boxes.is_cpu:
        return None
    from sahi.postprocess.combine import greedy_nmm

    rows = torch.column_stack([boxes, scores, torch.zeros_like(scores)]).numpy()
    return lambda: list(greedy_nmm(rows, "IOS", threshold))
