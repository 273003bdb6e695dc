"""CARAFE's upsampling (Wang et al., 2019), as attention to whole pixels.

Each output pixel is a query, each group of channels a head, and its masks weigh the window around
the input pixel that it lies in.
"""

import torch
from torch import Tensor

from ... import ops
from ...ops._fake import acc_dtype
from .._attention import attention_gradients
from ._extension import composed

_ATTENTION = "multi_scale_deformable_attention"


def _as_tokens(maps: Tensor, groups: int) -> Tensor:
    """[N, pixels, groups, channels of a group]."""
    return maps.flatten(2).mT.unflatten(2, (groups, -1))


def _write_tokens(maps: Tensor, tokens: Tensor) -> None:
    maps.copy_(tokens.flatten(2).mT.unflatten(2, maps.shape[2:]))


class _Windows:
    def __init__(self, features: Tensor, masks: Tensor, side: int, groups: int, scale: int) -> None:
        height, width = features.shape[2:]
        options = {"dtype": acc_dtype(features), "device": features.device}
        taps = torch.arange(side, **options) - side // 2  # type: ignore[call-overload]
        y, x = (
            torch.arange(size, **options).repeat_interleave(scale)[:, None] + along  # type: ignore[call-overload]
            for size, along in ((height, taps.repeat_interleave(side)), (width, taps.repeat(side)))
        )
        places = torch.stack(torch.broadcast_tensors(x / width, (y / height)[:, None]), -1)
        self.on_map = (((y >= 0) & (y < height))[:, None] & (x >= 0) & (x < width)).flatten(0, 1)[
            :, None
        ]
        self.value, self.shapes = _as_tokens(features, groups), [(height, width)]
        self.weights = _as_tokens(masks, groups).where(self.on_map, 0)[:, :, :, None]
        self.locations = places.flatten(0, 1)[:, None, None].expand(*self.weights.shape, 2)


@composed(_ATTENTION)
def carafe_naive_forward(
    features: Tensor,
    masks: Tensor,
    output: Tensor,
    kernel_size: int,
    group_size: int,
    scale_factor: int,
) -> None:
    at = _Windows(features, masks, kernel_size, group_size, scale_factor)
    _write_tokens(
        output,
        ops.multi_scale_deformable_attention(
            at.value, at.shapes, at.locations, at.weights, method="discrete"
        ),
    )


@composed(_ATTENTION)
def carafe_naive_backward(
    top_grad: Tensor,
    features: Tensor,
    masks: Tensor,
    bottom_grad: Tensor,
    mask_grad: Tensor,
    kernel_size: int,
    group_size: int,
    scale_factor: int,
) -> None:
    at = _Windows(features, masks, kernel_size, group_size, scale_factor)
    by_value, _, by_weights = attention_gradients(
        top_grad.flatten(2).mT, at.value, at.shapes, at.locations, at.weights, "discrete"
    )
    _write_tokens(bottom_grad, by_value)
    _write_tokens(mask_grad, by_weights[:, :, :, 0].where(at.on_map, 0))


@composed(_ATTENTION)
def carafe_forward(
    features: Tensor,
    masks: Tensor,
    rfeatures: Tensor,
    routput: Tensor,
    rmasks: Tensor,
    output: Tensor,
    *sizes: int,
    **named: int,
) -> None:
    """The tensors whose names start with r are scratch, and backward gets only `rfeatures`."""
    carafe_naive_forward(features, masks, output, *sizes, **named)
    rfeatures.copy_(features)


@composed(_ATTENTION)
def carafe_backward(
    top_grad: Tensor, rfeatures: Tensor, masks: Tensor, *rest: Tensor, **named: int
) -> None:
    """Four scratch tensors come before the gradients."""
    carafe_naive_backward(top_grad, rfeatures, masks, *rest[4:], **named)
