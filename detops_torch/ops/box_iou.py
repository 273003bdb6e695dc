"""Overlaps between two sets of boxes."""

import torch
from torch import Tensor

from ._autograd import Call, backward_of
from ._fake import Checks, fake_of
from ._transforms import support_vmap


def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """The intersection over union of [..., N, 4] with [..., M, 4] boxes, as [..., N, M].

    `fmt` is "xyxy", "xywh" or "cxcywh", or one of torchvision's rotated formats, which have no
    gradient: "cxcywhr", "xywhr" or "xyxyxyxy". The result is float32, or float64 if an input is.
    """
    return torch.ops.detops.box_iou(boxes1, boxes2, fmt)


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """`box_iou` of [..., N, 5] with [..., M, 5] boxes (cx, cy, w, h, degrees counter-clockwise).

    A box without area overlaps nothing, and a non-finite one gives NaN. There is no gradient.
    """
    return torch.ops.detops.box_iou_rotated(boxes1, boxes2)


def match_boxes(
    targets: Tensor,
    anchors: Tensor,
    high_threshold: float,
    low_threshold: float,
    allow_low_quality_matches: bool = False,
) -> Tensor:
    """For each of the [N, 4] anchors, the first of the [M, 4] targets that overlaps it most.

    An IoU under `low_threshold` gives -1 instead, and one under `high_threshold` gives -2. With
    `allow_low_quality_matches`, the anchors that overlap a target most are exempt from that.
    This is torchvision's `Matcher` on `box_iou(targets, anchors)`, without the matrix.
    """
    return torch.ops.detops.match_boxes(
        targets, anchors, high_threshold, low_threshold, allow_low_quality_matches
    )


_WIDTHS = {"cxcywhr": 5, "xywhr": 5, "xyxyxyxy": 8}


@fake_of("box_iou", "box_iou_rotated")
def _box_iou_fake(check: Checks, boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    width = 5 if check.name == "box_iou_rotated" else _WIDTHS.get(fmt, 4)
    for name, boxes in (("boxes1", boxes1), ("boxes2", boxes2)):
        check.expect(boxes.dim() >= 2, lambda: f"boxes of shape [..., N, {width}]")
        check.shape(name, boxes, *boxes.shape[:-2], "N", width)
    batch = torch.broadcast_shapes(boxes1.shape[:-2], boxes2.shape[:-2])
    dtype = torch.float64 if torch.float64 in (boxes1.dtype, boxes2.dtype) else torch.float32
    return boxes1.new_empty(*batch, boxes1.shape[-2], boxes2.shape[-2], dtype=dtype)


@fake_of("match_boxes")
def _match_boxes_fake(check: Checks, targets: Tensor, anchors: Tensor, *_: object) -> Tensor:
    check.shape("targets", targets, "M", 4)
    check.shape("anchors", anchors, "N", 4)
    return anchors.new_empty(anchors.shape[0], dtype=torch.int64)


# Per format, (low, high) = (first + a * second, c * first + d * second) for the halves of a box.
_TO_CORNERS = {"xyxy": (0.0, 0.0, 1.0), "xywh": (0.0, 1.0, 1.0), "cxcywh": (-0.5, 1.0, 0.5)}


@backward_of("box_iou", with_respect_to=["boxes1", "boxes2"])
def _box_iou_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    if call.fmt not in _TO_CORNERS:
        raise NotImplementedError(f"detops::box_iou has no gradient in the format {call.fmt!r}")
    a, c, d = _TO_CORNERS[call.fmt]
    lows, highs = [], []
    for boxes in (call.boxes1.unsqueeze(-2), call.boxes2.unsqueeze(-3)):
        first, second = boxes.to(grad.dtype).split(2, -1)
        lows.append(first + a * second)
        highs.append(c * first + d * second)
    sizes = [high - low for low, high in zip(lows, highs)]
    overlap = torch.minimum(*highs) - torch.maximum(*lows)
    shared = overlap.relu()
    intersection = shared.prod(-1, keepdim=True)
    union = sizes[0].prod(-1, keepdim=True) + sizes[1].prod(-1, keepdim=True) - intersection
    scaled = grad.unsqueeze(-1) / union.square()
    by_shared = scaled * (union + intersection) * shared.flip(-1) * (overlap > 0)

    gradients = {}
    for own, name in enumerate(["boxes1", "boxes2"]):
        if name in call.needs:
            by_size = -scaled * intersection * sizes[own].flip(-1)
            # An edge counts if it bounds the intersection, and by half on a tie.
            by_low = -by_size - by_shared * ((lows[own] - lows[1 - own]).sign() + 1) / 2
            by_high = by_size + by_shared * ((highs[1 - own] - highs[own]).sign() + 1) / 2
            by_pair = torch.cat([by_low + c * by_high, a * by_low + d * by_high], -1)
            boxes = getattr(call, name)
            gradients[name] = by_pair.sum(-2 - own).sum_to_size(boxes.shape).to(boxes.dtype)
    return gradients


support_vmap("match_boxes")
support_vmap("box_iou_rotated")
