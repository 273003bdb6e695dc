"""Overlaps between two sets of boxes."""

import torch
from torch import Tensor

from ._errors import raises_value_errors
from ._fake import Checks, acc_dtype, fake_of
from ._overlap import differentiate, fake_overlaps
from ._overlap_formula import Options
from ._transforms import support_vmap


def box_overlap(
    boxes1: Tensor, boxes2: Tensor, metric: str = "iou", paired: bool = False, fmt: str = "xyxy"
) -> Tensor:
    """The overlaps of [..., N, 4] with [..., M, 4] boxes, as [..., N, M], with gradients for both.

    Args:
        boxes1, boxes2: with as many columns as `fmt` has. Leading dimensions broadcast.
        metric: "iou", "iof" and "ios" divide the intersection by the union, the first box and the
            smaller box, and give 0 where that is empty. torchvision's "giou" and "diou" take
            upright and 3-D boxes, and its "ciou" upright ones.
        paired: whether to compare row against row, which takes [..., 4] twice and gives [...].
        fmt: upright as "xyxy", "xywh" or "cxcywh"; rotated as "cxcywhr" or "xywhr", in degrees
            counter-clockwise; any quadrilateral as "xyxyxyxy"; or 3-D as "xyzxyz".

    Returns:
        float32, or float64 if an input is. A box that is not finite gives no finite overlap.

    Examples:
        >>> first, second = torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[1.0, 0, 3, 2]])
        >>> box_overlap(first, second, "iof")
        tensor([[0.5000]])
    """
    return torch.ops.detops.box_overlap(boxes1, boxes2, metric, paired, fmt)


@raises_value_errors
def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    """The intersection over union of [..., N, 4] with [..., M, 4] boxes, as [..., N, M].

    It is `box_overlap`, except that two upright boxes without area give NaN, as in torchvision.

    Examples:
        >>> first, second = torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[1.0, 0, 3, 2]])
        >>> box_iou(first, second)
        tensor([[0.3333]])
    """
    return torch.ops.detops.box_iou(boxes1, boxes2, fmt)


def generalized_box_iou(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """torchvision's: `box_iou`, less the share of the box around both that neither covers.

    Examples:
        >>> first, second = torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[1.0, 0, 3, 2]])
        >>> generalized_box_iou(first, second)
        tensor([[0.3333]])
    """
    return torch.ops.detops.generalized_box_iou(boxes1, boxes2)


def distance_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """torchvision's: `box_iou`, less the squared ratio of the centres' distance to the diagonal.

    Examples:
        >>> first, second = torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[1.0, 0, 3, 2]])
        >>> distance_box_iou(first, second)
        tensor([[0.2564]])
    """
    return torch.ops.detops.distance_box_iou(boxes1, boxes2, eps)


def complete_box_iou(boxes1: Tensor, boxes2: Tensor, eps: float = 1e-7) -> Tensor:
    """torchvision's: `distance_box_iou`, less a term for unlike aspect ratios.

    Examples:
        >>> first, second = torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[1.0, 0, 3, 2]])
        >>> complete_box_iou(first, second)
        tensor([[0.2564]])
    """
    return torch.ops.detops.complete_box_iou(boxes1, boxes2, eps)


def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    """`box_iou` of [..., N, 5] with [..., M, 5] boxes (cx, cy, w, h, degrees counter-clockwise).

    A box without area overlaps nothing, and a non-finite one gives NaN. There is no gradient.

    Examples:
        >>> flat, upright = torch.tensor([[[0.0, 0, 4, 2, 0]], [[0, 0, 4, 2, 90]]])
        >>> box_iou_rotated(flat, upright)
        tensor([[0.3333]])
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
    This is torchvision's `Matcher` on `box_iou(targets, anchors)`, without the matrix, except that
    a target which touches no anchor exempts none.

    Examples:
        >>> anchors = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 2], [6, 6, 8, 8]])
        >>> match_boxes(anchors[:1], anchors, high_threshold=0.7, low_threshold=0.3)
        tensor([ 0, -2, -1])
    """
    return torch.ops.detops.match_boxes(
        targets, anchors, high_threshold, low_threshold, allow_low_quality_matches
    )


def _assign_boxes(
    targets: Tensor, anchors: Tensor, min_union: float, min_claim: float
) -> tuple[Tensor, Tensor, Tensor]:
    """For each anchor: its best target, their IoU, and the last target that claims it, or -1.

    A target claims the anchors that it overlaps most, if that is above 0 and at least `min_claim`.
    """
    return torch.ops.detops._assign_boxes(targets, anchors, min_union, min_claim)


@fake_of("box_overlap")
def _box_overlap_fake(
    check: Checks,
    boxes1: Tensor,
    boxes2: Tensor,
    metric: str = "iou",
    paired: bool = False,
    fmt: str = "xyxy",
) -> Tensor:
    return fake_overlaps(check, boxes1, boxes2, paired, fmt)


@fake_of("box_iou", "box_iou_rotated")
def _box_iou_fake(check: Checks, boxes1: Tensor, boxes2: Tensor, fmt: str = "xyxy") -> Tensor:
    return fake_overlaps(
        check, boxes1, boxes2, False, fmt if check.name == "box_iou" else "cxcywhr"
    )


@fake_of("generalized_box_iou", "distance_box_iou", "complete_box_iou")
def _penalised_iou_fake(check: Checks, boxes1: Tensor, boxes2: Tensor, eps: float = 0) -> Tensor:
    return fake_overlaps(check, boxes1, boxes2, False, "xyxy")


@fake_of("match_boxes")
def _match_boxes_fake(check: Checks, targets: Tensor, anchors: Tensor, *_: object) -> Tensor:
    check.shape("targets", targets, "M", 4)
    check.shape("anchors", anchors, "N", 4)
    return anchors.new_empty(anchors.shape[0], dtype=torch.int64)


@fake_of("_assign_boxes")
def _assign_boxes_fake(
    check: Checks, targets: Tensor, anchors: Tensor, *_: object
) -> tuple[Tensor, ...]:
    matches = _match_boxes_fake(check, targets, anchors)
    overlaps = torch.empty_like(matches, dtype=acc_dtype(targets, anchors))
    return matches, overlaps, torch.empty_like(matches)


differentiate("box_overlap", lambda call: Options(call.metric, call.paired, call.fmt))
differentiate("box_iou", lambda call: Options(None, fmt=call.fmt))
differentiate("generalized_box_iou", lambda call: Options("giou"))
differentiate("distance_box_iou", lambda call: Options("diou", eps=call.eps))
differentiate("complete_box_iou", lambda call: Options("ciou", eps=call.eps))
support_vmap("match_boxes")
support_vmap("_assign_boxes")
support_vmap("box_iou_rotated")
