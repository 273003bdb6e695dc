"""mmcv's deformable convolutions and attention. Scratch buffers that it passes stay unused."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .._attention import attend_as_extension, gradients_as_extension, packed_levels
from .._deform_conv import Window, check_offset_groups, convolve, gradients_of
from ._extension import kernel

_WINDOW = "kW kH dW dH padW padH dilationW dilationH group deformable_group"
_MODULATED_WINDOW = (
    "kernel_h kernel_w stride_h stride_w pad_h pad_w dilation_h dilation_w group deformable_group"
)


def _with_options(names: str) -> Callable[[Callable[..., None]], Callable[..., None]]:
    """mmcv passes a kernel's options by name. Code that calls its extension may list them."""

    def decorate(function: Callable[..., None]) -> Callable[..., None]:
        tensors = function.__code__.co_argcount

        @functools.wraps(function)
        def call(*args: Any, **options: Any) -> None:
            options |= zip(names.split(), args[tensors:])
            # Under a trace, the sizes among them are tensors.
            plain = {key: x.item() if isinstance(x, Tensor) else x for key, x in options.items()}
            function(*args[:tensors], **plain)

        return call

    return decorate


def _window_of(
    *, dW: int, dH: int, padW: int, padH: int, dilationW: int, dilationH: int, **_: int
) -> Window:
    return Window((dH, dW), (padH, padW), (dilationH, dilationW))


@kernel("deform_conv2d")
@_with_options(f"{_WINDOW} im2col_step")
def deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    offset: Tensor,
    output: Tensor,
    columns: Tensor,
    ones: Tensor,
    *,
    deformable_group: int,
    **options: int,
) -> None:
    check_offset_groups(offset, weight, deformable_group)
    output.copy_(convolve(input, offset, weight, None, _window_of(**options)))


@kernel("deform_conv2d")
@_with_options(f"{_WINDOW} im2col_step")
def deform_conv_backward_input(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_input: Tensor,
    grad_offset: Tensor,
    weight: Tensor,
    columns: Tensor,
    **options: int,
) -> None:
    given = grad_output, input, offset, weight, _window_of(**options), None
    by_input, by_offset, *_ = gradients_of(*given, of_samples=True, of_weight=False)
    grad_input.add_(by_input)
    grad_offset.copy_(by_offset)


@kernel("deform_conv2d")
@_with_options(f"{_WINDOW} scale im2col_step")
def deform_conv_backward_parameters(
    input: Tensor,
    offset: Tensor,
    grad_output: Tensor,
    grad_weight: Tensor,
    columns: Tensor,
    ones: Tensor,
    *,
    scale: float,
    **options: int,
) -> None:
    # This gradient does not depend on the weight, so any tensor of its shape will do.
    given = grad_output, input, offset, grad_weight, _window_of(**options), None
    grad_weight.add_(gradients_of(*given, of_samples=False, of_weight=True)[2], alpha=scale)


class _Modulation:
    """The offsets and masks that mmcv reads: the start of each image's memory, however large.

    mmdet's DyHead passes those of a larger map, and its trained weights depend on this.
    """

    def __init__(self, offset: Tensor, mask: Tensor, output: Tensor, **options: int) -> None:
        stride, padding, dilation = (
            (options[f"{name}_h"], options[f"{name}_w"]) for name in ("stride", "pad", "dilation")
        )
        self.window = Window(stride, padding, dilation)
        samples = options["deformable_group"] * options["kernel_h"] * options["kernel_w"]
        sides = [*map(int, output.shape[2:])]
        self.offset = self._start_of(offset, torch.Size([2 * samples, *sides]))
        self.mask = self._start_of(mask, torch.Size([samples, *sides]))

    @staticmethod
    def _start_of(tensor: Tensor, shape: torch.Size) -> Tensor:
        if tensor.dim() < 2 or tensor.shape[1:].numel() < shape.numel():
            return tensor  # for the operator to refuse
        return tensor.flatten(1)[:, : shape.numel()].unflatten(1, shape)

    @staticmethod
    def write_start(tensor: Tensor, start: Tensor) -> None:
        if tensor.shape != start.shape:
            rest = tensor.shape[1:].numel() - start.shape[1:].numel()
            start = torch.nn.functional.pad(start.flatten(1), (0, rest)).view(tensor.shape)
        tensor.copy_(start)


@kernel("deform_conv2d")
@_with_options(f"{_MODULATED_WINDOW} with_bias")
def modulated_deform_conv_forward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    output: Tensor,
    columns: Tensor,
    *,
    with_bias: bool,
    **options: int,
) -> None:
    read = _Modulation(offset, mask, output, **options)
    check_offset_groups(read.offset, weight, options["deformable_group"])
    added = bias if with_bias else None
    output.copy_(convolve(input, read.offset, weight, added, read.window, read.mask))


@kernel("deform_conv2d")
@_with_options(f"{_MODULATED_WINDOW} with_bias")
def modulated_deform_conv_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    ones: Tensor,
    offset: Tensor,
    mask: Tensor,
    columns: Tensor,
    grad_input: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    grad_offset: Tensor,
    grad_mask: Tensor,
    grad_output: Tensor,
    *,
    with_bias: bool,
    **options: int,
) -> None:
    read = _Modulation(offset, mask, grad_output, **options)
    given = grad_output, input, read.offset, weight, read.window, read.mask
    by_input, by_offset, by_weight, by_mask = gradients_of(*given, of_samples=True, of_weight=True)
    grad_input.add_(by_input)
    grad_weight.add_(by_weight)
    read.write_start(grad_offset, by_offset)
    read.write_start(grad_mask, by_mask)
    if with_bias:
        grad_bias.add_(grad_output.sum((0, 2, 3)))


@kernel("multi_scale_deformable_attention")
def ms_deform_attn_forward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    im2col_step: int,
) -> Any:
    shapes = packed_levels(value_spatial_shapes, value_level_start_index)
    if shapes is None:
        return NotImplemented
    return attend_as_extension(value, shapes, sampling_locations, attention_weights)


@kernel("multi_scale_deformable_attention")
def ms_deform_attn_backward(
    value: Tensor,
    value_spatial_shapes: Tensor,
    value_level_start_index: Tensor,
    sampling_locations: Tensor,
    attention_weights: Tensor,
    grad_output: Tensor,
    grad_value: Tensor,
    grad_sampling_loc: Tensor,
    grad_attn_weight: Tensor,
    im2col_step: int,
) -> Any:
    shapes = packed_levels(value_spatial_shapes, value_level_start_index)
    if shapes is None:
        return NotImplemented
    gradients = gradients_as_extension(
        grad_output, value, shapes, sampling_locations, attention_weights
    )
    for total, gradient in zip((grad_value, grad_sampling_loc, grad_attn_weight), gradients):
        total.add_(gradient)
    return None
