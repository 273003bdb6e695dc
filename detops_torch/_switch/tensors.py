"""Which tensors detops has kernels for."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor, fx

from .._forward_mode import has_tangent, is_nested_jvp
from .._library import BUILD, gpu_obstacle
from .._private import constant_when_compiled

_Function = TypeVar("_Function")
# The names of some of detops' functions. None stands for all of them.
Operators = tuple[str, ...] | None

_known_obstacle = functools.cache(gpu_obstacle)


def uses(*operators: str) -> Callable[[_Function], _Function]:
    """Names the operators of a step or a patch, so that only their faults on a GPU stop it."""

    def mark(function: _Function) -> _Function:
        vars(function)["operators"] = operators
        return function

    return mark


def operators_of(function: object) -> Operators:
    return getattr(function, "operators", None)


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
def _doubt_on_gpu(gpu: int, operators: Operators) -> str:
    if operators == () or not torch.cuda.is_available():
        return ""
    from .._check.first_use import failures_on  # which imports every operator

    failures = failures_on(gpu)
    if failures is None:
        return f"cuda:{gpu} cannot be tried while it is full or capturing a graph"
    failed = [name for name in failures if operators is None or name in operators]
    return f"{' and '.join(failed)} failed the trial on cuda:{gpu}" if failed else ""


def doubt_about(device: torch.device, operators: Operators) -> str:
    """Why these operators must not run on a device that has kernels. Empty if they may."""
    is_usable_gpu = device.type == "cuda" and has_kernels(device)
    return _doubt_on_gpu(device.index, operators) if is_usable_gpu else ""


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


def _take_tangents(operators: Operators) -> bool:
    """Where they do, ours must run: torchvision's kernels drop a tangent without a word."""
    if operators is None or torch.compiler.is_compiling() or is_nested_jvp():
        return False
    return "box_overlap" not in operators and "heatmaps_to_keypoints" not in operators


def supports(value: Any, operators: Operators) -> bool:
    """Whether these operators take every tensor in a nest of lists, tuples and dicts."""
    if isinstance(value, Tensor):
        if not value.is_cpu and not has_kernels(value.device):
            if not torch.compiler.is_dynamo_compiling():
                _warn_once(value.device.type, advice_for(value.device))
            return False
        if not _is_plain(value) or (has_tangent(value) and not _take_tangents(operators)):
            return False
        return value.is_cpu or not doubt_about(value.device, operators)
    if isinstance(value, dict):
        value = [*value.values()]
    if isinstance(value, (list, tuple)):
        return all(supports(item, operators) for item in value)
    return not isinstance(value, fx.Proxy)  # which could stand for any tensor
