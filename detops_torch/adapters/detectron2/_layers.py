"""What stands in for the functions of `detectron2.layers`. Its results are always contiguous."""

import importlib
from typing import Any

import torch
from torch import Tensor

from ... import ops
from ..._switch.conditions import applied, functions
from ..._switch.extensions import Attribute
from ..._switch.rule import Function, replaces
from ...ops._regions import size_pair
from ...ops.paste_masks import _paste_aligned_masks
from .._deform_conv import check_offset_groups, nan_as_outside, on_outer_edge
from ._extension import EXTENSION, nms_rotated

_nms, _deformable, _masks = (
    importlib.import_module(f"detectron2.layers.{name}")
    for name in ("nms", "deform_conv", "mask_ops")
)

# detectron2's `nms_rotated` calls `torch.ops` and not `_C`, so we replace the function itself.
Function(_nms, "nms_rotated", nms_rotated, "nms_rotated")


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


def deform_conv(input: Tensor, offset: Tensor, weight: Tensor, *options: Any) -> Tensor:
    """A sixth option, `im2col_step`, only limits their scratch memory."""
    return modulated_deform_conv(input, offset, None, weight, None, *options[:5])


# These two refuse the CPU before they reach the extension.
for _ours, _class in (deform_conv, "_DeformConv"), (modulated_deform_conv, "_ModulatedDeformConv"):
    _is_stock = applied(_deformable, _ours.__name__, _class)
    Attribute(_deformable, _ours, "deform_conv2d", _is_stock, is_only=not EXTENSION.is_compiled)

STOCK_PASTING = functions(_masks, "_do_paste_mask")


@replaces(_masks, "_paste_aligned_masks", STOCK_PASTING)
def paste_masks_in_image(
    masks: Tensor, boxes: Any, image_shape: tuple[int, int], threshold: float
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
