"""mmcv's kinds of NMS."""

from typing import Any

import torch
from torch import Tensor

from ... import ops
from .._conventions import above, at_least, next_float32, suppress_rotated, to_float32
from ._extension import corrected, kernel
from ._overlaps import from_above, in_degrees, with_offset

SOFT_METHODS = "naive", "linear", "gaussian"
Selection = tuple[Tensor, Tensor]  # indices, and their scores


@kernel("nms")
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return ops.nms(with_offset(boxes, offset), scores.flatten(), to_float32(iou_threshold))


def soften(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    threshold: float,
    sigma: float,
    min_score: float,
    method: str,
) -> Selection:
    """mmcv's soft NMS, which includes both limits.

    An IoU equal to `threshold` lowers a score, and a score equal to `min_score` stays.
    """
    threshold, floor = at_least(threshold), next_float32(min_score, -1)
    if method != "naive":
        sigma = sigma if method == "gaussian" else 1
        return ops.soft_nms(boxes, scores, threshold, sigma, floor, method, idxs)
    idxs = torch.zeros_like(scores, dtype=torch.long) if idxs is None else idxs
    kept = ops.batched_nms(boxes, scores, idxs, threshold)
    kept = kept[scores[kept] >= min_score]
    if min_score > 0:
        return kept, scores[kept]
    # A suppressed box scores 0, which is then enough to stay.
    rest = (scores >= min_score).index_fill_(0, kept, False).nonzero()[:, 0]
    return torch.cat([kept, rest]), torch.cat([scores[kept], torch.zeros_like(scores[rest])])


@kernel("soft_nms", "batched_nms")
def softnms(
    boxes: Tensor,
    scores: Tensor,
    dets: Tensor,
    iou_threshold: float,
    sigma: float,
    min_score: float,
    method: int,
    offset: int,
) -> Tensor:
    options = iou_threshold, sigma, min_score, SOFT_METHODS[method]
    kept, lowered = soften(with_offset(boxes, offset), scores, None, *options)
    if boxes.size(0) > 0:
        # mmcv takes the best box before it tests any score. An export cannot branch on that.
        best = scores.argmax(0, keepdim=True)[kept.new_full([1], kept.size(0)) == 0]
        kept, lowered = torch.cat([kept, best]), torch.cat([lowered, scores[best]])
    rows = torch.arange(kept.size(0), device=kept.device)
    dets[rows] = torch.cat([boxes[kept], lowered[:, None]], 1).to(dets.dtype)
    return kept


@kernel("group_boxes")
def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    order = dets[:, 4].argsort(descending=True, stable=True)
    kept, owners = ops.group_boxes(dets[:, :4], dets[:, 4], at_least(iou_threshold))
    groups: dict[int, list[int]] = {owner: [] for owner in kept.tolist()}
    for member, owner in zip(order.tolist(), owners[order].tolist()):
        groups[owner].append(member)
    return [*groups.values()]


@kernel("nms_rotated")
def nms_rotated(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    labels: Tensor,
    iou_threshold: float,
    multi_label: int,
) -> Tensor:
    """Like mmcv's kernels for the CPU and CUDA, it ignores the labels."""
    return suppress_rotated(in_degrees(dets[:, :5], clockwise=True), scores, iou_threshold)


@corrected("group_boxes")
def nms_quadri(
    dets: Tensor,
    scores: Tensor,
    order: Tensor,
    dets_sorted: Tensor,
    iou_threshold: float,
    multi_label: int,
) -> Tensor:
    """It treats the labels and the threshold as `nms_rotated` does."""
    rule = above if dets.is_cuda else at_least
    return ops.group_boxes(dets[:, :8], scores, rule(iou_threshold), fmt="xyxyxyxy")[0]


def _keep_sorted(
    suppress: Any, boxes: Tensor, keep: Tensor, count: Tensor, threshold: float
) -> None:
    """The boxes come best first. These kernels exist only for CUDA, so they have its threshold."""
    places = torch.arange(len(boxes), dtype=torch.float64, device=boxes.device)
    kept = suppress(boxes.detach(), -places, above(threshold))
    keep[: len(kept)] = kept
    count.fill_(len(kept))


@kernel("nms_rotated")
def iou3d_nms3d_forward(
    boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float
) -> None:
    _keep_sorted(ops.nms_rotated, from_above(boxes), keep, num_out, nms_overlap_thresh)


@kernel("nms")
def iou3d_nms3d_normal_forward(
    boxes: Tensor, keep: Tensor, num_out: Tensor, nms_overlap_thresh: float
) -> None:
    """It ignores the angles."""
    centres, halves = boxes[:, :2], boxes[:, 3:5] / 2
    upright = torch.cat([centres - halves, centres + halves], 1)
    _keep_sorted(ops.nms, upright, keep, num_out, nms_overlap_thresh)
