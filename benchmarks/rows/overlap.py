from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

import detops_torch

from ..inputs import at_random_angles, detections, generator
from ..measure import Call, Row, forward_or_backward


def _matrix(name: str, target: float | None, backward: bool, device: str) -> Row:
    """A DETR's queries against the targets of a batch."""
    first, second = detections(4960, 160)[0].to(device).split([4800, 160])

    def call(ops: Any) -> Call:
        return forward_or_backward(lambda b: getattr(ops, name)(b, second), first, backward)

    return Row(call(detops_torch), {"torchvision": call(torchvision.ops)}, [first, second], target)


def _with_backward(loss: Callable[[Tensor], Tensor], input: Tensor) -> Call:
    input = input.detach().requires_grad_()
    return lambda: torch.autograd.grad(loss(input), input)[0]


def _noisy_pairs(boxes: Tensor) -> list[Tensor]:
    return [boxes + torch.rand(boxes.shape, generator=generator(2)).to(boxes) - 0.5, boxes]


def _box_loss(name: str, device: str) -> Row:
    found, wanted = _noisy_pairs(detections(2000, 100)[0].to(device))

    def call(ops: Any) -> Call:
        return _with_backward(lambda b: getattr(ops, name)(b, wanted, "sum"), found)

    return Row(call(detops_torch), {"torchvision": call(torchvision.ops)}, [found, wanted], None)


def _rotated_loss(device: str) -> Row:
    """torchvision's rotated IoU has no gradient, so the yardstick is its upright loss."""
    upright = detections(2000, 100)[0]
    found, wanted = _noisy_pairs(at_random_angles(upright).to(device))
    ours = partial(detops_torch.box_overlap, boxes2=wanted, paired=True, fmt="cxcywhr")
    theirs = partial(torchvision.ops.generalized_box_iou_loss, boxes2=upright.to(device))
    yardstick = _with_backward(lambda b: theirs(b).sum(), upright.to(device) + 1)
    call = _with_backward(lambda b: ours(b).sum(), found)
    return Row(call, {}, [found, wanted], None, yardsticks={"torchvision's GIoU": yardstick})


def _focal_loss(device: str) -> Row:
    random = generator()
    labels = torch.randint(20_000, (200_000,), generator=random).clamp(max=80).to(device)
    logits = (2 * torch.randn(200_000, 80, generator=random) - 4).to(device)
    dense = (labels[:, None] == torch.arange(80, device=device)).float()

    def call(ops: Any, logits: Tensor, targets: Tensor) -> Call:
        return _with_backward(lambda x: ops.sigmoid_focal_loss(x, targets, reduction="sum"), logits)

    variants = {
        "one-hot": call(detops_torch, logits, dense),
        "bfloat16": call(detops_torch, logits.bfloat16(), labels),
    }
    peers = {"torchvision": call(torchvision.ops, logits, dense)}
    return Row(call(detops_torch, logits, labels), peers, [logits], 8, variants)


ROWS: dict[str, Callable[[str], Row]] = {
    "sigmoid_focal_loss 200,000 x 80, both ways": _focal_loss,
    "box_overlap 2,000 rotated pairs, both ways": _rotated_loss,
    "generalized_box_iou 4,800 x 160 backward": partial(_matrix, "generalized_box_iou", None, True),
}
for _kind, _target in (("generalized", 20), ("distance", None), ("complete", None)):
    _name = f"{_kind}_box_iou"
    ROWS[f"{_name} 4,800 x 160"] = partial(_matrix, _name, _target, False)
    ROWS[f"{_name}_loss 2,000 pairs, both ways"] = partial(_box_loss, f"{_name}_loss")
