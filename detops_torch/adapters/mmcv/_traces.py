"""Lets a trace of mmcv's operators be saved."""

import contextlib
import sys
from types import ModuleType, SimpleNamespace
from typing import Any

import torch

from ..._switch.extensions import put
from ..._switch.install import Piece
from ..._tracing import exporting_to_onnx


class Traceable(Piece):
    """Under a trace, runs the `forward` of an autograd.Function as a plain function.

    A trace would record the Function as a call of Python, which no file can hold. Without it, the
    trace gets our operators, which have gradients of their own. `alias` is the name under which
    mmcv exports its `apply`, if it does.
    """

    def __init__(self, home: ModuleType, name: str, alias: str) -> None:
        super().__init__("mmcv", name)
        self.home, self.alias = home, alias

    def install(self, undo: contextlib.ExitStack) -> None:
        function = getattr(self.home, self.name)
        stock = function.apply

        def apply(*args: Any, **kwargs: Any) -> Any:
            if not torch.jit.is_tracing() or exporting_to_onnx():
                return stock(*args, **kwargs)
            context = SimpleNamespace(save_for_backward=lambda *_: None)
            return function.forward(context, *args, **kwargs)

        apply.__module__, apply.__qualname__ = self.home.__name__, self.alias  # for pickle
        vars(apply)["displaced"] = stock
        if not self.alias:
            function.apply = staticmethod(apply)
            undo.callback(delattr, function, "apply")
        for module in self.home, sys.modules["mmcv.ops"]:
            if vars(module).get(self.alias) == stock:
                put(undo, vars(module), self.alias, apply)
