"""mmcv's RoI pooling. Its wrappers allocate each result, and gradients add up in theirs."""

import torch
from torch import Tensor

from ... import ops
from ...ops._argmax import argmax_backward
from ...ops.roi_pool import _roi_pool_argmax, _roi_pool_continuous
from ._extension import kernel
from ._overlaps import in_degrees, with_offset

_AVERAGE = 1


@kernel("roi_align")
def roi_align_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    mode = "avg" if pool_mode == _AVERAGE else "max"
    options = spatial_scale, aligned_height, aligned_width, sampling_ratio, bool(aligned), mode
    output.copy_(torch.ops.detops.roi_align(input, rois, *options))
    if mode == "max":
        y, x, _ = torch.ops.detops._roi_align_winners(input, rois, *options).chunk(3, 2)
        argmax_y.copy_(y)
        argmax_x.copy_(x)


@kernel("roi_align")
def roi_align_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax_y: Tensor,
    argmax_x: Tensor,
    grad_input: Tensor,
    aligned_height: int,
    aligned_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    pool_mode: int,
    aligned: bool,
) -> None:
    if pool_mode == _AVERAGE:
        options = grad_input.shape, False, spatial_scale, sampling_ratio, bool(aligned), False
        grad_input.add_(torch.ops.detops._roi_align_backward(grad_output, rois, *options))
    else:
        argmax = torch.cat([argmax_y, argmax_x, torch.ones_like(argmax_x)], 2)
        grad_input.add_(argmax_backward(grad_output, argmax, grad_input, rois[:, 0]))


@kernel("_roi_pool_continuous", "_roi_pool_argmax")
def roi_pool_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    argmax: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    rois = torch.cat([rois[:, :1], with_offset(rois[:, 1:], 1)], 1)
    size = [pooled_height, pooled_width]
    output.copy_(_roi_pool_continuous(input, rois, size, spatial_scale))
    places = _roi_pool_argmax(input, rois, size, spatial_scale, "continuous")
    y, x = places.int().chunk(2, 2)
    torch.add(x, y, alpha=input.size(3), out=argmax).clamp_(min=-1)


@kernel("roi_pool")
def roi_pool_backward(
    grad_output: Tensor,
    rois: Tensor,
    argmax: Tensor,
    grad_input: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
) -> None:
    width = max(grad_input.size(3), 1)
    y = argmax.div(width, rounding_mode="floor")
    places = torch.cat([y, argmax.sub(y, alpha=width)], 2)
    grad_input.add_(argmax_backward(grad_output, places, grad_input, rois[:, 0]))


def _on_the_map(rois: Tensor, scale: float, aligned: bool, clockwise: bool) -> Tensor:
    """Rotated boxes for a scale of 1. Without `aligned`, pixel i is centred on i."""
    image, centres, sides, angles = in_degrees(rois, clockwise).split([1, 2, 2, 1], 1)
    centres, sides = centres * scale, sides * scale
    if not aligned:
        centres, sides = centres + 0.5, sides.clamp(min=1)
    return torch.cat([image, centres, sides, angles], 1)


@kernel("roi_align_rotated")
def roi_align_rotated_forward(
    input: Tensor,
    rois: Tensor,
    output: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> None:
    if len(rois) > 0:
        boxes = _on_the_map(rois, spatial_scale, aligned, clockwise)
        size = pooled_height, pooled_width
        output.copy_(ops.roi_align_rotated(input, boxes, size, 1.0, sampling_ratio))


@kernel("roi_align_rotated")
def roi_align_rotated_backward(
    grad_output: Tensor,
    rois: Tensor,
    grad_input: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    aligned: bool,
    clockwise: bool,
) -> None:
    if len(rois) > 0:
        boxes = _on_the_map(rois, spatial_scale, aligned, clockwise)
        options = grad_input.shape, False, 1.0, sampling_ratio
        grad_input.add_(torch.ops.detops._roi_align_rotated_backward(grad_output, boxes, *options))
