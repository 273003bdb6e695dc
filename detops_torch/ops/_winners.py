"""The gradient of pooling by maximum. See Note [Winners] in the C++ source."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor

from ._autograd import Call, backward_of
from ._regions import empty_maps, empty_pooled, is_channels_last


def spread_to_winners(grad: Tensor, winners: Tensor, input: Tensor, images: Tensor) -> Tensor:
    layout = input.shape, is_channels_last(input)
    return torch.ops.detops._spread_to_winners(grad, winners, images.detach().long(), *layout)


def empty_winners(input: Tensor, rois: Tensor, planes: int, height: int, width: int) -> Tensor:
    winners = empty_pooled(input, rois, planes * height, width)
    return winners.to(torch.promote_types(input.dtype, torch.float32))


@torch.library.register_fake("detops::_spread_to_winners")
def _(grad: Tensor, winners: Tensor, images: Tensor, size: Sequence[int], last: bool) -> Tensor:
    return empty_maps(grad, size, last)


@backward_of("_spread_to_winners", layout_only=["grad"])
def _(call: Call, grad: Tensor) -> dict[str, Tensor]:
    if grad.numel() == 0:
        return {"grad": grad.new_zeros(call.grad.shape)}
    batch, channels, height, width = grad.shape
    y, x, *factor = call.winners.split(call.grad.shape[2], 2)
    image = call.images.clamp(0, batch - 1).view(-1, 1, 1, 1)
    channel = torch.arange(channels, device=grad.device).view(-1, 1, 1)
    picked = torch.zeros_like(y)
    for row, column in itertools.product((y.floor(), y.floor() + 1), (x.floor(), x.floor() + 1)):
        weight = (1 - (y - row).abs()) * (1 - (x - column).abs())
        pixel = row.long().clamp(0, height - 1), column.long().clamp(0, width - 1)
        term = weight * grad[image, channel, pixel[0], pixel[1]]
        picked = picked + term.where((y >= 0) & (weight > 0), 0)
    return {"grad": (picked * factor[0] if factor else picked).to(grad.dtype)}
