from collections.abc import Callable
from functools import partial

import torch
import torchvision
from torch import Tensor

import detops_torch

from ..inputs import aerial_detections, at_random_angles, detections, generator
from ..measure import Call, Load, Row
from ..peers import monai_nms, onnx_runtimes, openvino_soft_nms, sahi_merging

_rpn_candidates = partial(detections, objects=150, jitter=0.25)


def _onnx_nms(boxes: Tensor, scores: Tensor, threshold: float) -> dict[str, Call | None]:
    limits = [torch.tensor([len(boxes)]), torch.tensor([threshold])]
    return onnx_runtimes("NonMaxSuppression", [boxes[None], scores[None, None]], limits)


def _nms(
    make: Callable[[int], tuple[Tensor, Tensor]], usual: int, threshold: float, load: Load
) -> Row:
    boxes, scores = (tensor.to(load.device) for tensor in make(load.count(usual)))
    peers: dict[str, Call | None] = {
        "torchvision": partial(torchvision.ops.nms, boxes, scores, threshold)
    }
    peers |= _onnx_nms(boxes, scores, threshold)
    ours = partial(detops_torch.nms, boxes, scores, threshold)
    return Row(ours, peers, [boxes, scores], essence=lambda r: r.view(len(r), -1)[:, -1])


def _batched_nms(load: Load) -> Row:
    count = load.count(10_000)
    labels = torch.randint(80, (count,), generator=generator())
    inputs = [tensor.to(load.device) for tensor in (*detections(count, 40), labels)]
    ours, theirs = (
        partial(ops.batched_nms, *inputs, 0.5) for ops in (detops_torch, torchvision.ops)
    )
    return Row(ours, {"torchvision": theirs}, inputs)


def _yolo_inputs(load: Load) -> tuple[Tensor, Tensor]:
    count = load.count(8400)
    scores = (2 * torch.randn(1, 80, count, generator=generator()) - 7.5).sigmoid()
    return detections(count, 40, image=(640, 640))[0][None].to(load.device), scores.to(load.device)


def _yolo_head(load: Load) -> Row:
    boxes, scores = _yolo_inputs(load)
    limits = 100, 0.5, 0.05
    peers = onnx_runtimes("NonMaxSuppression", [boxes, scores], [torch.tensor([x]) for x in limits])
    ours = partial(detops_torch.non_max_suppression, boxes, scores, *limits)
    return Row(
        ours, peers, [boxes, scores], essence=lambda rows: rows[rows[:, 0] >= 0].unique(dim=0)
    )


def _multiclass(load: Load) -> Row:
    boxes, scores = _yolo_inputs(load)
    scores = scores.mT.contiguous()

    def theirs() -> Tensor:
        rows, labels = (scores[0] > 0.05).nonzero().unbind(1)
        kept = torchvision.ops.batched_nms(boxes[0, rows], scores[0, rows, labels], labels, 0.5)
        return rows[kept[:300]]

    def ours() -> Tensor:
        return detops_torch.multiclass_nms(boxes, scores, 0.5, 300, 0.05)[0][0]

    return Row(ours, {"torchvision": theirs}, [boxes, scores])


def _padded(load: Load) -> Row:
    found = detections(load.count(8) * 2000, 150)
    boxes, scores = (tensor.to(load.device).unflatten(0, (-1, 2000)) for tensor in found)

    def theirs() -> Tensor:
        return torch.stack([torchvision.ops.nms(*row, 0.5)[:100] for row in zip(boxes, scores)])

    def ours() -> Tensor:
        return detops_torch.nms_padded(boxes, scores, 0.5, 100)[0]

    return Row(ours, {"torchvision": theirs}, [boxes, scores])


def _rotated(load: Load) -> Row:
    boxes, scores = aerial_detections(load.count(100_000))
    turned, boxes, scores = (t.to(load.device) for t in (at_random_angles(boxes), boxes, scores))
    ours = partial(detops_torch.nms_rotated, turned, scores, 0.5)
    upright = partial(detops_torch.nms, boxes, scores, 0.5)
    return Row(ours, {}, [turned, scores], yardsticks={"our nms": upright})


