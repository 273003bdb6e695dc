"""Names that torch may move or remove. Losing one must cost only the feature that uses it."""

import importlib
from typing import Any, TypeVar

import torch

_Function = TypeVar("_Function")


def find(module: str, name: str) -> Any:
    """None if this torch lacks it."""
    try:
        return getattr(importlib.import_module(module), name, None)
    except ImportError:
        return None


def require(module: str, name: str, feature: str) -> Any:
    found = find(module, name)
    if found is None:
        raise NotImplementedError(
            f"detops cannot support {feature} on torch {torch.__version__}, "
            f"which lacks {module}.{name}"
        )
    return found


def constant_when_compiled(function: _Function) -> _Function:
    """torch.compiler.assume_constant_result, without its slow import of the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function
