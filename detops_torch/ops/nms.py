"""Greedy non-maximum suppression."""

import torch
from torch import Tensor


def nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, max_output: int | None = None
) -> Tensor:
    """Drops every box that overlaps a better, kept box by more than `iou_threshold`.

    Args:
        boxes: [N, 4] as (x1, y1, x2, y2).
        scores: [N]. NaN ranks first, and the lower index wins a tie.
        iou_threshold: the largest intersection over union that two kept boxes may have.
        max_output: stop after this many boxes.

    Returns:
        The int64 indices of the kept boxes, best first.
    """
    return torch.ops.detops.nms(boxes, scores, iou_threshold, max_output)


def batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, max_output: int | None = None
) -> Tensor:
    """`nms` within each group of boxes that share a value of `idxs` [N], merged by score."""
    return torch.ops.detops.batched_nms(boxes, scores, idxs, iou_threshold, max_output)


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None = None,
    labels: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`batched_nms` on each image, with static shapes and no synchronisation.

    Args:
        boxes: [B, N, 4] as (x1, y1, x2, y2).
        scores: [B, N].
        score_threshold: only scores strictly above it are candidates.
        labels: [B, N]; only boxes with equal labels suppress each other.

    Returns:
        indices [B, max_output], padded with -1, and counts [B].
    """
    return torch.ops.detops.nms_padded(
        boxes, scores, iou_threshold, max_output, score_threshold, labels
    )


@torch.library.register_fake("detops::nms_padded")
def _(boxes: Tensor, scores: Tensor, iou: float, limit: int, *_: object) -> tuple[Tensor, Tensor]:
    indices = boxes.new_empty(boxes.shape[0], limit, dtype=torch.int64)
    return indices, indices.new_empty(boxes.shape[0])


@torch.library.register_fake("detops::nms")
@torch.library.register_fake("detops::batched_nms")
def _(boxes: Tensor, *_: object) -> Tensor:
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)
