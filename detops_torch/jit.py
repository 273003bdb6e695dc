"""TorchScript's `script`, `trace`, `save` and `load`, on every supported torch.

They are torch's own functions. torch 2.16 removed them from `torch.jit`, but still has them in its
private modules.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch

from ._private import find

__all__ = ["load", "save", "script", "trace"]


def _torch_function(name: str, private_module: str) -> Callable[..., Any]:
    def missing(*args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError(
            f"torch {torch.__version__} no longer has TorchScript's {name}(). "
            "Use torch.export instead, or an older torch."
        )

    return find("torch.jit", name) or find(f"torch.jit.{private_module}", name) or missing


script = _torch_function("script", "_script")
trace = _torch_function("trace", "_trace")
save = _torch_function("save", "_serialization")
load = _torch_function("load", "_serialization")
