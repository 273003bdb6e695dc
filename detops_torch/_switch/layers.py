"""The layers of detectors' heads, as calls of `conv2d`. Several hosts' steps share them."""

from collections.abc import Iterable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from ..ops.conv2d import conv2d
from .conditions import functions, imported
from .fusion import are_plain_convs, has_plain_window, is_plain
from .tensors import objection

# Conditions on the code of torch's that a step skips: LINEAR if the step calls `linear` or
# `through`, and TRANSPOSED if it calls `rectified_children`.
LINEAR = functions(nn, "Linear.forward"), imported(functional, "linear", functional.linear)
TRANSPOSED = (
    functions(nn, "ConvTranspose2d.forward"),
    imported(functional, "conv_transpose2d", torch.conv_transpose2d),
)


def is_plain_linear(layer: Any) -> bool:
    """Quantizers keep the class, and put a subclass of Tensor in the place of its weight."""
    return is_plain(layer, nn.Linear) and not objection(layer.weight, ())


def linear(x: Tensor, weight: Tensor, bias: Tensor | None, activation: str | None = None) -> Tensor:
    """A linear layer is a convolution of maps that have one pixel."""
    maps, filters = x[:, :, None, None], weight[:, :, None, None]
    return conv2d(maps, filters, bias, activation=activation).flatten(1)


def through(layers: Iterable[Any], x: Tensor) -> Tensor:
    """Calls the layers in turn, but runs torch's plain convolutions and linear layers on detops."""
    for layer in layers:
        if are_plain_convs(layer):
            window = layer.stride, layer.padding, layer.dilation, layer.groups
            x = conv2d(x, layer.weight, layer.bias, *window)
        elif is_plain_linear(layer) and x.dim() == 2:
            x = linear(x, layer.weight, layer.bias)
        else:
            x = layer(x)
    return x


# A mask head ends with a transposed convolution that doubles the size, a ReLU, and a 1 x 1 layer.
# The first turns each pixel into four, its *children*, and each child is a 1 x 1 convolution of
# that pixel. We keep the children in four separate blocks of rows, and interleave them only at the
# end, because the logits have far fewer channels to move.


def doubles_then_mixes(up: Any, last: Any) -> bool:
    doubles = up.kernel_size == up.stride == (2, 2) and up.padding == up.output_padding == (0, 0)
    is_dense = up.dilation == (1, 1) and up.groups == last.groups == 1 and up.weight.is_contiguous()
    mixes = last.kernel_size == last.stride == (1, 1) and last.padding == (0, 0)
    return doubles and is_dense and mixes and has_plain_window(up)


def rectified_children(maps: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
    """The transposed convolution and its ReLU, as [N, channels, 4 * height, width]."""
    bias = None if bias is None else bias[:, None].expand(-1, 4).flatten()
    children = conv2d(maps, weight.flatten(1).t()[:, :, None, None], bias, activation="relu")
    return children.reshape(maps.size(0), weight.size(1), 4 * maps.size(2), maps.size(3))


def interleaved(logits: Tensor) -> Tensor:
    count, classes = logits.size(0), logits.size(1)
    height, width = logits.size(2) // 4, logits.size(3)
    by_child = logits.reshape(count, classes, 2, 2, height, width)
    return by_child.permute(0, 1, 4, 2, 5, 3).reshape(count, classes, 2 * height, 2 * width)


def mask_logits(maps: Tensor, up: Any, relu: Any, last: Any) -> Tensor:
    """`last(relu(up(maps)))`. TorchScript cannot use it, as it passes no module to a function."""
    if maps.dim() != 4 or not maps.is_contiguous():
        return last(relu(up(maps)))
    children = rectified_children(maps, up.weight, up.bias)
    return interleaved(conv2d(children, last.weight, last.bias))
