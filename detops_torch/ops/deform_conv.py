"""Deformable convolution."""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from . import _bilinear
from ._autograd import Call, backward_of, backward_of_backward
from ._fake import Checks, fake_of
from ._function import LIBRARY
from ._module import OperatorModule
from ._regions import BroadcastingList2, empty_maps, is_channels_last, pair, size_pair


def deform_conv2d(
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: tuple[int, int] = (1, 1),
    padding: tuple[int, int] = (0, 0),
    dilation: tuple[int, int] = (1, 1),
    mask: Tensor | None = None,
) -> Tensor:
    """`conv2d` in which every tap samples bilinearly at an offset, with zeros outside the input.

    Under autocast, `input`, `weight` and `bias` are cast as for `conv2d`, but the others are not.

    Args:
        input: [N, C, H, W].
        offset: [N, offset groups * taps * 2, height, width] of the output, in pixels. The last
            factor is (y, x), and each offset group serves an equal run of the input's channels.
        weight: [out channels, C / groups, kernel height, kernel width].
        mask: [N, offset groups * taps, height, width], a factor for each sample.

    Examples:
        >>> maps = torch.arange(16.0).view(1, 1, 4, 4)
        >>> right = torch.tensor([0, 0.5]).view(1, 2, 1, 1).expand(1, 2, 4, 4)
        >>> deform_conv2d(maps, right, torch.ones(1, 1, 1, 1))[0, 0, 0]
        tensor([0.5000, 1.5000, 2.5000, 1.5000])
    """
    return torch.ops.detops.deform_conv2d(
        input, offset, weight, bias, pair(stride), pair(padding), pair(dilation), mask
    )


