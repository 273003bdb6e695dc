"""Greedy suppression that also says which kept box owns each box, and merges those groups."""

import torch
from torch import Tensor

from ._fake import Checks, acc_dtype, fake_of, fake_selection
from ._overlap_formula import VALUES_PER_BOX


def group_boxes(
    boxes: Tensor,
    scores: Tensor,
    threshold: float,
    metric: str = "iou",
    idxs: Tensor | None = None,
    fmt: str = "xyxy",
) -> tuple[Tensor, Tensor]:
    """`batched_nms` under any metric and format of `box_overlap`, with the better box first.

    Args:
        boxes: [N, 4], or as many columns as `fmt` has.
        scores: [N]. NaN ranks first, and the lower index wins a tie.
        threshold: the largest overlap that two kept boxes may have.
        idxs: [N]; only boxes with equal values compete.

    Returns:
        The indices of the kept boxes, best first, and [N] owners: for each box the best kept one
        that overlaps it by more than `threshold`, or itself if it is kept.

    Examples:
        >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [6, 6, 8, 8]])
        >>> scores = torch.tensor([0.5, 0.75, 0.25])
        >>> group_boxes(boxes, scores, 0.5)
        (tensor([1, 2]), tensor([1, 1, 2]))
    """
    return torch.ops.detops.group_boxes(boxes, scores, threshold, metric, idxs, fmt)


def merge_boxes(
    boxes: Tensor,
    scores: Tensor,
    threshold: float,
    metric: str = "ios",
    idxs: Tensor | None = None,
    method: str = "union",
) -> tuple[Tensor, Tensor]:
    """One box for each group of `group_boxes`. This joins the detections of overlapping tiles.

    Args:
        boxes: [N, 4] as (x1, y1, x2, y2).
        method: "union" takes the smallest box around a group, and "weighted" its mean, weighted by
            score. A negative or NaN score weighs nothing, and a group with no mean gives its
            kept box.

    Returns:
        [K, 4] boxes, best first and without gradients, and the [K] indices of the kept ones.

    Examples:
        >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [6, 6, 8, 8]])
        >>> scores = torch.tensor([0.5, 0.75, 0.25])
        >>> merge_boxes(boxes, scores, 0.5)[0].tolist()
        [[0.0, 0.0, 4.0, 4.0], [6.0, 6.0, 8.0, 8.0]]
    """
    return torch.ops.detops.merge_boxes(boxes, scores, threshold, metric, idxs, method)


@fake_of("group_boxes")
def _group_boxes_fake(
    check: Checks,
    boxes: Tensor,
    scores: Tensor,
    threshold: float,
    metric: str = "iou",
    idxs: Tensor | None = None,
    fmt: str = "xyxy",
) -> tuple[Tensor, Tensor]:
    check.shape("boxes", boxes, "N", VALUES_PER_BOX.get(fmt, 4))
    kept = fake_selection(check, boxes, scores, idxs)
    return kept, kept.new_empty(boxes.size(0))


@fake_of("merge_boxes")
def _merge_boxes_fake(
    check: Checks, boxes: Tensor, scores: Tensor, *options: object
) -> tuple[Tensor, Tensor]:
    check.shape("boxes", boxes, "N", 4)
    kept = fake_selection(check, boxes, scores, *options)
    return boxes.new_empty(kept.size(0), 4, dtype=acc_dtype(boxes)), kept
