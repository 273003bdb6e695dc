"""torchvision's deformable convolution."""

import torch
import torchvision
from torch import Tensor

from .._switch.rule import Converted
from .._switch.tensors import from_kernels, to_kernels
from ..ops.deform_conv import deform_conv2d
from ._precision import at_least_float32
from ._stock import functions, step


def _prepared(tensor: Tensor, widens: bool) -> Tensor:
    return to_kernels(at_least_float32(tensor) if widens else tensor)


class DeformConv2d(torchvision.ops.DeformConv2d, Converted):
    @step(functions(torchvision.ops.deform_conv, "deform_conv2d"))
    def forward(self, input: Tensor, offset: Tensor, mask: Tensor | None = None) -> Tensor:
        # Under autocast, torchvision's operator runs in float32 and returns the input's dtype.
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
            if not input.is_meta and torch.is_autocast_enabled(input.device.type):
                with torch.autocast(input.device.type, enabled=False):
                    return self._convolve(input, offset, mask, True)
        return self._convolve(input, offset, mask, input.dtype != self.weight.dtype)

    def _convolve(self, input: Tensor, offset: Tensor, mask: Tensor | None, widens: bool) -> Tensor:
        bias = self.bias
        output = deform_conv2d(
            _prepared(input, widens),
            to_kernels(offset),
            _prepared(self.weight, widens),
            None if bias is None else _prepared(bias, widens),
            self.stride,
            self.padding,
            self.dilation,
            None if mask is None else to_kernels(mask),
        )
        return from_kernels(output, input).to(input.dtype).contiguous()
