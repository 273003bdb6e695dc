from collections.abc import Callable
from functools import partial

import torch
import torchvision
from torch import Tensor

import detops_torch

from ..inputs import aerial_detections, detections, generator
from ..measure import Call, Row
from ..peers import onnx_runtimes


def _nms(
    make: Callable[[], tuple[Tensor, Tensor]], threshold: float, target: float, device: str
) -> Row:
    boxes, scores = (tensor.to(device) for tensor in make())
    peers: dict[str, Call | None] = {
        "torchvision": partial(torchvision.ops.nms, boxes, scores, threshold)
    }
    limits = [torch.tensor([len(boxes)]), torch.tensor([threshold])]
    peers |= onnx_runtimes("NonMaxSuppression", [boxes[None], scores[None, None]], limits)
    ours = partial(detops_torch.nms, boxes, scores, threshold)
    return Row(ours, peers, [boxes, scores], target, essence=lambda r: r.view(len(r), -1)[:, -1])


def _batched_nms(device: str) -> Row:
    labels = torch.randint(80, (10_000,), generator=generator())
    inputs = [tensor.to(device) for tensor in (*detections(10_000, 40), labels)]
    ours, theirs = (
        partial(ops.batched_nms, *inputs, 0.5) for ops in (detops_torch, torchvision.ops)
    )
    return Row(ours, {"torchvision": theirs}, inputs, 20)


def _yolo_head(device: str) -> Row:
    boxes = detections(8400, 40, image=(640, 640))[0][None].to(device)
    scores = (2 * torch.randn(1, 80, 8400, generator=generator()) - 7.5).sigmoid().to(device)
    limits = 100, 0.5, 0.05
    peers = onnx_runtimes("NonMaxSuppression", [boxes, scores], [torch.tensor([x]) for x in limits])
    ours = partial(detops_torch.non_max_suppression, boxes, scores, *limits)
    return Row(
        ours, peers, [boxes, scores], 8, essence=lambda rows: rows[rows[:, 0] >= 0].unique(dim=0)
    )


ROWS = {
    "non_max_suppression yolo_head": _yolo_head,
    "nms nms_small": partial(_nms, partial(detections, 1000, 40), 0.5, 15),
    "nms nms_rpn": partial(_nms, partial(detections, 6000, 150, jitter=0.25), 0.7, 70),
    "nms nms_aerial": partial(_nms, aerial_detections, 0.5, 1000),
    "batched_nms nms_classes": _batched_nms,
}
