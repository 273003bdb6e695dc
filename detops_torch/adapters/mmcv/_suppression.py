"""mmcv's kinds of NMS."""

import inspect
import sys
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

import detops_torch as ops

from ..._switch.tensors import uses
from .._conventions import at_least, next_float32, suppress_rotated, to_float32
from ._overlaps import in_degrees, with_offset

_SOFT_METHODS = "naive", "linear", "gaussian"
_Selection = tuple[Tensor, Tensor]  # indices, and their scores


@uses("nms")
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float, offset: int) -> Tensor:
    return ops.nms(with_offset(boxes, offset), scores.flatten(), to_float32(iou_threshold))


def _soften(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor | None,
    threshold: float,
    sigma: float,
    min_score: float,
    method: str,
) -> _Selection:
    """An IoU on the threshold lowers a score, and a score on `min_score` stays."""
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


@uses("soft_nms", "batched_nms")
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
    options = iou_threshold, sigma, min_score, _SOFT_METHODS[method]
    kept, lowered = _soften(with_offset(boxes, offset), scores, None, *options)
    if boxes.size(0) > 0:
        # mmcv takes the best box before it tests any score. An export cannot branch on that.
        best = scores.argmax(0, keepdim=True)[kept.new_full([1], kept.size(0)) == 0]
        kept, lowered = torch.cat([kept, best]), torch.cat([lowered, scores[best]])
    rows = torch.arange(kept.size(0), device=kept.device)
    dets[rows] = torch.cat([boxes[kept], lowered[:, None]], 1).to(dets.dtype)
    return kept


@uses("group_boxes")
def nms_match(dets: Tensor, iou_threshold: float) -> list[list[int]]:
    order = dets[:, 4].argsort(descending=True, stable=True)
    kept, owners = ops.group_boxes(dets[:, :4], dets[:, 4], at_least(iou_threshold))
    groups: dict[int, list[int]] = {owner: [] for owner in kept.tolist()}
    for member, owner in zip(order.tolist(), owners[order].tolist()):
        groups[owner].append(member)
    return [*groups.values()]


@uses("nms_rotated")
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


KERNELS = nms, softnms, nms_match, nms_rotated


# What batched_nms can run within each class. Their options are those of mmcv's functions.


def _hard(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
) -> _Selection | None:
    if boxes.size(1) != 4 or offset not in (0, 1):
        return None
    rows = with_offset(boxes, offset), scores, idxs
    options = to_float32(iou_threshold), max_num if max_num > 0 else None
    if score_threshold > 0:
        passing = (scores > score_threshold).nonzero()[:, 0]
        some_boxes, some_scores, some_idxs = (tensor[passing] for tensor in rows)
        kept = passing[ops.batched_nms(some_boxes, some_scores, some_idxs, *options)]
    else:
        kept = ops.batched_nms(*rows, *options)
    return kept, scores[kept]


def _soft(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    min_score: float = 1e-3,
    method: str = "linear",
    offset: int = 0,
) -> _Selection | None:
    if boxes.size(1) != 4 or offset not in (0, 1) or method not in _SOFT_METHODS:
        return None
    if (scores < min_score).any():  # which of those stay depends on how mmcv splits its calls
        return None
    options = iou_threshold, sigma, min_score, method
    return _soften(with_offset(boxes, offset), scores, idxs, *options)


def _rotated(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, clockwise: bool = True
) -> _Selection | None:
    if boxes.size(1) != 5:
        return None
    kept = suppress_rotated(in_degrees(boxes, clockwise), scores, iou_threshold, idxs)
    return kept, scores[kept]


_KINDS: dict[str, Callable[..., _Selection | None]] = {
    "nms": _hard,
    "soft_nms": _soft,
    "nms_rotated": _rotated,
}
_OPTIONS = {kind: {*[*inspect.signature(kind).parameters][3:]} for kind in _KINDS.values()}


def _kind_of(named: object) -> Callable[..., _Selection | None] | None:
    """A config names a function of mmcv's, or holds it."""
    home = sys.modules["mmcv.ops.nms"]
    return next((kind for key, kind in _KINDS.items() if named in (key, vars(home)[key])), None)


@uses("batched_nms", "soft_nms", "nms_rotated")
def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    nms_cfg: dict[str, Any] | None,
    class_agnostic: bool = False,
) -> Any:
    """One call for all classes, where mmcv moves them apart and then loops over them."""
    if nms_cfg is None or not isinstance(boxes, Tensor) or (boxes.dim(), scores.dim()) != (2, 1):
        return NotImplemented
    options = dict(nms_cfg)
    kind = _kind_of(options.pop("type", "nms"))
    class_agnostic = options.pop("class_agnostic", class_agnostic)
    # From this size on mmcv goes class by class, even if told to be agnostic, and cuts the result.
    is_split = len(boxes) >= options.pop("split_thr", 10000)
    limit = options.pop("max_num", -1) if is_split and kind is not _hard else -1
    if kind is None or not options.keys() <= _OPTIONS[kind]:
        return NotImplemented
    if class_agnostic and not is_split:
        idxs = torch.zeros_like(scores, dtype=torch.long)
    elif idxs.shape != scores.shape:
        return NotImplemented
    selection = kind(boxes, scores, idxs.to(boxes.device), **options)
    if selection is None:
        return NotImplemented
    kept, kept_scores = (tensor[:limit] if limit > 0 else tensor for tensor in selection)
    return torch.cat([boxes[kept], kept_scores[:, None]], 1), kept
