"""The modulated deformable convolution of DCNv2, which CenterNet and its descendants use."""

from types import ModuleType

from torch import Tensor

from ..._switch.extensions import module_of_kernels
from .._deform_conv import Window, check_offset_groups, convolve, gradients_of


def _window(weight: Tensor, offset: Tensor, options: tuple[int, ...]) -> Window:
    """`options` are four pairs for the kernel, stride, padding and dilation, and the groups."""
    if len(options) != 9 or tuple(map(int, options[:2])) != tuple(map(int, weight.shape[2:])):
        raise RuntimeError(
            f"detops: DCNv2 expected nine numbers that start with the kernel's size, "
            f"{[*weight.shape[2:]]}, got {options}"
        )
    check_offset_groups(offset, weight, options[8])
    return Window(*zip(options[2:8:2], options[3:8:2]))


def dcn_v2_forward(
    input: Tensor, weight: Tensor, bias: Tensor, offset: Tensor, mask: Tensor, *options: int
) -> Tensor:
    window = _window(weight, offset, options)
    return convolve(input, offset, weight, bias, window, mask).contiguous()


def dcn_v2_backward(
    input: Tensor,
    weight: Tensor,
    bias: Tensor,
    offset: Tensor,
    mask: Tensor,
    grad: Tensor,
    *options: int,
) -> list[Tensor]:
    given = grad, input, offset, weight, _window(weight, offset, options), mask
    by_input, by_offset, by_weight, by_mask = gradients_of(*given, of_samples=True, of_weight=True)
    return [by_input, by_offset, by_mask, by_weight, grad.sum((0, 2, 3))]


def stand_in(host: str, name: str) -> ModuleType:
    return module_of_kernels(host, name, "deform_conv2d", dcn_v2_forward, dcn_v2_backward)
