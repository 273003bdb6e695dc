"""What stands in for the functions of `detectron2.layers`. Its results are always contiguous."""

from types import ModuleType
from typing import Any

import torch
from torch import Tensor

import detops_torch as ops

from ..._switch.conditions import Condition
from ..._switch.fingerprints import as_tested
from ..._switch.tensors import uses
from ...ops._regions import MAX_SAMPLING_RATIO, size_pair
from ...ops.paste_masks import _paste_aligned_masks
from .._conventions import to_float32
from .._deform_conv import check_offset_groups, nan_as_outside, on_outer_edge
from ._extension import box_iou_rotated, roi_align_rotated_forward


def _as_torchvision(threshold: float, boxes: Tensor) -> float:
    return to_float32(threshold) if boxes.is_cuda else threshold


@uses("nms")
def nms(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return ops.nms(boxes, scores, _as_torchvision(iou_threshold, boxes))


@uses("batched_nms")
def batched_nms(boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float) -> Tensor:
    threshold = _as_torchvision(iou_threshold, boxes)
    return ops.batched_nms(boxes, scores, idxs.to(boxes.device), threshold)


@uses("roi_align")
def roi_align(
    input: Tensor,
    boxes: Any,
    output_size: Any,
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
) -> Any:
    if not input.is_floating_point() or spatial_scale <= 0 or sampling_ratio > MAX_SAMPLING_RATIO:
        return NotImplemented
    pooled = ops.roi_align(input, boxes, output_size, spatial_scale, sampling_ratio, aligned)
    return pooled.contiguous()


@uses("roi_align_rotated")
def roi_align_rotated(
    input: Tensor, rois: Tensor, output_size: Any, spatial_scale: float, sampling_ratio: int
) -> Tensor:
    height, width = size_pair(output_size)
    return roi_align_rotated_forward(input, rois, spatial_scale, height, width, sampling_ratio)


@uses("box_iou_rotated")
def pairwise_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    return box_iou_rotated(boxes1, boxes2)


@uses("deform_conv2d")
def modulated_deform_conv(
    input: Tensor,
    offset: Tensor,
    mask: Tensor | None,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deformable_groups: int = 1,
) -> Tensor:
    check_offset_groups(offset, weight, deformable_groups)
    window = size_pair(stride), size_pair(padding), size_pair(dilation)
    if offset.requires_grad and torch.is_grad_enabled():
        offset = offset.detach().where(on_outer_edge(offset, weight.shape[2:], *window), offset)
    return ops.deform_conv2d(
        input, nan_as_outside(offset), weight, bias, *window, mask
    ).contiguous()


@uses("deform_conv2d")
def deform_conv(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    deformable_groups: int = 1,
    im2col_step: int = 64,
) -> Tensor:
    options = stride, padding, dilation, groups, deformable_groups
    return modulated_deform_conv(input, offset, None, weight, None, *options)


def stock_pasting(home: ModuleType) -> list[Condition]:
    return [
        as_tested(home, "paste_masks_in_image", "86476db2d064bfae"),
        as_tested(home, "_do_paste_mask", "9053f89513bda1dc"),
    ]


@uses("_paste_aligned_masks")
def paste_masks_in_image(
    masks: Tensor, boxes: Any, image_shape: tuple[int, int], threshold: float = 0.5
) -> Any:
    corners = boxes if isinstance(boxes, Tensor) else boxes.tensor
    is_square = masks.dim() == 3 and masks.size(1) == masks.size(2)
    # In half precision, detectron2 rounds the positions of its samples too.
    is_float32 = masks.dtype == corners.dtype == torch.float32
    if not (is_square and is_float32 and len(masks) > 0 and threshold > 0):
        return NotImplemented
    has_area = (corners[:, 2:] != corners[:, :2]).all(1, keepdim=True)
    corners = corners.where(has_area, torch.nan)  # which pastes nothing
    size = [int(side) for side in image_shape]
    return _paste_aligned_masks(masks[:, None], corners, size, threshold, cropped=corners.is_cpu)
