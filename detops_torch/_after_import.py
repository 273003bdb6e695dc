"""Runs code once a module has been imported. It needs no torch, so `run` can use it at start-up."""

import fnmatch
import importlib.util
import re
import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any

_Action = Callable[[ModuleType], object]


class _Loader:
    """Stands in for a module's loader until the module runs."""

    def __init__(self, loader: Any, then: _Action) -> None:
        self._loader, self._then = loader, then

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._then(module)


class _Finder:
    def __init__(self, pattern: str, action: _Action) -> None:
        self.pattern, self.action, self.thread = pattern, action, threading.local()
        self.matches = re.compile(fnmatch.translate(pattern)).match

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not self.matches(name) or getattr(self.thread, "is_searching", False):
            return None
        self.thread.is_searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.thread.is_searching = False
        if spec is not None and spec.loader is not None:  # a mere folder has none
            spec.loader = _Loader(spec.loader, self.finish)
        return spec

    def leave(self) -> None:
        # A new list, since another thread may be walking the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]

    def finish(self, module: ModuleType) -> None:
        if "*" not in self.pattern:
            self.leave()
        self.action(module)


def imported(pattern: str) -> list[ModuleType]:
    """The modules of that name, in which * stands for anything, that have been imported."""
    names = fnmatch.filter([*sys.modules], pattern) if "*" in pattern else [pattern]
    return [module for module in map(sys.modules.get, names) if module is not None]


def after_import(pattern: str, action: _Action) -> Callable[[], None]:
    """Calls `action` on each such module, now or once it is imported. The result cancels that."""
    finder = _Finder(pattern, action)
    sys.meta_path.insert(0, finder)
    for module in imported(pattern):
        finder.finish(module)
    return finder.leave
