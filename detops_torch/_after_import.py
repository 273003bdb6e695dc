"""Runs code as a module is imported. It needs no torch, so `run` can use it at start-up."""

import contextlib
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
    """Lets `amend` change what the other finders give for the modules that match."""

    def __init__(self, pattern: str, amend: Callable[[str, Any], ModuleSpec | None]) -> None:
        self.amend, self.thread = amend, threading.local()
        self.matches = re.compile(fnmatch.translate(pattern)).match
        sys.meta_path.insert(0, self)

    def find_spec(self, name: str, path: object, target: object = None) -> ModuleSpec | None:
        if not self.matches(name) or getattr(self.thread, "is_searching", False):
            return None
        self.thread.is_searching = True
        try:
            return self.amend(name, importlib.util.find_spec(name))
        finally:
            self.thread.is_searching = False

    def leave(self) -> None:
        # A new list, since another thread may be walking the old one.
        sys.meta_path = [finder for finder in sys.meta_path if finder is not self]


def imported(pattern: str) -> list[ModuleType]:
    """The imported modules whose names match `pattern`, in which * stands for anything."""
    names = fnmatch.filter([*sys.modules], pattern) if "*" in pattern else [pattern]
    return [module for module in map(sys.modules.get, names) if module is not None]


def after_import(pattern: str, action: _Action) -> Callable[[], None]:
    """Calls `action` on each module that matches, now or once it is imported.

    Returns a function that cancels this.
    """

    def finish(module: ModuleType) -> None:
        if "*" not in pattern:
            finder.leave()
        action(module)

    def watch(name: str, spec: Any) -> Any:
        if spec is not None and spec.loader is not None:  # a mere folder has none
            spec.loader = _Loader(spec.loader, finish)
        return spec

    finder = _Finder(pattern, watch)
    try:
        for module in imported(pattern):
            finish(module)
    except BaseException:
        finder.leave()
        raise
    return finder.leave


class _LastResort(_Loader):
    """Stands in for the loader of a module that may not load, or that has none."""

    _FAILURES = ImportError, OSError  # as from a library that was built for another torch

    def __init__(self, loader: Any, stand_in: Callable[[], ModuleType]) -> None:
        self._loader, self._stand_in = loader, stand_in

    def create_module(self, spec: ModuleSpec) -> ModuleType | None:
        if self._loader is not None:
            with contextlib.suppress(*self._FAILURES):
                return self._loader.create_module(spec)
        self._loader = None
        return self._stand_in()

    def exec_module(self, module: Any) -> None:
        if self._loader is not None:
            module.__loader__ = module.__spec__.loader = self._loader
            try:
                self._loader.exec_module(module)
            except self._FAILURES:
                sys.modules[module.__name__] = self._stand_in()  # which the import then gives


def if_import_fails(name: str, stand_in: Callable[[], ModuleType]) -> Callable[[], None]:
    """Supplies a module that is absent or does not load. Returns a function that cancels this.

    Only the loader calls `stand_in`, since a finder runs under Python's global import lock.
    """

    def wrap(name: str, found: Any) -> ModuleSpec:
        spec: Any = found or ModuleSpec(name, None)
        spec.loader = _LastResort(spec.origin and spec.loader, stand_in)  # a folder has no origin
        return spec

    return _Finder(name, wrap).leave
