"""What the deformable convolutions of mmcv and detectron2 share."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor

from ..ops._fake import acc_dtype
from ..ops.deform_conv import _sample_positions


def on_outer_edge(
    offset: Tensor,
    kernel: Sequence[int],
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
) -> Tensor:
    """Which offsets of a deformable convolution put their sample on row or column -1.

    There these libraries give no gradient, and torchvision the slope towards the map. The zero
    offsets that training starts from put a whole ring of samples there.
    """
    y, x = _sample_positions(
        offset.detach().to(acc_dtype(offset)), kernel, stride, padding, dilation
    )
    edge = (y == -1) | (x == -1)
    return torch.stack([edge, edge], 4).flatten(1, 4)


def nan_as_outside(positions: Tensor) -> Tensor:
    """These libraries' kernels sample 0 at NaN, as detops does at an infinite position."""
    return positions.nan_to_num(-math.inf, math.inf, -math.inf)


def check_offset_groups(offset: Tensor, weight: Tensor, groups: int) -> None:
    """They are told the number of groups, which detops reads from the offsets."""
    channels = 2 * groups * weight.shape[2:].numel()
    if offset.dim() != 4 or offset.size(1) != channels:
        raise RuntimeError(
            f"detops::deform_conv2d: expected offset of {channels} channels for {groups} "
            f"deformable groups, got {list(offset.shape)}"
        )