class DeformConv2d(OperatorModule):
    """See `deform_conv2d`. Its arguments and `state_dict` are those of torchvision's."""

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: BroadcastingList2[int],
        stride: BroadcastingList2[int] = 1,
        padding: BroadcastingList2[int] = 0,
        dilation: BroadcastingList2[int] = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        if groups < 1 or in_channels % groups or out_channels % groups:
            raise ValueError(
                f"expected in_channels and out_channels that are divisible by the {groups} groups, "
                f"got {in_channels} and {out_channels}"
            )
        self.in_channels, self.out_channels, self.groups = in_channels, out_channels, groups
        self.kernel_size, self.stride, self.padding, self.dilation = (
            size_pair(option) for option in (kernel_size, stride, padding, dilation)
        )
        self.weight = nn.Parameter(
            torch.empty(out_channels, in_channels // groups, *self.kernel_size)
        )
        self.register_parameter("bias", nn.Parameter(torch.empty(out_channels)) if bias else None)
        self.reset_parameters()

    bias: Tensor | None

    def reset_parameters(self) -> None:
        """As `nn.Conv2d` does."""
        nn.init.kaiming_uniform_(self.weight, a=math.sqrt(5))
        if self.bias is not None:
            bound = 1 / math.sqrt(math.prod(self.weight.shape[1:]))
            nn.init.uniform_(self.bias, -bound, bound)

    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        return deform_conv2d(
            input, offset, self.weight, self.bias, self.stride, self.padding, self.dilation, mask
        )


def _autocast(
    device: str, input: Tensor, offset: Tensor, weight: Tensor, bias: Any, *rest: Any
) -> Tensor:
    """With `autocasts=False` it does as torchvision's does: float32, and the input's dtype out."""
    # `rest` is stride, padding, dilation and mask, and then `autocasts` unless that is True.
    autocasts = rest[4] if len(rest) > 4 else True

    def cast(tensor: Any) -> Any:
        if tensor is None or not tensor.is_floating_point() or tensor.dtype == torch.float64:
            return tensor
        return tensor.to(torch.get_autocast_dtype(device) if autocasts else torch.float32)

    with torch.autocast(device, enabled=False):
        output = torch.ops.detops.deform_conv2d(
            cast(input), offset, cast(weight), cast(bias), *rest
        )
    return output if autocasts else output.to(input.dtype)


def _without_autocast(device: str, *arguments: Any) -> Any:
    """Runs backward with autocast off, so that its products are not cast again."""
    with torch.autocast(device, enabled=False):
        return torch.ops.detops._deform_conv2d_backward(*arguments)


for _device, _key in (("cpu", "AutocastCPU"), ("cuda", "AutocastCUDA")):
    LIBRARY.impl("deform_conv2d", functools.partial(_autocast, _device), _key)
    LIBRARY.impl("_deform_conv2d_backward", functools.partial(_without_autocast, _device), _key)


def _output_size(
    check: Checks,
    input: Tensor,
    offset: Tensor,
    weight: Tensor,
    window: Sequence[Sequence[int]],
    mask: Tensor | None,
) -> list[int]:
    check.maps("input", input)
    check.shape("weight", weight, "out_channels", "in_channels / groups", "height", "width")
    check.expect(
        weight.dtype == input.dtype,
        lambda: f"weight of the input's dtype {input.dtype}, got {weight.dtype}",
    )
    check.expect(min(window[0]) > 0, lambda: f"stride of at least 1, got {window[0]}")
    sides = [
        (side + 2 * padding - dilation * (kernel - 1) - 1) // stride + 1
        for side, kernel, stride, padding, dilation in zip(
            input.shape[2:], weight.shape[2:], *window
        )
    ]
    (batch, channels), taps = input.shape[:2], weight.size(2) * weight.size(3)
    for side in sides:
        check.expect(side > 0, lambda: f"a kernel that fits input of shape {list(input.shape)}")
    check.shape("offset", offset, batch, "2 x taps x offset groups", *sides)

    def check_groups(name: str, tensor: Tensor, total: int, each: int, divided: int) -> None:
        """`total / each` must be a number of groups, which divides `divided`."""
        if all(isinstance(size, int) for size in (total, each, divided)):
            check.expect(
                0 < each <= total and total % each == 0 and divided % (total // each) == 0,
                lambda: f"{name} in whole groups for {channels} channels, got {list(tensor.shape)}",
            )

    check_groups("weight", weight, channels, weight.size(1), weight.size(0))
    check_groups("offset", offset, offset.size(1), 2 * taps, channels)
    if mask is not None:
        check.shape("mask", mask, batch, offset.size(1) // 2, *sides)
    return [batch, weight.size(0), *sides]


@fake_of("deform_conv2d")
def _deform_conv2d_fake(
    check: Checks, input: Tensor, offset: Tensor, weight: Tensor, bias: Tensor | None, *rest: Any
) -> Tensor:
    size = _output_size(check, input, offset, weight, rest[:3], rest[3])
    if bias is not None:
        check.shape("bias", bias, weight.size(0))
    return empty_maps(input, size, is_channels_last(input))


@fake_of("_deform_conv2d_backward")
def _deform_conv2d_backward_fake(
    check: Checks, grad: Tensor, input: Tensor, offset: Tensor, weight: Tensor, *rest: Any
) -> tuple[Tensor, ...]:
    *window, mask, wants_input, wants_offset, wants_weight = rest
    check.shape("grad", grad, *_output_size(check, input, offset, weight, window, mask))

    def gradient(of: Tensor, wanted: bool, keeps_layout: bool) -> Tensor:
        if not wanted:
            return input.new_empty(0)
        return empty_maps(of, of.shape, keeps_layout and is_channels_last(of))

    return (
        gradient(input, wants_input, True),
        gradient(offset, wants_offset, False),
        gradient(weight, wants_weight, True),
        gradient(mask, wants_offset and mask is not None, False),
    )


_SAMPLED = "input", "offset", "weight", "mask"


@backward_of("deform_conv2d", with_respect_to=[*_SAMPLED, "bias"])
def _deform_conv2d_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    gradients = torch.ops.detops._deform_conv2d_backward(
        grad,
        call.input,
        call.offset,
        call.weight,
        call.stride,
        call.padding,
        call.dilation,
        call.mask,
        "input" in call.needs,
        not call.needs.isdisjoint(["offset", "mask"]),
        "weight" in call.needs,
    )
    needed = {name: gradient for name, gradient in zip(_SAMPLED, gradients) if name in call.needs}
    return needed | ({"bias": grad.sum((0, 2, 3))} if "bias" in call.needs else {})


def _sample_positions(
    offset: Tensor,
    kernel: Sequence[int],
    strides: Sequence[int],
    paddings: Sequence[int],
    dilations: Sequence[int],
) -> tuple[Tensor, Tensor]:
    """y and x on the input, each [N, offset groups, *kernel, height, width]."""
    rows, columns = (
        torch.arange(taps, device=offset.device)[:, None] * dilation
        + (torch.arange(side, device=offset.device) * stride - padding)
        for taps, side, stride, padding, dilation in zip(
            kernel, offset.shape[2:], strides, paddings, dilations
        )
    )
    down, across = offset.unflatten(1, (-1, *kernel, 2)).unbind(4)
    return down + rows[:, None, :, None], across + columns[:, None]


@backward_of("_deform_conv2d_backward", with_respect_to=["grad", *_SAMPLED])
def _deform_conv2d_double_backward(call: Call, *grads: Tensor) -> dict[str, Tensor]:
    def forward(input: Tensor, offset: Tensor, weight: Tensor, *mask: Tensor) -> Tensor:
        batch, channels, height, width = input.shape
        kernel, sides = weight.shape[2:], offset.shape[2:]
        groups = offset.size(1) // (2 * kernel.numel())
        positions = _sample_positions(offset, kernel, call.stride, call.padding, call.dilation)
        y, x = (along.flatten(0, 1).flatten(1) for along in positions)
        pixels = input.reshape(batch * groups, channels // groups, height * width).mT
        samples = _bilinear.sample(pixels, y, x, height, width).mT
        if mask:
            samples = samples * mask[0].reshape(batch * groups, 1, y.size(1))
        stacked = samples.reshape(batch, channels * kernel.numel(), *sides)
        by_group = channels // weight.size(1), -1
        filters = weight.flatten(1).unflatten(0, by_group)
        return (
            (filters @ stacked.flatten(2).unflatten(1, by_group)).flatten(1, 2).unflatten(2, sides)
        )

    names = _SAMPLED[: 3 if call.mask is None else 4]
    inputs = [getattr(call, name) for name in names]
    # A gradient that was not wanted has no elements.
    given = [grad if grad.dim() == 4 else torch.zeros_like(of) for grad, of in zip(grads, inputs)]
    return dict(zip(["grad", *names], backward_of_backward(forward, call.grad, inputs, given)))
