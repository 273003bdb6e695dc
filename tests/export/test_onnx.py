"""torch.onnx.export with no extra argument, checked in onnxruntime."""

import pytest
import torch
from detectors import FAMILIES, detector, limit_detections, pictures
from samples import NAMES, Calls, Sample, all_samples, inputs_of, leaves, varying_axes
from support import NAN, random_boxes, random_rois

import detops_torch as ops

onnx, onnxruntime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")


UNMAPPED = [name for name in NAMES if name.startswith(("ps_", "soft_")) or "rotated" in name]
MAPPED = [name for name in NAMES if name not in UNMAPPED]


def exported(model, inputs, **options):
    proto = torch.onnx.export(model.eval(), inputs, verbose=False, **options).model_proto
    onnx.checker.check_model(proto)
    assert {node.domain for node in proto.graph.node} == {""} and not proto.functions
    session = onnxruntime.InferenceSession(proto.SerializeToString())

    def check(*inputs):
        feed = {
            slot.name: tensor.numpy() for slot, tensor in zip(session.get_inputs(), leaves(inputs))
        }
        actual = [torch.from_numpy(array) for array in session.run(None, feed)]
        torch.testing.assert_close(
            actual, leaves(model(*inputs)), rtol=1e-3, atol=1e-3, equal_nan=True
        )

    return check


def check_samples(samples, **options):
    exported(Calls(samples), inputs_of(samples), **options)(*inputs_of(samples))


@pytest.mark.parametrize("name", MAPPED)
def test_operator_with_dynamic_sizes(name):
    first, *others = ([all_samples("cpu", count=n, side=10 + 2 * n)[name]] for n in (7, 40, 1, 0))
    check = exported(Calls(first), inputs_of(first), dynamic_shapes=varying_axes(first, others[0]))
    for samples in (first, *others):
        check(*inputs_of(samples))


@pytest.mark.parametrize("opset", [18, 21])
def test_opsets(opset):
    check_samples([all_samples("cpu")[name] for name in MAPPED], opset_version=opset)


def test_pooling_of_odd_boxes():
    maps, rois = torch.randn(2, 3, 9, 11), random_rois(40, 2, 11)
    rois[:3] = torch.tensor([[-1, 0, 0, 4, 4], [0, 0, NAN, 4, 4], [1, 8, 1, 2, 6]])
    fractions = rois / torch.tensor([1, 11, 11, 11, 11])
    fractions[3, 0] = 7
    codes = (maps.permute(0, 2, 3, 1) * 30).to(torch.int8).contiguous()
    crops = [codes, fractions[:, 1:].round(decimals=1), fractions[:, 0].int()]
    check_samples(
        [
            Sample(ops.roi_align, [maps, rois], [3, 1.0, -1, True]),
            Sample(ops.roi_align, [maps, rois], [3, 1.0, 2, True, "onnx_max"]),
            Sample(ops.roi_align_normalized, [maps, fractions], [3]),
            Sample(ops.roi_pool, [maps, rois.round()], [7, 0.5]),
            Sample(ops.roi_pool_nhwc, [codes, rois.round()[:, 1:]], [7, 0.5, -3]),
            Sample(ops.roi_pool_normalized, [maps, fractions], [3]),
            Sample(ops.crop_and_resize, crops, [(5, 1), "nearest", -7.0]),
            Sample(ops.crop_and_resize, crops, [(1, 4), "bilinear", 2.0]),
            Sample(ops.paste_masks, [torch.rand(40, 1, 5, 4), rois[:, 1:]], [9, 2]),
        ]
    )


def test_suppression_of_odd_boxes():
    boxes, scores = random_boxes(90, 12, (2, 9)).round(), torch.rand(90).round(decimals=1)
    boxes[:2], boxes[2, 0] = boxes[3, [2, 3, 0, 1]], NAN
    labels = torch.randint(-2, 2, (90,)) * 10**12
    check_samples(
        [
            Sample(ops.nms, [boxes, scores], [1 / 3]),
            Sample(ops.batched_nms, [boxes, scores, labels], [0.2, 30]),
            Sample(
                lambda b, s, c: ops.nms_padded(b, s, 0.3, 70, 0.3, c),
                [boxes[None], scores[None], labels[None]],
                [],
            ),
            Sample(ops.multiclass_nms, [boxes.view(2, 15, 3, 4), scores.view(2, 15, 3)], [0.1, 20]),
            Sample(ops.non_max_suppression, [boxes[None, 3:], torch.rand(1, 2, 87)], []),
        ]
    )


def test_window_placement():
    maps = torch.randn(2, 2, 7, 5)
    windows = [
        [[2, 2], [2, 2], [1] * 4, None, "NOTSET", True],
        [[2, 3], [2, 2], None, None, "VALID", True],
        [[2, 2], None, None, [2, 2], "SAME_UPPER", False],
        [[2, 1], [2, 3], None, None, "SAME_LOWER", False],
        [[2, 2], None, [2] * 4, [3, 3], "NOTSET", False],
    ]
    samples = [Sample(ops.max_pool, [maps], window) for window in windows]
    samples += [Sample(ops.max_pool_with_indices, [(maps > 1).byte()], [*w, 1]) for w in windows]
    check_samples(samples)


@pytest.mark.parametrize(
    "sample, words",
    [
        (
            Sample(
                ops.roi_align, [torch.ones(1, 1, 4, 4), torch.zeros(1, 5)], [2, 1.0, 0, True, "max"]
            ),
            "adaptive",
        ),
        (Sample(ops.nms, [torch.ones(3, 4), torch.ones(3)], [-0.5]), "negative iou_threshold"),
        (Sample(ops.nms, [torch.ones(3, 4).double(), torch.ones(3)], [0.5]), "float64"),
        (Sample(ops.max_pool, [torch.ones(1, 1, 4).long()], [[2]]), "INT64"),
        (Sample(ops.box_iou, [torch.ones(1, 5), torch.ones(1, 5)], ["cxcywhr"]), "rotated"),
        *((all_samples("cpu")[name], name) for name in UNMAPPED),
    ],
)
def test_unfaithful_options_are_refused(sample, words):
    with pytest.raises(torch.onnx.OnnxExporterError, match=f"detops cannot export .*{words}"):
        check_samples([sample])


@pytest.mark.slow
@pytest.mark.parametrize("family, most", [(f, 12) for f in FAMILIES] + [("mask_rcnn", 0)])
@torch.no_grad()
def test_detector(family, most):
    model = limit_detections(ops.convert(detector(family)), most)
    exported(model, (pictures((100, 140)),))(pictures((100, 140)))
