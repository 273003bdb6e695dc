"""Lets a library's own method run, and find something of ours in the place of one of its parts."""

import inspect
import sys
from types import FunctionType, ModuleType
from typing import Any

import torch

from .conditions import Obstacle
from .prologue import stock_code


class Holding:
    """A module as its method sees it, with some attributes replaced."""

    def __init__(self, module: object, **replaced: object) -> None:
        self._module = module
        for name, value in replaced.items():
            setattr(self, name, value)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


class Rebound:
    """A stock method, without its decorators, on a copy of its globals that no other model sees."""

    def __init__(self, stock: type, method: str, **replaced: object) -> None:
        self._stock, self._method, self._replaced = stock, method, replaced
        self._home = sys.modules[stock.__module__]
        # torch.compile finds a function's globals by the name of their module.
        self._copy = ModuleType(f"_detops_globals_of_{stock.__name__}")
        sys.modules[self._copy.__name__] = self._copy
        self._refresh()

    def _refresh(self) -> None:
        self._original, self._names = getattr(self._stock, self._method), []
        plain = inspect.unwrap(self._original)
        if not isinstance(plain, FunctionType):  # a patch, which the rule keeps from running
            return
        code, found = stock_code(plain), vars(self._home)
        self._names = [key for key in code.co_names if key in found and key not in self._replaced]
        namespace = vars(self._copy)
        namespace.update({key: found[key] for key in ["__builtins__", *self._names]})
        namespace.update(self._replaced)
        self.function = FunctionType(code, namespace, None, plain.__defaults__, plain.__closure__)
        self.function.__kwdefaults__ = plain.__kwdefaults__

    def is_current(self, _: object) -> list[Obstacle]:
        """A condition that refreshes the copy if the method or its globals have changed.

        torch.compile cannot trace a refresh, so under it a change is an obstacle.
        """
        home, copy = self._home, self._copy
        same = all(getattr(home, key, None) is getattr(copy, key) for key in self._names)
        if same and getattr(self._stock, self._method) is self._original:
            return []
        if torch.compiler.is_dynamo_compiling():
            return [Obstacle(home.__name__, "has changed since convert()")]
        self._refresh()
        return []
