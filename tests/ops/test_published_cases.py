"""Results that other projects publish, or that their kernels gave."""

import importlib
import json

import pytest
import torch
from support import ROOT

import detops_torch

VECTORS = ROOT.parent / "shared" / "vectors"


def decoded(value, device):
    if not isinstance(value, dict):
        return value
    data = torch.tensor(value["data"], dtype=getattr(torch, value["dtype"]), device=device)
    return data.view(value["shape"])


@pytest.mark.skipif(not VECTORS.exists(), reason="the vectors are kept outside the project")
@pytest.mark.parametrize("source", ["tensorflow", "nnapi", "openvino", "origins"])
def test_vectors(device, source):
    cases = json.loads((VECTORS / f"{source}.json").read_text())["cases"]
    assert cases
    for case in cases:
        result = getattr(detops_torch, case["fn"])(*(decoded(a, device) for a in case["args"]))
        torch.testing.assert_close(
            result, decoded(case["expect"], device), rtol=0, atol=case["atol"]
        )


def run_max_pool(inputs, attributes):
    attributes["ceil_mode"] = bool(attributes.get("ceil_mode"))
    return detops_torch.max_pool_with_indices(*inputs, **attributes)


def run_nms(inputs, attributes):
    limits = [limit.item() for limit in inputs[2:]]
    centres = bool(attributes.get("center_point_box"))
    return [detops_torch.non_max_suppression(*inputs[:2], *limits, center_point_box=centres)]


def run_roi_align(inputs, attributes):
    maps, boxes, images = inputs
    pooled = detops_torch.roi_align(
        maps,
        torch.cat([images[:, None], boxes], 1),
        (attributes["output_height"], attributes["output_width"]),
        attributes["spatial_scale"],
        attributes["sampling_ratio"],
        attributes["coordinate_transformation_mode"] == "half_pixel",
        "onnx_max" if attributes.get("mode") == "max" else "avg",
    )
    return [pooled]


@pytest.mark.parametrize(
    "operator, run, least",
    [
        ("MaxPool", run_max_pool, 19),
        ("NonMaxSuppression", run_nms, 9),
        ("RoiAlign", run_roi_align, 3),
    ],
)
def test_onnx_node_cases(device, operator, run, least):
    onnx = pytest.importorskip("onnx")
    importlib.import_module(f"onnx.backend.test.case.node.{operator.lower()}")
    known = onnx.backend.test.case.node._NodeTestCases
    cases = [case for case in known if case.model.graph.node[0].op_type == operator]
    assert len(cases) >= least
    for case in cases:
        values = {
            a.name: onnx.helper.get_attribute_value(a) for a in case.model.graph.node[0].attribute
        }
        attributes = {k: v.decode() if isinstance(v, bytes) else v for k, v in values.items()}
        inputs, outputs = (
            [torch.tensor(a, device=device) for a in side] for side in case.data_sets[0]
        )
        for actual, expected in zip(run(inputs, attributes), outputs):
            torch.testing.assert_close(actual, expected, rtol=case.rtol, atol=case.atol)
