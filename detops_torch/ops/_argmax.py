"""The gradient of pooling by maximum. See Note [Argmax] in the C++ source."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from ._autograd import Call, backward_of
from ._fake import Checks, acc_dtype, fake_of
from ._regions import empty_maps, empty_pooled, is_channels_last


def argmax_backward(grad: Tensor, argmax: Tensor, input: Tensor, images: Tensor) -> Tensor:
    layout = input.shape, is_channels_last(input)
    return torch.ops.detops._spread_to_winners(grad, argmax, images.detach().long(), *layout)


def empty_argmax(input: Tensor, rois: Tensor, planes: int, height: int, width: int) -> Tensor:
    argmax = empty_pooled(input, rois, planes * height, width)
    return argmax.to(acc_dtype(input))


@fake_of("_spread_to_winners")
def _argmax_backward_fake(
    check: Checks, grad: Tensor, argmax: Tensor, images: Tensor, size: Sequence[int], last: bool
) -> Tensor:
    check.maps("grad", grad)
    check.shape("winners", argmax, grad.size(0), grad.size(1), "planes * height", grad.size(3))
    check.shape("images", images, grad.size(0))
    return empty_maps(grad, size, last)


def gather_at_argmax(maps: Tensor, argmax: Tensor, images: Tensor, pooled: torch.Size) -> Tensor:
    """The transpose of `argmax_backward`, for second derivatives."""
    if maps.numel() == 0:
        return maps.new_zeros(pooled)
    batch, channels, height, width = maps.shape
    y, x, *factor = argmax.split(pooled[2], 2)
    image = images.long().clamp(0, batch - 1).view(-1, 1, 1, 1)
    channel = torch.arange(channels, device=maps.device).view(-1, 1, 1)
    picked = torch.zeros_like(y)
    for row, column in itertools.product((y.floor(), y.floor() + 1), (x.floor(), x.floor() + 1)):
        weight = (1 - (y - row).abs()) * (1 - (x - column).abs())
        pixel = row.long().clamp(0, height - 1), column.long().clamp(0, width - 1)
        term = weight * maps[image, channel, pixel[0], pixel[1]]
        picked = picked + term.where((y >= 0) & (weight > 0), 0)
    return (picked * factor[0] if factor else picked).to(maps.dtype)


@backward_of("_spread_to_winners", layout_only=["grad"])
def _argmax_double_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    return {"grad": gather_at_argmax(grad, call.winners, call.images, call.grad.shape)}