def _soft(load: Load) -> Row:
    boxes, scores = (tensor.to(load.device) for tensor in _rpn_candidates(load.count(6000)))
    plain = _onnx_nms(boxes, scores, 0.7)["onnxruntime"]
    return Row(
        lambda: detops_torch.soft_nms(boxes, scores)[1],
        {"OpenVINO": openvino_soft_nms(boxes, scores, 0.5, 0.001)},
        [boxes, scores],
        essence=lambda scores: scores[:500],  # rounding decides which of the last drop out
        yardsticks={"onnxruntime's plain NMS": plain},
    )


def _best_class(load: Load) -> Row:
    boxes, scores = _yolo_inputs(load)

    def theirs() -> Tensor:
        best, labels = scores[0].max(0)
        rows = (best > 0.25).nonzero()[:, 0]
        return rows[
            torchvision.ops.batched_nms(boxes[0, rows], best[rows], labels[rows], 0.5)[:100]
        ]

    def ours() -> Tensor:
        return detops_torch.multiclass_nms(boxes, scores.mT, 0.5, 100, 0.25, True)[0][0]

    return Row(ours, {"torchvision": theirs}, [boxes, scores])


def _lesions(load: Load) -> Row:
    """Boxes around 250 objects, in a cube of 512."""
    random, count = generator(), load.count(5000)
    target = torch.randint(250, (count,), generator=random)
    sides = (6 + 30 * torch.rand(250, 3, generator=random))[target]
    places = (512 * torch.rand(250, 3, generator=random))[target]
    lows = places + 0.2 * sides * torch.randn(count, 3, generator=random)
    inputs = (
        torch.hstack([lows, lows + sides]).to(load.device),
        torch.rand(count, generator=random).to(load.device),
    )
    flat_boxes, flat_scores = (
        tensor.to(load.device) for tensor in _rpn_candidates(load.count(6000))
    )
    flat = {"our nms": partial(detops_torch.nms, flat_boxes, flat_scores, 0.7)}
    ours, theirs = partial(detops_torch.nms_3d, *inputs, 0.22), monai_nms(*inputs, 0.22)
    return Row(ours, {"MONAI": theirs}, [*inputs], yardsticks=flat)


def _grouping(name: str, load: Load) -> Row:
    boxes, scores = (tensor.to(load.device) for tensor in aerial_detections(load.count(100_000)))
    ours = partial(getattr(detops_torch, name), boxes, scores, 0.5, "ios")
    kept = 0 if name == "group_boxes" else 1
    peers = {"SAHI": sahi_merging(boxes, scores, 0.5)}
    plain = {"our nms": partial(detops_torch.nms, boxes, scores, 0.5)}
    return Row(lambda: ours()[kept], peers, [boxes, scores], yardsticks=plain)


ROWS = {
    "nms, 1,000 boxes": partial(_nms, partial(detections, objects=40), 1000, 0.5),
    "nms, 6,000 boxes": partial(_nms, _rpn_candidates, 6000, 0.7),
    "nms, 100,000 boxes": partial(_nms, aerial_detections, 100_000, 0.5),
    "batched_nms, 10,000 boxes of 80 classes": _batched_nms,
    "nms_padded, 8 x 2,000 boxes": _padded,
    "multiclass_nms, 8,400 x 80 scores": _multiclass,
    "multiclass_nms, the best class of 8,400 x 80": _best_class,
    "non_max_suppression, 80 x 8,400 scores": _yolo_head,
    "soft_nms, 6,000 boxes": _soft,
    "nms_rotated, 100,000 boxes": _rotated,
    "nms_3d, 5,000 boxes": _lesions,
    "group_boxes, 100,000 boxes": partial(_grouping, "group_boxes"),
    "merge_boxes, 100,000 boxes": partial(_grouping, "merge_boxes"),
}
