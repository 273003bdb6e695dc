"""Deformable attention in the place of the `grid_sample` form that several libraries have."""

from typing import Any

import torch
from torch import Tensor

from ..ops.deformable_attention import multi_scale_deformable_attention

MAX_ATTENTION_LEVELS = 32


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
    return multi_scale_deformable_attention(
        value.to(dtype), shapes, locations, weights, points, method
    )
