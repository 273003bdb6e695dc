"""Keeps sizes variable in a trace.

While torch.jit.trace runs, `x.size(0)` is a tensor. Given as a custom operator's integer, it would
be recorded as a constant. Marked by these functions, it sends the call through a scripted function
that converts it each time. Outside a trace, a size that is a tensor just becomes its number.
"""

import functools
import sys
import zlib
from typing import Any

import torch
from torch import Tensor

from ._private import constant_when_compiled
from ._source import function_from

# ONNX takes these as fixed attributes, so there they stay constants, as torchvision's do.
_ONNX_ATTRIBUTES = ("pooled_", "crop_", "kernel_")


def exporting_to_onnx() -> bool:
    """Whether either ONNX exporter is running. This avoids importing torch.onnx just to ask."""
    return "torch.onnx" in sys.modules and torch.onnx.is_in_onnx_export()


@constant_when_compiled
def _in_torch_export() -> bool:
    """Runs outside the graph, since within one torch 2.11's `is_exporting` is always True."""
    return torch.compiler.is_exporting()


def exporting() -> bool:
    """Whether calls are being recorded for a file: by a trace, torch.export or an ONNX exporter."""
    return torch.jit.is_tracing() or _in_torch_export() or exporting_to_onnx()


@functools.cache
def _scripted(parameters: str, expression: str) -> Any:
    name = f"call_{zlib.crc32(expression.encode()):x}"
    source = f"def {name}({parameters}):\n    return {expression}\n"
    return torch.jit.script_if_tracing(function_from(source, f"{__name__}.{name}", globals()))


class _TracedSize:
    def __init__(self, tensor: Tensor) -> None:
        self.tensor = tensor

    @classmethod
    def __torch_function__(cls, operator: Any, types: Any, args: Any, kwargs: Any = None) -> Any:
        tensors: list[Tensor] = []

        def spelled(name: str, value: Any) -> str:
            if isinstance(value, list | tuple):
                return f"[{', '.join(spelled(name, item) for item in value)}]"
            if isinstance(value, cls):
                if exporting_to_onnx() and name.startswith(_ONNX_ATTRIBUTES):
                    return str(int(value.tensor))
                return f"int({spelled(name, value.tensor)})"
            if isinstance(value, Tensor):
                tensors.append(value)
                return f"t{len(tensors) - 1}"
            plain = value.item() if hasattr(value, "item") else value  # a NumPy scalar
            return f"float('{plain}')" if isinstance(plain, float) else repr(plain)

        names = [argument.name for argument in operator.default._schema.arguments]
        call = f"torch.ops.detops.{operator.__name__}({', '.join(map(spelled, names, args))})"
        parameters = ", ".join(f"t{i}" for i in range(len(tensors)))
        return _scripted(parameters, call)(*tensors)


@torch.jit.unused
def _marked(size: Any) -> Any:
    if not isinstance(size, Tensor):
        return size
    return _TracedSize(size) if torch.jit.is_tracing() else size.item()


def variable(size: int) -> int:
    return size if torch.jit.is_scripting() else _marked(size)


def variable_or_none(size: int | None) -> int | None:
    return size if size is None else variable(size)


def variables(sizes: list[int]) -> list[int]:
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
        if isinstance(sizes, (list, tuple)) or torch.jit.is_tracing():
            return [_marked(size) for size in sizes]
    return sizes
