"""Calls that are far from what the kernels were tuned for."""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision.ops
from torch import Tensor

import detops_torch

from ..inputs import aerial_detections, generator, proposals, uniform
from ..measure import Call, Load, Row, both_ways


def _far_from_the_origin(name: str, load: Load) -> Row:
    x = torch.arange(load.count(100_000), dtype=torch.float64)[:, None] * 0.15
    boxes = (x * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 0.2, 0.2])).to(load.device)
    shift, scores = boxes.new_tensor([1.7e9, 0, 1.7e9, 0]), uniform(len(x)).to(load.device)

    def kept(boxes: Tensor) -> Tensor:
        result = getattr(detops_torch, name)(boxes, scores, 0.5)
        return result[0] if name == "soft_nms" else result

    far, near = partial(kept, boxes + shift), partial(kept, boxes)
    return Row(far, {}, [boxes, scores], yardsticks={"ours, at 0": near})


def _many_classes(load: Load) -> Row:
    count = load.count(8400)
    boxes, scores = proposals(count)[:, 1:].to(load.device), uniform(count, 1200).to(load.device)

    def shortlisted() -> Tensor:
        best, places = scores.flatten().topk(1000)
        return torchvision.ops.batched_nms(boxes[places // 1200], best, places % 1200, 0.5)[:100]

    def ours() -> Tensor:
        return detops_torch.multiclass_nms(boxes[None], scores[None], 0.5, 100)[0]

    return Row(ours, {}, [boxes, scores], yardsticks={"topk, torchvision": shortlisted})


def _many_labels(load: Load) -> Row:
    count = load.count(100_000)
    labels = torch.randint(1200, (count,), generator=generator())
    inputs = [tensor.to(load.device) for tensor in (*aerial_detections(count), labels)]
    ours, theirs = (
        partial(ops.batched_nms, *inputs, 0.5) for ops in (detops_torch, torchvision.ops)
    )
    return Row(ours, {"torchvision": theirs}, inputs)


def _giants(load: Load) -> Row:
    boxes, scores = (tensor.to(load.device) for tensor in aerial_detections(load.count(20_000)))
    mixed = boxes.clone()
    corners = torch.tensor([0, 0, 0.9, 0.9]) + uniform(len(boxes[::50]), 4) / 10
    mixed[::50] = boxes.max() * corners.to(load.device)
    ours, plain = (lambda b=b: detops_torch.soft_nms(b, scores, 0.5)[0] for b in (mixed, boxes))
    return Row(ours, {}, [mixed, scores], yardsticks={"ours, without them": plain})


def _one_window(pool: Callable[[Tensor], Tensor], load: Load) -> Row:
    maps = uniform(8, load.count(256), 56, 56).to(load.device)
    return Row(both_ways(pool, maps), {"torch": both_ways(torch.nn.MaxPool2d(56), maps)}, [maps])


def _wide_padding(load: Load) -> Row:
    maps = uniform(1, load.count(8), 256, 256).to(load.device)
    wide, less = (
        partial(detops_torch.max_pool, maps, [k, k], None, [k // 2] * 4) for k in (835, 833)
    )
    return Row(wide, {}, [maps], yardsticks={"ours, 833 x 833": less})


def _pooling(
    name: str, shape: tuple[int, ...], usual: int, size: int, trains: bool, load: Load
) -> Row:
    maps, rois = uniform(*shape).to(load.device), proposals(load.count(usual), (8, 32))
    rois[:, 0] = torch.arange(len(rois)) % len(maps)
    arguments = rois.to(load.device), size, shape[2] / 800

    def call(ops: Any) -> Call:
        def pool(x: Tensor) -> Tensor:
            return getattr(ops, name)(x, *arguments)

        return both_ways(pool, maps) if trains else partial(pool, maps)

    return Row(call(detops_torch), {"torchvision": call(torchvision.ops)}, [maps])


_MAP = 1, 8, 50, 68
ROWS = {
    "roi_align both ways, one box": partial(_pooling, "roi_align", _MAP, 1, 7, True),
    "roi_pool both ways, one box": partial(_pooling, "roi_pool", _MAP, 1, 7, True),
    "roi_align, a million boxes to 1 x 1": partial(
        _pooling, "roi_align", (1, 1, 50, 68), 1_000_000, 1, False
    ),
    "roi_align both ways, a million boxes to 1 x 1": partial(
        _pooling, "roi_align", (1, 1, 50, 68), 1_000_000, 1, True
    ),
    "roi_pool both ways, a batch of 20,000": partial(
        _pooling, "roi_pool", (20_000, 4, 8, 8), 20_000, 2, True
    ),
    "max_pool both ways, one window of 56 x 56": partial(
        _one_window, detops_torch.MaxPool([56, 56])
    ),
    "max_pool, 835 x 835 on 256 x 256": _wide_padding,
    "multiclass_nms, 100 of 8,400 x 1,200 scores": _many_classes,
    "batched_nms, 100,000 boxes of 1,200 classes": _many_labels,
    "nms, 100,000 boxes at x = 1.7e9": partial(_far_from_the_origin, "nms"),
    "soft_nms, 100,000 boxes at x = 1.7e9": partial(_far_from_the_origin, "soft_nms"),
    "soft_nms, 20,000 boxes, 2% spanning the scene": _giants,
}
