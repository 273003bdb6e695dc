"""torchvision's deformable convolution."""

import torch
import torchvision
from torch import Tensor, nn

from .._switch.conditions import Obstacle
from .._switch.steps import Converted
from ..ops._regions import pair
from ._devices import from_kernels, to_kernels
from ._stock import functions, step


def _has_plain_bias(module: nn.Module) -> list[Obstacle]:
    """torchvision broadcasts any other. Reading an attribute would run its parametrization."""
    weight, bias = (module._parameters.get(name) for name in ("weight", "bias"))
    if weight is None or bias is None or (bias.dim() == 1 and bias.dtype == weight.dtype):
        return []
    return [Obstacle(".bias", "has another shape or dtype than detops takes")]


class DeformConv2d(torchvision.ops.DeformConv2d, Converted):
    @step(
        "deform_conv2d",
        functions(torchvision.ops.deform_conv, "deform_conv2d"),
        _has_plain_bias,
        installs=False,
    )
    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        weight, bias = self.weight, self.bias
        output = torch.ops.detops.deform_conv2d(
            to_kernels(input),
            to_kernels(offset),
            to_kernels(weight),
            None if bias is None else to_kernels(bias),
            pair(self.stride),
            pair(self.padding),
            pair(self.dilation),
            None if mask is None else to_kernels(mask),
            False,
        )
        return from_kernels(output, input).contiguous()
