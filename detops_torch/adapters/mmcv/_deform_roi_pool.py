"""Deformable RoI pooling (Dai et al., 2017): RoIAlign in which each bin is moved by an offset.

With offsets it runs as attention, since that has a gradient for its positions. Each bin is a
query, and its samples are that query's points.
"""

from typing import Any

import torch
from torch import Tensor

from ... import ops
from ...ops._fake import Checks, acc_dtype
from ...ops._transforms import vjp
from .._attention import past_centre
from ._extension import composed

_MAX_SAMPLES = 1 << 16  # of one bin
_OPERATORS = "roi_align", "multi_scale_deformable_attention"


def _pool_boxes(pixels: Tensor, boxes: Tensor, grid: Tensor, shifts: Tensor) -> Tensor:
    """[boxes, bins, channels], from one image's [H, W, C]. Pairs are (x, y).

    `boxes` are on the map, `grid` counts the samples of their bins, and `shifts` are
    [boxes, 2, rows, columns], as shares of a box.
    """
    bins, sides = boxes.new_tensor(shifts.shape[:1:-1]), boxes.new_tensor(pixels.shape[1::-1])
    start, size, counts = boxes[:, :2], boxes[:, 2:] - boxes[:, :2], grid.prod(1, keepdim=True)

    # Every bin gets as many points as the largest, and the spare ones lie outside the map.
    point, grid = torch.arange(max(counts.max().item(), 1)).to(boxes), grid.clamp(min=1)
    in_bin = (torch.stack([point % grid[:, :1], point // grid[:, :1]], 2) + 0.5) / grid[:, None]
    corners = torch.cartesian_prod(*map(torch.arange, shifts.shape[2:])).flip(1).to(boxes)
    step = (size / bins)[:, None]
    origins = start[:, None] + corners * step + size[:, None] * shifts.flatten(2).mT
    places = origins[:, :, None] + (in_bin * step)[:, None]

    # As in RoIAlign, a sample within a pixel of the map takes the value of its edge.
    counted = (point < counts)[:, None, :, None] & (places >= -1) & (places <= sides)
    is_inner = (places >= 0) & (places < sides - 1)
    places = places.where(is_inner, places.detach().clamp(sides * 0, sides - 1))
    locations = (places + 0.5) / sides + past_centre(places) * (is_inner & (places % 1 == 0))
    weights = (1 / counts.clamp(min=1))[:, None].expand(locations.shape[:3])
    pooled = ops.multi_scale_deformable_attention(
        pixels.flatten(0, 1)[None, :, None],
        [(pixels.size(0), pixels.size(1))],
        locations.where(counted, -torch.inf).flatten(0, 1)[None, :, None, None],
        weights.flatten(0, 1)[None, :, None, None],
    )
    return pooled[0].unflatten(0, (len(boxes), -1))


def _pool(
    input: Tensor,
    offset: Tensor,
    rois: Tensor,
    pooled_height: int,
    pooled_width: int,
    spatial_scale: float,
    sampling_ratio: int,
    gamma: float,
) -> Tensor:
    size = [pooled_height, pooled_width]
    if offset.numel() == 0:
        return ops.roi_align(input, rois, size, spatial_scale, sampling_ratio, aligned=True)
    check, images = Checks("deform_roi_pool"), rois[:, 0]
    check.shape("offset", offset, len(rois), 2, *size)
    wrong = images[(images < -1) | (images >= len(input)) | (images % 1 != 0)].tolist()
    check.expect(
        not wrong, lambda: f"whole batch indices below {len(input)}, or -1, got {wrong[0]}"
    )
    boxes = rois[:, 1:].to(acc_dtype(input, rois)) * spatial_scale - 0.5
    bins = (boxes[:, 2:] - boxes[:, :2]) / boxes.new_tensor(size[::-1])
    grid = torch.full_like(bins, sampling_ratio) if sampling_ratio > 0 else bins.ceil().clamp(min=0)
    fits = bool(boxes.isfinite().all() and grid.prod(1).max() <= _MAX_SAMPLES)
    check.expect(fits, lambda: f"finite boxes with at most {_MAX_SAMPLES} samples in a bin")

    # Boxes with about as many samples go together, so that a large one does not pad the others.
    kinds = torch.stack([images.long(), grid.prod(1).clamp(min=1).log2().long() // 2], 1)
    by_image = input.contiguous(memory_format=torch.channels_last).permute(0, 2, 3, 1).unbind()
    pooled = input.new_zeros(len(rois), pooled_height * pooled_width, input.size(1))
    for kind in kinds[images >= 0].unique(dim=0):
        own = (kinds == kind).all(1).nonzero()[:, 0]
        pooled[own] = _pool_boxes(by_image[kind[0]], boxes[own], grid[own], gamma * offset[own])
    return pooled.mT.unflatten(2, size)


@composed(*_OPERATORS)
def deform_roi_pool_forward(
    input: Tensor, rois: Tensor, offset: Tensor, output: Tensor, *options: Any, **named: Any
) -> None:
    output.copy_(_pool(input, offset, rois.detach(), *options, **named))


@composed(*_OPERATORS)
def deform_roi_pool_backward(
    grad_output: Tensor,
    input: Tensor,
    rois: Tensor,
    offset: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    *options: Any,
    **named: Any,
) -> None:
    pull_back = vjp(
        lambda x, shift: _pool(x, shift, rois.detach(), *options, **named),
        input.detach(),
        offset.detach(),
    )
    for total, gradient in zip((grad_input, grad_offset), pull_back(grad_output)):
        total.add_(gradient)
