"""The deformable attention of Deformable-DETR, DINO, Mask2Former, MaskDINO and GroundingDINO."""

from types import ModuleType
from typing import Any

from torch import Tensor

from ..._switch.extensions import module_of_kernels
from .._attention import (
    MAX_ATTENTION_LEVELS,
    attend_as_extension,
    gradients_as_extension,
    packed_levels,
)

_OPERATOR = "multi_scale_deformable_attention"


def _levels(shapes: Tensor, starts: Tensor) -> list[Any]:
    if (levels := packed_levels(shapes, starts)) is None:
        raise NotImplementedError(
            f"detops serves up to {MAX_ATTENTION_LEVELS} levels that follow each other in value, "
            f"got level_start_index {starts.tolist()} for spatial_shapes {shapes.tolist()}"
        )
    return levels


def ms_deform_attn_forward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    im2col_step: int,
) -> Tensor:
    return attend_as_extension(value, _levels(shapes, starts), locations, weights)


def ms_deform_attn_backward(
    value: Tensor,
    shapes: Tensor,
    starts: Tensor,
    locations: Tensor,
    weights: Tensor,
    grad: Tensor,
    im2col_step: int,
) -> list[Tensor]:
    return [*gradients_as_extension(grad, value, _levels(shapes, starts), locations, weights)]


def stand_in(host: str, name: str) -> ModuleType:
    return module_of_kernels(host, name, _OPERATOR, ms_deform_attn_forward, ms_deform_attn_backward)
