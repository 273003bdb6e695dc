"""A scripted model must load without torchvision, so it holds no stock code to fall back on.

Where it meets a device without kernels, these take an operator's tensors to the CPU and back.
"""

import warnings

import torch
from torch import Tensor


def to_kernels(tensor: Tensor) -> Tensor:
    if torch.jit.is_scripting():  # noqa: SIM102 (TorchScript alone has this branch)
        if not torch.ops.detops._has_kernels(tensor.device):
            warnings.warn(
                "detops has no kernels for this device, so a scripted model runs them on the CPU. "
                "Script the model without convert() to keep it on the device.",
                stacklevel=2,
            )
            return tensor.cpu()
    return tensor


def from_kernels(result: Tensor, like: Tensor) -> Tensor:
    return result.to(like.device) if torch.jit.is_scripting() else result
