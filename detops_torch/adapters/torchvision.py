"""The functions of torchvision that no kernel override reaches. Its steps are in `models`."""

import functools
from typing import Any

import torch
from torch import Tensor
from torchvision.ops import boxes as box_ops

from .. import ops
from .._switch.rule import Function, replaces
from ..models import _stock
from ..models._stock import functions, ops_module
from ..models.pooler import pooled_as_stock
from ..ops._regions import MAX_SAMPLING_RATIO, is_channels_last, pair
from ..ops._transforms import is_transformed
from ._conventions import to_float32


def _are_wide(*tensors: Any) -> bool:
    """Whether all are float32 or all float64, on one device and outside autocast.

    Our results then have the same dtype as stock's.
    """
    first = tensors[0]
    is_wide = isinstance(first, Tensor) and first.dtype in (torch.float32, torch.float64)
    if not is_wide or first.is_meta or torch.is_autocast_enabled(first.device.type):
        return False
    kind = first.dtype, first.device
    return all(
        isinstance(other, Tensor) and (other.dtype, other.device) == kind for other in tensors
    )


def _learns(*tensors: Tensor) -> bool:
    return torch.is_grad_enabled() and any(tensor.requires_grad for tensor in tensors)


# For fewer boxes, `batched_nms` moves the groups apart and calls the kernel once, which is ours.
@replaces(box_ops, "batched_nms", functions(box_ops, "nms"))
def _batched_nms_vanilla(boxes: Tensor, scores: Tensor, idxs: Tensor, threshold: float) -> Any:
    fits = boxes.shape == (*scores.shape, 4) and idxs.shape == scores.shape == boxes.shape[:1]
    if not (fits and _are_wide(boxes, scores) and threshold >= 0) or idxs.is_floating_point():
        return NotImplemented
    threshold = to_float32(threshold) if boxes.is_cuda else threshold
    kept = ops.batched_nms(boxes, scores, idxs.to(boxes.device), threshold).sort()[0]
    return kept[scores[kept].sort(descending=True)[1]]  # ties fall as in their unstable sort


@replaces(box_ops, "box_iou", _stock.IOU_INTERNALS)
def box_iou(boxes1: Tensor, boxes2: Tensor, fmt: str) -> Any:
    """For boxes that only touch, torchvision's gradient depends on the version of torch."""
    if fmt != "xyxy" or not _are_wide(boxes1, boxes2) or _learns(boxes1, boxes2):
        return NotImplemented
    fits = (
        boxes1.shape[1:] == boxes2.shape[1:] == (4,) and boxes1.stride(1) == boxes2.stride(1) == 1
    )
    return ops.box_iou(boxes1, boxes2) if fits else NotImplemented


@replaces(box_ops, "masks_to_boxes")
def masks_to_boxes(masks: Tensor) -> Any:
    fits = masks.dim() == 3 and masks.numel() > 0 and not masks.is_complex()
    return ops.masks_to_boxes(masks.detach()) if fits else NotImplemented


@replaces(ops_module("focal_loss"), "sigmoid_focal_loss", *_stock.FOCAL_INTERNALS)
def sigmoid_focal_loss(inputs: Tensor, targets: Tensor, *options: Any) -> Any:
    alpha, gamma, reduction = options
    if not _are_wide(inputs, targets) or isinstance(alpha, Tensor) or isinstance(gamma, Tensor):
        return NotImplemented
    # Stock keeps the strides of its arguments, and with a gamma under 1 its gradient can be NaN.
    fits = inputs.shape == targets.shape and inputs.is_contiguous() and targets.is_contiguous()
    is_valid = (0 <= alpha <= 1 or alpha == -1) and reduction in ("none", "mean", "sum")
    if not (fits and is_valid and 1 <= gamma < torch.inf and inputs.numel() > 0):
        return NotImplemented
    return ops.sigmoid_focal_loss(inputs, targets, alpha, gamma, reduction)


def _pools(name: str) -> Any:
    """A decorator that replaces torchvision's pooling function of this name, on the CPU.

    torchvision's operators also return indices, so we replace the function and not its kernel. On a
    GPU, torchvision's kernels are faster.
    """
    home = ops_module(name)

    def ours(pool: Any, maps: Tensor, boxes: Any, size: Any, scale: float, *ratio: int) -> Any:
        listed = boxes if isinstance(boxes, list | tuple) else [boxes]
        if not (_are_wide(maps, *listed) and maps.is_cpu) or any(
            map(is_transformed, [maps, *listed])
        ):
            return NotImplemented
        if maps.dim() != 4 or min(maps.numel(), scale, *pair(size)) <= 0:
            return NotImplemented
        home.check_roi_boxes_shape(boxes)
        rois = boxes if isinstance(boxes, Tensor) else home.convert_boxes_to_roi_format(boxes)
        maps = maps.contiguous() if _learns(maps) else maps  # for the strides of its gradient
        if (pooled := pool(maps, rois, pair(size), scale, *ratio)) is None:
            return NotImplemented
        is_planar = not is_channels_last(maps)
        return pooled if is_planar else pooled.clone(memory_format=torch.contiguous_format)

    return lambda pool: Function(home, name, functools.partial(ours, pool), name)


_pools("roi_pool")(pooled_as_stock)


@_pools("ps_roi_pool")
def _ps_roi_pool(maps: Tensor, *arguments: Any) -> Tensor | None:
    """Declines to train, as stock's gradient differs from the true one at the map's far edges."""
    return None if _learns(maps) else ops.ps_roi_pool(maps, *arguments)


@_pools("ps_roi_align")
def _ps_roi_align(maps: Tensor, rois: Tensor, size: Any, scale: float, ratio: int) -> Tensor | None:
    """Declines where stock gives NaN: a box without samples, or an infinite pixel of weight 0."""
    has_samples = ratio > 0 or bool((rois[:, 3:] > rois[:, 1:3]).all())
    fits = has_samples and ratio <= MAX_SAMPLING_RATIO
    pooled = ops.ps_roi_align(maps, rois, size, scale, ratio) if fits else None
    return pooled if pooled is not None and pooled.sum().isfinite() else None
