"""What the deformable convolutions of mmcv, detectron2 and DCNv2 share."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from .. import ops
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
    """The hosts pass the number of groups, but detops infers it, so the two must agree."""
    channels = 2 * groups * weight.shape[2:].numel()
    if offset.dim() != 4 or offset.size(1) != channels:
        raise RuntimeError(
            f"detops::deform_conv2d: expected offset of {channels} channels for {groups} "
            f"deformable groups, got {list(offset.shape)}"
        )


class Window(NamedTuple):
    stride: tuple[int, int]
    padding: tuple[int, int]
    dilation: tuple[int, int]


def convolve(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None,
    window: Window,
    mask: Tensor | None = None,
) -> Tensor:
    with torch.autocast(input.device.type, enabled=False):  # the wrapper has chosen the dtype
        return ops.deform_conv2d(input, nan_as_outside(offset), weight, bias, *window, mask)


def gradients_of(
    grad: Tensor,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    window: Window,
    mask: Tensor | None,
    *,
    of_samples: bool,
    of_weight: bool,
) -> tuple[Tensor, ...]:
    """The gradients of input, offset, weight and mask."""
    gradients = torch.ops.detops._deform_conv2d_backward(
        grad,
        input,
        nan_as_outside(offset),
        weight,
        *window,
        mask,
        of_samples,
        of_samples,
        of_weight,
    )
    if of_samples:
        gradients[1].masked_fill_(on_outer_edge(offset, weight.shape[2:], *window), 0)
    return gradients
