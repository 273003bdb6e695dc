"""Deformable attention in the place of other libraries' `grid_sample` forms and CUDA kernels."""

import functools
import itertools
from types import ModuleType
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .._switch.conditions import functions, imported
from .._switch.rule import Function
from ..ops.deformable_attention import multi_scale_deformable_attention
from ._deform_conv import nan_as_outside

MAX_ATTENTION_LEVELS = 32


def _rounded_to_pixels(locations: Tensor, shapes: Any, points: list[int]) -> Tensor:
    """Picks pixels in half precision as the stock code does. In float32 we would pick others."""
    sides = [
        [width, height] for (height, width), count in zip(shapes, points) for _ in range(count)
    ]
    scale = torch.tensor(sides, device=locations.device)
    return (locations * scale + 0.5).trunc().float() / scale


def attend_as_grid_sample(
    value: Tensor,
    shapes: Any,
    locations: Tensor,
    weights: Tensor,
    points: list[int] | None = None,
    method: str = "bilinear",
) -> Tensor:
    # Under autocast, the stock code samples and sums in the widest of its dtypes.
    dtype = torch.promote_types(value.dtype, torch.promote_types(locations.dtype, weights.dtype))
    if value.is_cpu and torch.is_autocast_enabled("cpu"):
        dtype = torch.promote_types(dtype, torch.float32)
    if method == "discrete" and locations.element_size() == 2 and points is not None:
        locations = _rounded_to_pixels(locations, shapes, points)
    return multi_scale_deformable_attention(
        value.to(dtype), shapes, locations, weights, points, method
    )


def _attend_if_shallow(value: Tensor, shapes: Any, locations: Tensor, weights: Tensor) -> Any:
    """Stands in for the plain-torch attention of mmcv, GroundingDINO and Ultralytics.

    Ultralytics has levels and points in one axis.
    """
    if not 0 < len(shapes) <= MAX_ATTENTION_LEVELS:
        return NotImplemented
    points = [weights.size(3) // len(shapes)] * len(shapes) if weights.dim() == 4 else None
    return attend_as_grid_sample(value, shapes, locations, weights, points)


@functools.cache
def adapt(home: ModuleType) -> None:
    """Replaces the plain-torch attention in `home`. All three hosts give it the same name."""
    sampler = imported(home, "F", functional), functions(functional, "grid_sample")
    ours = _attend_if_shallow, "multi_scale_deformable_attention"
    Function(home, "multi_scale_deformable_attn_pytorch", *ours, *sampler)


def past_centre(locations: Tensor) -> float:
    """What to add to a location on a pixel's centre, so that rounding cannot leave it just before.

    Training starts from zero offsets, which put samples there, and the libraries' kernels take the
    slope towards the next pixel.
    """
    return 2 * torch.finfo(locations.dtype).eps


def packed_levels(shapes: Tensor, starts: Tensor) -> list[Any] | None:
    """The shapes as a list. None if the levels are too many, or do not follow each other."""
    rows = torch.cat([shapes, starts[:, None]], 1).tolist()
    ends = itertools.accumulate(height * width for height, width, _ in rows)
    is_packed = [start for *_, start in rows] == [0, *ends][:-1]
    return [row[:2] for row in rows] if is_packed and len(rows) <= MAX_ATTENTION_LEVELS else None


def attend_as_extension(
    value: Tensor, shapes: list[Any], locations: Tensor, weights: Tensor
) -> Tensor:
    return multi_scale_deformable_attention(value, shapes, nan_as_outside(locations), weights)


def attention_gradients(
    grad: Tensor,
    value: Tensor,
    shapes: list[Any],
    locations: Tensor,
    weights: Tensor,
    method: str = "bilinear",
) -> tuple[Tensor, Tensor, Tensor]:
    """The gradients of value, locations and weights."""
    sides = [side for shape in shapes for side in shape]
    return torch.ops.detops._multi_scale_deformable_attention_backward(
        grad, value, None, sides, locations, weights, None, method
    )


def gradients_as_extension(
    grad: Tensor, value: Tensor, shapes: list[Any], locations: Tensor, weights: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    locations = nan_as_outside(locations)
    gradients = attention_gradients(grad, value, shapes, locations, weights)
    # As in the convolutions, a sample on row or column -1 has no slope. Along the other axis it has
    # none anyway.
    sides = torch.tensor([[[width, height]] for height, width in shapes], device=locations.device)
    gradients[1].masked_fill_(locations * sides.expand(locations.shape[3:]).contiguous() <= -0.5, 0)
    return gradients
