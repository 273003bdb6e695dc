"""Deformable RoI pooling (Dai et al., 2017): RoIAlign in which each bin is moved by an offset.

With offsets it runs as attention, since that has a gradient for its positions. Each bin is a
query, and its samples are that query's points.
"""

from typing import Any

import torch
from torch import Tensor

from ... import ops
from ...ops._fake import acc_dtype
from ...ops._transforms import vjp
from ._extension import composed

_MAX_SAMPLES = 1 << 16  # of one bin
_OPERATORS = "roi_align", "multi_scale_deformable_attention"


def _pool_image(maps: Tensor, boxes: Tensor, offset: Tensor, ratio: int, gamma: float) -> Tensor:
    """[boxes, bins, channels]. `boxes` are on the map, and pairs below are (x, y)."""
    bins, sides = (boxes.new_tensor(tensor.shape[:-3:-1]) for tensor in (offset, maps))
    start, size = boxes[:, :2], boxes[:, 2:] - boxes[:, :2]
    grid = torch.full_like(size, ratio) if ratio > 0 else (size / bins).ceil().clamp(min=0)
    counts = grid.prod(1, keepdim=True)
    if not (most := counts.max().item()) <= _MAX_SAMPLES or not boxes.isfinite().all():
        raise RuntimeError(
            f"detops: deform_roi_pool expected finite boxes with at most {_MAX_SAMPLES} samples "
            f"in a bin, got {most}"
        )

    # Every bin gets as many points as the largest, and the spare ones lie outside the map.
    point = torch.arange(max(most, 1)).to(boxes)
    grid = grid.clamp(min=1)
    in_bin = (torch.stack([point % grid[:, :1], point // grid[:, :1]], 2) + 0.5) / grid[:, None]
    corners = torch.cartesian_prod(*map(torch.arange, offset.shape[2:])).flip(1).to(boxes)
    moved = corners / bins + gamma * offset.flatten(2).mT
    places = (start[:, None] + size[:, None] * moved)[:, :, None] + (
        in_bin * (size / bins)[:, None]
    )[:, None]
    # As in RoIAlign, a sample within a pixel of the map takes the value of its edge.
    counted = (point < counts)[:, None, :, None] & (places >= -1) & (places <= sides)
    locations = ((places.clamp(sides * 0, sides - 1) + 0.5) / sides).where(counted, -torch.inf)
    weights = (1 / counts.clamp(min=1))[:, None].expand(locations.shape[:3])
    pooled = ops.multi_scale_deformable_attention(
        maps.flatten(1).T[None, :, None],
        [(maps.size(1), maps.size(2))],
        locations.flatten(0, 1)[None, :, None, None],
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
    images = rois[:, 0].long()
    if offset.shape != (len(rois), 2, *size) or ((images < 0) | (images >= len(input))).any():
        raise RuntimeError(
            f"detops: deform_roi_pool expected batch indices below {len(input)}, and offset of "
            f"shape {[len(rois), 2, *size]}; got offset of shape {[*offset.shape]}"
        )
    boxes = rois[:, 1:].to(acc_dtype(input, rois)) * spatial_scale - 0.5
    pooled = input.new_empty(len(rois), pooled_height * pooled_width, input.size(1))
    for image, maps in enumerate(input.unbind()):
        if len(own := (images == image).nonzero()[:, 0]):
            pooled[own] = _pool_image(maps, boxes[own], offset[own], sampling_ratio, gamma)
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
