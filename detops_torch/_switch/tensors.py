"""Which tensors detops has kernels for."""

import functools
import warnings
from typing import Any

import torch
from torch import Tensor, fx

from .._forward_mode import has_tangent, is_nested_jvp
from .._library import BUILD, gpu_obstacle
from .._private import constant_when_compiled

Operators = tuple[str, ...]  # the names of some of detops' functions

_HALVES = torch.float16, torch.bfloat16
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
    """Advice to append to a message about a device without kernels.

    pip hides the build's own messages, so the user may not know why CUDA is missing.
    """
    return f". {_known_obstacle(device.index)}" if device.type == "cuda" else ""


@constant_when_compiled
def doubt_on_gpu(gpu: int, operators: Operators) -> str:
    if operators == () or not torch.cuda.is_available():
        return ""
    from .._check.first_use import failures_on  # which imports every operator

    failures = failures_on(gpu)
    if failures is None:
        return f"cuda:{gpu} cannot be tried while it is full or capturing a graph"
    failed = [name for name in failures if name in operators]
    return f"{' and '.join(failed)} failed the trial on cuda:{gpu}" if failed else ""


def doubt_about(device: torch.device, operators: Operators) -> str:
    """Why these operators must not run on a device that has kernels. Empty if they may."""
    is_usable_gpu = device.type == "cuda" and has_kernels(device)
    return doubt_on_gpu(device.index, operators) if is_usable_gpu else ""


@constant_when_compiled
def _has_kernels_of_its_own(cls: type[Tensor]) -> bool:
    """Whether this subclass handles operators itself, as DTensor does.

    The fake and functional tensors of an export do not count, since they stand for plain ones.
    """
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


def _take_tangents(operators: Operators) -> bool:
    """Whether these operators support forward mode here.

    If they do, ours must run, because torchvision's kernels silently drop a tangent.
    """
    if torch.compiler.is_compiling() or is_nested_jvp():
        return False
    return "box_overlap" not in operators and "heatmaps_to_keypoints" not in operators


def _objection_to(tensor: Tensor, operators: Operators, full_precision: bool) -> str:
    device, kind = tensor.device, "cuda" if tensor.is_cuda else "cpu"
    if not tensor.is_cpu and not has_kernels(device):
        if not torch.compiler.is_dynamo_compiling():
            _warn_once(device.type, advice_for(device))
        return f"because detops has no kernels for this {device.type} device"
    if not _is_plain(tensor) or (has_tangent(tensor) and not _take_tangents(operators)):
        return "for a kind of tensor that detops does not take"
    if full_precision and (tensor.dtype in _HALVES or torch.is_autocast_enabled(kind)):
        return "in half precision, where detops would give wider results"
    doubt = "" if tensor.is_cpu else doubt_about(device, operators)
    return doubt and f"because {doubt}"


def objection(value: Any, operators: Operators, full_precision: bool = False) -> str:
    """Why these operators cannot take a nest of lists, tuples and dicts. Empty if they can."""
    if isinstance(value, Tensor):
        return _objection_to(value, operators, full_precision)
    if isinstance(value, dict):
        value = [*value.values()]
    for item in value if isinstance(value, (list, tuple)) else ():
        if found := objection(item, operators, full_precision):
            return found
    return "while FX traced it" if isinstance(value, fx.Proxy) else ""
