from collections.abc import Callable
from functools import partial

import torch
import torchvision
from torch import Tensor

import detops_torch

from ..inputs import aerial_detections, at_random_angles, detections, generator
from ..measure import Call, Row
from ..peers import monai_nms, onnx_runtimes, openvino_soft_nms, sahi_merging

_rpn_candidates = partial(detections, 6000, 150, jitter=0.25)


def _onnx_nms(boxes: Tensor, scores: Tensor, threshold: float) -> dict[str, Call | None]:
    limits = [torch.tensor([len(boxes)]), torch.tensor([threshold])]
    return onnx_runtimes("NonMaxSuppression", [boxes[None], scores[None, None]], limits)


def _nms(
    make: Callable[[], tuple[Tensor, Tensor]], threshold: float, target: float, device: str
) -> Row:
    boxes, scores = (tensor.to(device) for tensor in make())
    peers: dict[str, Call | None] = {
        "torchvision": partial(torchvision.ops.nms, boxes, scores, threshold)
    }
    peers |= _onnx_nms(boxes, scores, threshold)
    ours = partial(detops_torch.nms, boxes, scores, threshold)
    return Row(ours, peers, [boxes, scores], target, essence=lambda r: r.view(len(r), -1)[:, -1])


def _batched_nms(device: str) -> Row:
    labels = torch.randint(80, (10_000,), generator=generator())
    inputs = [tensor.to(device) for tensor in (*detections(10_000, 40), labels)]
    ours, theirs = (
        partial(ops.batched_nms, *inputs, 0.5) for ops in (detops_torch, torchvision.ops)
    )
    return Row(ours, {"torchvision": theirs}, inputs, 20)


def _yolo_inputs(device: str) -> tuple[Tensor, Tensor]:
    scores = (2 * torch.randn(1, 80, 8400, generator=generator()) - 7.5).sigmoid()
    return detections(8400, 40, image=(640, 640))[0][None].to(device), scores.to(device)


def _yolo_head(device: str) -> Row:
    boxes, scores = _yolo_inputs(device)
    limits = 100, 0.5, 0.05
    peers = onnx_runtimes("NonMaxSuppression", [boxes, scores], [torch.tensor([x]) for x in limits])
    ours = partial(detops_torch.non_max_suppression, boxes, scores, *limits)
    return Row(
        ours, peers, [boxes, scores], 8, essence=lambda rows: rows[rows[:, 0] >= 0].unique(dim=0)
    )


def _multiclass(device: str) -> Row:
    boxes, scores = _yolo_inputs(device)
    scores = scores.mT.contiguous()

    def theirs() -> Tensor:
        rows, labels = (scores[0] > 0.05).nonzero().unbind(1)
        kept = torchvision.ops.batched_nms(boxes[0, rows], scores[0, rows, labels], labels, 0.5)
        return rows[kept[:300]]

    def ours() -> Tensor:
        return detops_torch.multiclass_nms(boxes, scores, 0.5, 300, 0.05)[0][0]

    return Row(ours, {"torchvision": theirs}, [boxes, scores], None)


def _padded(device: str) -> Row:
    boxes, scores = (t.to(device).unflatten(0, (8, -1)) for t in detections(8 * 2000, 150))

    def theirs() -> Tensor:
        return torch.stack([torchvision.ops.nms(*row, 0.5)[:100] for row in zip(boxes, scores)])

    def ours() -> Tensor:
        return detops_torch.nms_padded(boxes, scores, 0.5, 100)[0]

    return Row(ours, {"torchvision": theirs}, [boxes, scores], None)


def _rotated(device: str) -> Row:
    boxes, scores = aerial_detections()
    turned, boxes, scores = (t.to(device) for t in (at_random_angles(boxes), boxes, scores))
    ours = partial(detops_torch.nms_rotated, turned, scores, 0.5)
    upright = partial(detops_torch.nms, boxes, scores, 0.5)
    return Row(ours, {}, [turned, scores], 1 / 10, yardsticks={"our nms": upright})


def _soft(device: str) -> Row:
    boxes, scores = (tensor.to(device) for tensor in _rpn_candidates())
    plain = _onnx_nms(boxes, scores, 0.7)["onnxruntime"]
    return Row(
        lambda: detops_torch.soft_nms(boxes, scores)[1],
        {"OpenVINO": openvino_soft_nms(boxes, scores, 0.5, 0.001)},
        [boxes, scores],
        1,
        essence=lambda scores: scores[:500],  # rounding decides which of the last drop out
        yardsticks={"onnxruntime's plain NMS": plain},
    )


def _best_class(device: str) -> Row:
    boxes, scores = _yolo_inputs(device)

    def theirs() -> Tensor:
        best, labels = scores[0].max(0)
        rows = (best > 0.25).nonzero()[:, 0]
        return rows[
            torchvision.ops.batched_nms(boxes[0, rows], best[rows], labels[rows], 0.5)[:100]
        ]

    def ours() -> Tensor:
        return detops_torch.multiclass_nms(boxes, scores.mT, 0.5, 100, 0.25, True)[0][0]

    return Row(ours, {"torchvision": theirs}, [boxes, scores], None)


def _lesions(device: str) -> Row:
    """5,000 boxes around 250 objects, in a cube of 512."""
    random = generator()
    target = torch.randint(250, (5000,), generator=random)
    sides = (6 + 30 * torch.rand(250, 3, generator=random))[target]
    places = (512 * torch.rand(250, 3, generator=random))[target]
    lows = places + 0.2 * sides * torch.randn(5000, 3, generator=random)
    inputs = (
        torch.hstack([lows, lows + sides]).to(device),
        torch.rand(5000, generator=random).to(device),
    )
    flat_boxes, flat_scores = (tensor.to(device) for tensor in _rpn_candidates())
    flat = {"our nms": partial(detops_torch.nms, flat_boxes, flat_scores, 0.7)}
    ours, theirs = partial(detops_torch.nms_3d, *inputs, 0.22), monai_nms(*inputs, 0.22)
    return Row(ours, {"MONAI": theirs}, [*inputs], None, yardsticks=flat)


def _grouping(name: str, device: str) -> Row:
    boxes, scores = (tensor.to(device) for tensor in aerial_detections())
    ours = partial(getattr(detops_torch, name), boxes, scores, 0.5, "ios")
    kept = 0 if name == "group_boxes" else 1
    peers = {"SAHI": sahi_merging(boxes, scores, 0.5)}
    plain = {"our nms": partial(detops_torch.nms, boxes, scores, 0.5)}
    return Row(lambda: ours()[kept], peers, [boxes, scores], None, yardsticks=plain)


ROWS = {
    "nms nms_small": partial(_nms, partial(detections, 1000, 40), 0.5, 15),
    "nms nms_rpn": partial(_nms, _rpn_candidates, 0.7, 70),
    "nms nms_aerial": partial(_nms, aerial_detections, 0.5, 1000),
    "batched_nms nms_classes": _batched_nms,
    "non_max_suppression yolo_head": _yolo_head,
    "multiclass_nms yolo_head": _multiclass,
    "nms_padded 8 x 2,000": _padded,
    "nms_rotated nms_aerial": _rotated,
    "soft_nms nms_rpn": _soft,
    "multiclass_nms yolo_head, best class": _best_class,
    "nms_3d 5,000 lesions": _lesions,
    "group_boxes nms_aerial": partial(_grouping, "group_boxes"),
    "merge_boxes nms_aerial": partial(_grouping, "merge_boxes"),
}
