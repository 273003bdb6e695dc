"""Exports to ONNX, and compares onnxruntime's results with eager mode's."""

import io
import warnings

import pytest
import torch
from samples import Calls, inputs_of, leaves, names_where

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")

MAPPED = names_where(lambda sample: sample.has_onnx)
UNMAPPED = names_where(lambda sample: not sample.has_onnx and sample.function.__name__[0] != "_")


def proto_of(model, inputs, dynamo=True, **options):
    if dynamo:
        return torch.onnx.export(model.eval(), inputs, verbose=False, **options).model_proto
    file = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        torch.onnx.export(model.eval(), inputs, file, dynamo=False, **options)
    return onnx.load_from_string(file.getvalue())


def runner(proto):
    session = onnxruntime.InferenceSession(proto.SerializeToString())

    def run(*inputs):
        slots = zip(session.get_inputs(), leaves(inputs), strict=True)
        results = session.run(None, {slot.name: tensor.numpy() for slot, tensor in slots})
        return [torch.from_numpy(array) for array in results]

    return run


def exported(model, inputs, **options):
    """Returns check(*inputs), which also holds the graph as `proto`."""
    proto = proto_of(model, inputs, **options)
    onnx.checker.check_model(proto)
    assert {node.domain for node in proto.graph.node} == {""} and not proto.functions
    run = runner(proto)

    def check(*inputs):
        expected = leaves(model(*inputs))
        torch.testing.assert_close(run(*inputs), expected, rtol=1e-3, atol=1e-3, equal_nan=True)

    check.proto = proto
    return check


def check_samples(samples, **options):
    exported(Calls(samples), inputs_of(samples), **options)(*inputs_of(samples))


def sizes_of_inputs(proto, op_type, inputs):
    """How many elements each node of a type is given first."""
    del proto.graph.output[:]
    names = [node.input[0] for node in proto.graph.node if node.op_type == op_type]
    proto.graph.output.extend(map(onnx.helper.make_empty_tensor_value_info, names))
    return [value.numel() for value in runner(proto)(*inputs)]


def quantized_result(path, image):
    from onnxruntime import quantization

    class Reader(quantization.CalibrationDataReader):
        feeds = iter([{onnx.load(path).graph.input[0].name: image.numpy()}])

        def get_next(self):
            return next(self.feeds, None)

    # Without VNNI, onnxruntime's sums of 8-bit products saturate unless weights have 7 bits.
    quantization.quantize_static(path, path.with_stem("quantized"), Reader(), reduce_range=True)
    return runner(onnx.load(path.with_stem("quantized")))(image)[0]
