"""The slow Python of `mmcv.ops`, around its kernels or in their place."""

import importlib
import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from ... import ops
from ..._switch.conditions import functions, imported
from ..._switch.install import declare
from ..._switch.rule import replaces
from ...ops._fake import acc_dtype
from .._attention import adapt as adapt_attention
from .._conventions import suppress_rotated, to_float32
from ._extension import EXTENSION
from ._overlaps import from_above, in_degrees, rectangles, with_offset
from ._suppression import SOFT_METHODS, Selection, soften
from ._traces import Traceable

_nms, _attention, _polygons = (
    importlib.import_module(f"mmcv.ops.{name}")
    for name in ("nms", "multi_scale_deform_attn", "diff_iou_rotated")
)
_GEOMETRY = functions(
    _polygons,
    *("box2corners", "oriented_box_intersection_2d", "box_intersection", "box_in_box"),
    *("box1_in_box2", "build_vertices", "sort_indices", "calculate_area"),
)


adapt_attention(_attention)


@replaces(_polygons, "box_overlap", _GEOMETRY)
def diff_iou_rotated_2d(box1: Tensor, box2: Tensor) -> Tensor:
    return ops.box_overlap(rectangles(box1), rectangles(box2), paired=True, fmt="cxcywhr")


@replaces(_polygons, "box_overlap", _GEOMETRY)
def diff_iou_rotated_3d(box3d1: Tensor, box3d2: Tensor) -> Tensor:
    """Rows are (x, y, z, width, length, height, angle about z)."""
    first, second = (boxes.to(acc_dtype(box3d1, box3d2)) for boxes in (box3d1, box3d2))
    plans = [from_above(boxes) for boxes in (first, second)]
    areas = [plan[..., 2] * plan[..., 3] for plan in plans]
    heights = first[..., 5], second[..., 5]
    shared_area = ops.box_overlap(plans[0], plans[1], "iof", True, "cxcywhr") * areas[0]
    # Measured from the first centre, so that a box shares all of its height with itself.
    rise = second[..., 2] - first[..., 2]
    top = torch.minimum(heights[0] / 2, rise + heights[1] / 2)
    bottom = torch.maximum(-heights[0] / 2, rise - heights[1] / 2)
    shared = shared_area * (top - bottom).relu()
    return shared / (areas[0] * heights[0] + areas[1] * heights[1] - shared)


# What batched_nms can run within each class. Their options are those of mmcv's functions.


def _hard(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    iou_threshold: float,
    offset: int = 0,
    score_threshold: float = 0,
    max_num: int = -1,
) -> Selection | None:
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
) -> Selection | None:
    if boxes.size(1) != 4 or offset not in (0, 1) or method not in SOFT_METHODS:
        return None
    if (scores < min_score).any():  # which of those stay depends on how mmcv splits its calls
        return None
    options = iou_threshold, sigma, min_score, method
    return soften(with_offset(boxes, offset), scores, idxs, *options)


def _rotated(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, clockwise: bool = True
) -> Selection | None:
    if boxes.size(1) != 5:
        return None
    kept = suppress_rotated(in_degrees(boxes, clockwise), scores, iou_threshold, idxs)
    return kept, scores[kept]


_KINDS: dict[str, Callable[..., Selection | None]] = {
    "nms": _hard,
    "soft_nms": _soft,
    "nms_rotated": _rotated,
}
_OPTIONS = {kind: {*[*inspect.signature(kind).parameters][3:]} for kind in _KINDS.values()}


def _kind_of(named: object) -> Callable[..., Selection | None] | None:
    """A config names a function of mmcv's, or holds it."""
    return next((kind for key, kind in _KINDS.items() if named in (key, vars(_nms)[key])), None)


@replaces(
    _nms,
    *("batched_nms", "soft_nms", "nms_rotated"),
    functions(_nms, "nms", "NMSop.forward", "soft_nms", "SoftNMSop.forward", "nms_rotated"),
    imported(_nms, "ext_module", EXTENSION.module),
    EXTENSION.kernels_are_ours("nms", "softnms", "nms_rotated"),
)
def batched_nms(
    boxes: Tensor,
    scores: Tensor,
    idxs: Tensor,
    nms_cfg: dict[str, Any] | None,
    class_agnostic: bool,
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


# Beside a compiled mmcv, a trace stays what it would have been. The wrappers of its convolutions
# turn sizes into ints, which a trace would then keep.
if not EXTENSION.is_compiled:
    declare(Traceable(_nms, "NMSop", alias=""))
    declare(
        Traceable(importlib.import_module("mmcv.ops.roi_align"), "RoIAlignFunction", "roi_align")
    )
