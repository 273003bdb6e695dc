"""Convolution, with the steps that usually follow it."""

import functools
from collections.abc import Sequence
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
        residual: of the result's shape, or of one that broadcasts to it.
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


def _check_steps(
    check: Checks,
    output: Tensor,
    bias: Any = None,
    scale: Any = None,
    residual: Any = None,
    activation: Any = None,
) -> None:
    check.expect(
        activation in (None, "relu", "silu"),
        lambda: f"activation to be None, 'relu' or 'silu', got '{activation}'",
    )
    for name, tensor in ("bias", bias), ("scale", scale):
        if tensor is not None:
            check.shape(name, tensor, output.size(-3))
    if residual is not None:
        residual.expand_as(output)  # raises unless it broadcasts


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
    _check_steps(Checks("conv2d"), output, bias, scale, residual, activation)
    if scale is not None:
        output = output * scale[:, None, None]
        output = output if bias is None else output + bias[:, None, None]
    output = output if residual is None else output + residual
    return output if activation is None else getattr(functional, activation)(output)


# Under autocast, conv2d runs as torch's operators, so that each gets the dtype that autocast gives
# it. It does the same on devices for which the binding registers no autograd kernel.
for _key in ("AutocastCPU", "AutocastCUDA", "Autograd"):
    LIBRARY.impl("conv2d", _in_plain_torch, _key)


@fake_of("conv2d")
def _conv2d_fake(check: Checks, input: Tensor, weight: Tensor, *rest: Any) -> Tensor:
    """The fused steps change neither the shape, the dtype nor the strides."""
    check.shape("weight", weight, "out_channels", "in_channels / groups", "height", "width")
    output = functional.conv2d(input, weight, None, *rest[1:5])
    _check_steps(check, output, *rest[:1], *rest[5:])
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
    weight, scale = call.weight, call.scale
    if call.activation == "relu":
        grad = torch.ops.aten.threshold_backward(grad, call.output, 0)
    elif call.activation == "silu":
        window = call.stride, call.padding, call.dilation, call.groups
        before = torch.ops.detops.conv2d(
            call.input, weight, call.bias, *window, scale, call.residual
        )
        gate = before.sigmoid()
        grad = grad * gate * (1 + before * (1 - gate))

    # The scale is a factor of the weights, which are far fewer than the pixels.
    factors = None if scale is None else scale[:, None, None, None]
    wanted = [
        "input" in call.needs,
        not call.needs.isdisjoint(["weight", "scale"]),
        "bias" in call.needs,
    ]
    scaled = (weight * factors).to(weight.dtype) if factors is not None and wanted[0] else weight
    by_input, by_scaled, by_bias = _gradients(call, grad, scaled, wanted)
    gradients = {"input": by_input, "weight": by_scaled, "bias": by_bias, "residual": grad}
    if factors is not None and "weight" in call.needs:
        gradients["weight"] = by_scaled * factors.conj()
    if "scale" in call.needs:
        gradients["scale"] = (by_scaled * weight.conj()).sum((1, 2, 3))
    return {name: gradients[name] for name in call.needs}


def _torchs_gradients(
    grad: Tensor, input: Tensor, weight: Tensor, window: Any, groups: int, wanted: Any
) -> tuple[Tensor, ...]:
    options = *map(pair, window), False, [0, 0], groups, wanted
    return torch.ops.aten.convolution_backward(grad, input, weight, weight.shape[:1], *options)


def _gradients(call: Call, grad: Tensor, weight: Tensor, wanted: list[bool]) -> Sequence[Any]:
    """The gradients of a plain convolution's input, weight and bias."""
    if not any(wanted):
        return [None] * 3
    window = call.stride, call.padding, call.dilation
    input, grad = (t if t.dim() == 4 else t[None] for t in (call.input, grad))
    if call.groups == 1 and grad.is_cpu and grad.dtype == torch.float32:
        found = torch.ops.detops._conv2d_backward(grad, input, weight, *window, *wanted)
    else:
        found = _torchs_gradients(grad, input, weight, window, call.groups, wanted)
    return found if call.input.dim() == 4 or not wanted[0] else (found[0][0], *found[1:])


@fake_of("_conv2d_backward")
def _conv2d_backward_fake(
    check: Checks, grad: Tensor, input: Tensor, weight: Tensor, *rest: Any
) -> tuple[Tensor, ...]:
    check.maps("input", input)
    check.shape("weight", weight, "out_channels", input.size(1), "height", "width")
    check.shape("grad", grad, *functional.conv2d(input, weight, None, *rest[:3]).shape)
    found = _torchs_gradients(grad, input, weight, rest[:3], 1, rest[3:])
    return tuple(each if wanted else input.new_empty(0) for each, wanted in zip(found, rest[3:]))


@backward_of("_conv2d_backward", with_respect_to=["grad", "input", "weight"])
def _conv2d_double_backward(
    call: Call, of_input: Tensor, of_weight: Tensor, of_bias: Tensor
) -> dict[str, Tensor]:
    """Each gradient is linear in each of its two factors, so these are convolutions again."""
    window = call.stride, call.padding, call.dilation
    backward = functools.partial(torch.ops.detops._conv2d_backward, call.grad)
    gradients, terms = {}, []
    if "grad" in call.needs:
        if call.wants_input:
            terms.append(torch.ops.detops.conv2d(of_input, call.weight, None, *window))
        if call.wants_weight:
            terms.append(torch.ops.detops.conv2d(call.input, of_weight, None, *window))
        if call.wants_bias:
            terms.append(of_bias[:, None, None])
        gradients["grad"] = sum(terms, torch.zeros_like(call.grad))
    if "input" in call.needs and call.wants_weight:
        gradients["input"] = backward(call.input, of_weight, *window, True, False, False)[0]
    if "weight" in call.needs and call.wants_input:
        gradients["weight"] = backward(of_input, call.weight, *window, False, True, False)[1]
    return gradients
