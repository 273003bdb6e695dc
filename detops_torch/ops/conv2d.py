"""Convolution, with the steps that usually follow it."""

import functools
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from ._autograd import Call, backward_of
from ._fake import Checks, fake_of
from ._function import LIBRARY
from ._regions import BroadcastingList2, pair


@torch.jit.unused
def _padded_by_name(
    input: Tensor, weight: Tensor, name: Any, stride: list[int], dilation: list[int]
) -> tuple[Tensor, list[int]]:
    """For "same" with an even window, the input gets the extra pixel at its end, as in torch."""
    if name == "valid":
        return input, [0, 0]
    if name != "same" or stride != [1, 1]:
        raise RuntimeError(
            f"detops::conv2d: expected padding of numbers, 'valid', or 'same' with a stride of 1, "
            f"got {name!r} with a stride of {stride}"
        )
    height, width = ((size - 1) * step for size, step in zip(weight.shape[2:], dilation))
    if height % 2 or width % 2:
        input = functional.pad(input, (0, width % 2, 0, height % 2))
    return input, [height // 2, width // 2]


def conv2d(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: BroadcastingList2[int] = 1,
    padding: BroadcastingList2[int] = 0,
    dilation: BroadcastingList2[int] = 1,
    groups: int = 1,
    scale: Tensor | None = None,
    residual: Tensor | None = None,
    activation: str | None = None,
) -> Tensor:
    """activation(conv(input, weight) * scale + bias + residual), in one pass.

    It takes whatever `torch.nn.functional.conv2d` takes, and its result has the same strides.
    detops' kernels run for float32 on the CPU, with one group, wherever they are the faster.

    Args:
        scale: one factor for each output channel, such as that of a frozen batch norm.
        residual: of the result's shape.
        activation: None, "relu" or "silu".

    Examples:
        >>> maps, weight = torch.ones(1, 1, 3, 3), torch.ones(1, 1, 3, 3)
        >>> conv2d(maps, weight, torch.tensor([-5.0]), padding=1, activation="relu")[0, 0].tolist()
        [[0.0, 1.0, 0.0], [1.0, 4.0, 1.0], [0.0, 1.0, 0.0]]
    """
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
        if isinstance(padding, str):
            input, padding = _padded_by_name(input, weight, padding, pair(stride), pair(dilation))
    return torch.ops.detops.conv2d(
        input,
        weight,
        bias,
        pair(stride),
        pair(padding),
        pair(dilation),
        groups,
        scale,
        residual,
        activation,
    )


def _in_plain_torch(
    input: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    stride: Any = 1,
    padding: Any = 0,
    dilation: Any = 1,
    groups: int = 1,
    scale: Tensor | None = None,
    residual: Tensor | None = None,
    activation: str | None = None,
) -> Tensor:
    window = stride, padding, dilation, groups
    output = functional.conv2d(input, weight, bias if scale is None else None, *window)
    if scale is not None:
        output = output * scale[:, None, None]
        output = output if bias is None else output + bias[:, None, None]
    output = output if residual is None else output + residual
    return output if activation is None else getattr(functional, activation)(output)


# Under autocast it is torch's operators, each with the dtype that autocast gives it. So it is on
# the devices that the binding registers no autograd for.
for _key in ("AutocastCPU", "AutocastCUDA", "Autograd"):
    LIBRARY.impl("conv2d", _in_plain_torch, _key)


@fake_of("conv2d")
def _conv2d_fake(check: Checks, input: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    """The fused steps change neither the shape, the dtype nor the strides."""
    check.shape("weight", weight, "out_channels", "in_channels / groups", "height", "width")
    output = functional.conv2d(input, weight, None, *rest[1:5])
    sizes = {
        0: ("bias", weight.shape[:1]),
        5: ("scale", weight.shape[:1]),
        6: ("residual", output.shape),
    }
    for index, (name, size) in sizes.items():
        if index < len(rest) and rest[index] is not None:
            check.shape(name, rest[index], *size)
    return output


@backward_of(
    "conv2d",
    with_respect_to=["input", "weight", "bias", "scale", "residual"],
    keeps_output=lambda call: call.activation == "relu",
    layout_only=lambda call: (
        ["residual"] * (call.residual is not None and call.activation != "silu")
    ),
)
def _conv2d_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    window = call.stride, call.padding, call.dilation, call.groups
    convolve = functools.partial(torch.ops.detops.conv2d, call.input, call.weight)
    if call.activation == "relu":
        grad = torch.ops.aten.threshold_backward(grad, call.output, 0)
    elif call.activation == "silu":
        before = convolve(call.bias, *window, call.scale, call.residual)
        gate = before.sigmoid()
        grad = grad * gate * (1 + before * (1 - gate))
    others = [axis for axis in range(grad.dim()) if axis != grad.dim() - 3]  # all but the channels
    gradients = {"residual": grad}
    if "bias" in call.needs:
        gradients["bias"] = grad.sum(others)
    if "scale" in call.needs:
        gradients["scale"] = (grad * convolve(None, *window)).sum(others)
    wanted = ["input" in call.needs, "weight" in call.needs, False]
    if any(wanted):
        grad = grad if call.scale is None else (grad * call.scale[:, None, None]).to(grad.dtype)
        batch, grad = (t if t.dim() == 4 else t[None] for t in (call.input, grad))
        options = *map(pair, window[:3]), False, [0, 0], call.groups, wanted
        by_input, gradients["weight"], _ = torch.ops.aten.convolution_backward(
            grad, batch, call.weight, None, *options
        )
        gradients["input"] = by_input if call.input.dim() == 4 or not wanted[0] else by_input[0]
    return {name: gradients[name] for name in call.needs}
