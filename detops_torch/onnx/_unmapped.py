"""Operators that standard ONNX cannot express faithfully."""

from collections.abc import Callable
from typing import Any, NoReturn

from ._graph import NO_ROTATION, refuse

__all__ = [
    "box_iou_rotated",
    "group_boxes",
    "mask_nms",
    "merge_boxes",
    "nms_3d",
    "nms_rotated",
    "ps_roi_align",
    "ps_roi_pool",
    "roi_align_rotated",
    "soft_nms",
]


def _refusal(name: str, why: str) -> Callable[..., NoReturn]:
    def translation(*arguments: Any) -> NoReturn:
        raise refuse(name, why)

    return translation


_NO_POSITIONS = "no standard operator gives each bin channels of its own"
_NO_OWNERS = "NonMaxSuppression does not say which box suppressed another"

box_iou_rotated = _refusal("box_iou_rotated", NO_ROTATION)
nms_rotated = _refusal("nms_rotated", NO_ROTATION)
roi_align_rotated = _refusal("roi_align_rotated", NO_ROTATION)
ps_roi_align = _refusal("ps_roi_align", _NO_POSITIONS)
ps_roi_pool = _refusal("ps_roi_pool", _NO_POSITIONS)
soft_nms = _refusal("soft_nms", "NonMaxSuppression cannot lower scores")
nms_3d = _refusal("nms_3d", "NonMaxSuppression takes only boxes of two dimensions")
mask_nms = _refusal("mask_nms", "NonMaxSuppression takes only boxes")
group_boxes = _refusal("group_boxes", _NO_OWNERS)
merge_boxes = _refusal("merge_boxes", _NO_OWNERS)
