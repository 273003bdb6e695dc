from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor
from torchvision.models.detection import _utils, anchor_utils, image_list

import detops_torch

from ..inputs import HEIGHT, WIDTH, at_random_angles, detections, generator, proposals
from ..measure import Call, Load, Row, both_ways, forward_or_backward


def _matrix(name: str, backward: bool, load: Load) -> Row:
    """A DETR's queries against the targets of a batch."""
    queries = load.count(4800)
    first, second = detections(queries + 160, 160)[0].to(load.device).split([queries, 160])

    def call(ops: Any) -> Call:
        return forward_or_backward(lambda b: getattr(ops, name)(b, second), first, backward)

    return Row(call(detops_torch), {"torchvision": call(torchvision.ops)}, [first, second])


def _box_iou(load: Load) -> Row:
    boxes = [proposals(n)[:, 1:].contiguous().to(load.device) for n in (load.count(2000), 2000)]
    ours, theirs = (partial(ops.box_iou, *boxes) for ops in (detops_torch, torchvision.ops))
    return Row(ours, {"torchvision": theirs}, boxes)


def _box_iou_rotated(load: Load) -> Row:
    counts = [load.count(2000), 2000]
    boxes = list(at_random_angles(detections(sum(counts), 40)[0]).to(load.device).split(counts))
    known = hasattr(torch.ops.torchvision, "box_iou_rotated")
    theirs = partial(torchvision.ops.box_iou, *boxes, "cxcywhr") if known else None
    return Row(partial(detops_torch.box_iou_rotated, *boxes), {"torchvision": theirs}, boxes)


def _anchors() -> Tensor:
    """The 217,413 of Mask R-CNN."""
    make = anchor_utils.AnchorGenerator([(32 << i,) for i in range(5)], [(0.5, 1, 2)] * 5)
    levels = [torch.empty(1, 0, -(-HEIGHT >> i), -(-WIDTH >> i)) for i in range(2, 7)]
    images = image_list.ImageList(torch.empty(1, 0, HEIGHT, WIDTH), [(HEIGHT, WIDTH)])
    return make(images, levels)[0]


def _match_boxes(load: Load) -> Row:
    targets, anchors = proposals(load.count(100))[:, 1:].contiguous(), _anchors()
    boxes = [targets.to(load.device), anchors.to(load.device)]
    matcher = _utils.Matcher(0.7, 0.3, True)
    ours = partial(detops_torch.match_boxes, boxes[0], boxes[1], 0.7, 0.3, True)
    return Row(ours, {"torchvision": lambda: matcher(torchvision.ops.box_iou(*boxes))}, boxes)


def _noisy_pairs(boxes: Tensor) -> list[Tensor]:
    return [boxes + torch.rand(boxes.shape, generator=generator(2)).to(boxes) - 0.5, boxes]


def _box_loss(name: str, load: Load) -> Row:
    found, wanted = _noisy_pairs(detections(load.count(2000), 100)[0].to(load.device))

    def call(ops: Any) -> Call:
        return both_ways(lambda b: getattr(ops, name)(b, wanted, "sum"), found)

    return Row(call(detops_torch), {"torchvision": call(torchvision.ops)}, [found, wanted])


def _rotated_loss(load: Load) -> Row:
    """torchvision's rotated IoU has no gradient, so the yardstick is its upright loss."""
    upright = detections(load.count(2000), 100)[0]
    found, wanted = _noisy_pairs(at_random_angles(upright).to(load.device))
    ours = partial(detops_torch.box_overlap, boxes2=wanted, paired=True, fmt="cxcywhr")
    theirs = partial(torchvision.ops.generalized_box_iou_loss, boxes2=upright.to(load.device))
    yardstick = both_ways(lambda b: theirs(b).sum(), upright.to(load.device) + 1)
    call = both_ways(lambda b: ours(b).sum(), found)
    return Row(call, {}, [found, wanted], yardsticks={"torchvision's GIoU": yardstick})


def _focal_loss(load: Load) -> Row:
    random, count = generator(), load.count(200_000)
    labels = torch.randint(20_000, (count,), generator=random).clamp(max=80).to(load.device)
    logits = (2 * torch.randn(count, 80, generator=random) - 4).to(load.device)
    dense = (labels[:, None] == torch.arange(80, device=load.device)).float()

    def call(ops: Any, logits: Tensor, targets: Tensor) -> Call:
        return both_ways(lambda x: ops.sigmoid_focal_loss(x, targets, reduction="sum"), logits)

    variants = {
        "one-hot": call(detops_torch, logits, dense),
        "bfloat16": call(detops_torch, logits.bfloat16(), labels),
    }
    peers = {"torchvision": call(torchvision.ops, logits, dense)}
    return Row(call(detops_torch, logits, labels), peers, [logits], variants)


_KINDS = "generalized", "distance", "complete"
ROWS = {
    "box_iou, 2,000 x 2,000": _box_iou,
    "box_iou_rotated, 2,000 x 2,000": _box_iou_rotated,
    **{f"{k}_box_iou, 4,800 x 160": partial(_matrix, f"{k}_box_iou", False) for k in _KINDS},
    "generalized_box_iou backward, 4,800 x 160": partial(_matrix, "generalized_box_iou", True),
    "match_boxes, 100 x 217,413": _match_boxes,
    **{
        f"{k}_box_iou_loss both ways, 2,000 pairs": partial(_box_loss, f"{k}_box_iou_loss")
        for k in _KINDS
    },
    "box_overlap both ways, 2,000 rotated pairs": _rotated_loss,
    "sigmoid_focal_loss both ways, 200,000 x 80": _focal_loss,
}
