"""Which tensors detops has kernels for."""

import functools
import warnings
from typing import Any

import torch
from torch import Tensor, fx
from torch.autograd import forward_ad

from .._library import BUILD, gpu_obstacle
from .._private import constant_when_compiled

_known_obstacle = functools.cache(gpu_obstacle)


@constant_when_compiled
def _gpu_has_kernels(gpu: int) -> bool:
    # Fake CUDA tensors need no GPU.
    return not _known_obstacle(gpu) if torch.cuda.is_available() else bool(BUILD["cuda"])


def has_kernels(device: torch.device) -> bool:
    if device.type == "cuda":
        return _gpu_has_kernels(device.index)
    return device.type in ("cpu", "meta")


def advice_for(device: torch.device) -> str:
    """To end a sentence about a device without kernels. pip hides what the build said of CUDA."""
    return f". {_known_obstacle(device.index)}" if device.type == "cuda" else ""


@constant_when_compiled
def _has_kernels_of_its_own(cls: type[Tensor]) -> bool:
    """As DTensor has. The fake and functional tensors of an export stand for plain ones."""
    is_stand_in = cls.__module__.startswith("torch._subclasses.")
    return not is_stand_in and cls.__torch_dispatch__ is not Tensor.__torch_dispatch__


def _is_plain(tensor: Tensor) -> bool:
    if type(tensor) is not Tensor and _has_kernels_of_its_own(type(tensor)):
        return False
    return tensor.layout == torch.strided and not tensor.is_nested


@functools.cache
def _warn_once(device_type: str, advice: str) -> None:
    warnings.warn(
        f"detops has no kernels for this {device_type} device, "
        f"so the stock code runs there{advice}",
        stacklevel=2,
    )


def supports(value: Any) -> bool:
    """Whether the kernels take every tensor in a nest of lists, tuples and dicts."""
    if isinstance(value, Tensor):
        if not value.is_cpu and not has_kernels(value.device):
            if not torch.compiler.is_dynamo_compiling():
                _warn_once(value.device.type, advice_for(value.device))
            return False
        return _is_plain(value) and forward_ad.unpack_dual(value).tangent is None
    if isinstance(value, dict):
        return all(map(supports, value.values()))
    if isinstance(value, (list, tuple)):
        return all(map(supports, value))
    return not isinstance(value, fx.Proxy)  # which could stand for any tensor
