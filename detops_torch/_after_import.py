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
    """The modules of that name, in which * stands for anything, that have been imported."""
    names = fnmatch.filter([*sys.modules], pattern) if "*" in pattern else [pattern]
    return [module for module in map(sys.modules.get, names) if module is not None]


def after_import(pattern: str, action: _Action) -> Callable[[], None]:
    """Calls `action` on each such module, now or once it is imported. The result cancels that."""

    def finish(module: ModuleType) -> None:
        if "*" not in pattern:
            finder.leave()
        action(module)

    def watch(name: str, spec: Any) -> Any:
        if spec is not None and spec.loader is not None:  # a mere folder has none
            spec.loader = _Loader(spec.loader, finish)
        return spec

    finder = _Finder(pattern, watch)
    for module in imported(pattern):
        finish(module)
    return finder.leave


def before_import(name: str, action: Callable[[], object]) -> None:
    """Calls `action` when that module is first looked for. It may add a finder."""

    def search_again(name: str, _: Any) -> ModuleSpec | None:
        finder.leave()
        action()
        return importlib.util.find_spec(name)

    finder = _Finder(name, search_again)


class _LastResort:
    """A loader that tries the real module first, if there is one."""

    def __init__(self, real: Any, stand_in: Callable[[], ModuleType]) -> None:
        self._real, self._stand_in = real, stand_in

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, placeholder: ModuleType) -> None:
        """An import gives whatever is in `sys.modules` once this has run."""
        if self._real is not None and self._real.origin is not None:
            with contextlib.suppress(ImportError):  # as from a library built for another torch
                module = sys.modules[self._real.name] = importlib.util.module_from_spec(self._real)
                return self._real.loader.exec_module(module)
        sys.modules[placeholder.__name__] = stand_in = self._stand_in()
        if self._real is not None and self._real.origin is None:  # a folder of that name
            stand_in.__path__ = self._real.submodule_search_locations


def if_import_fails(name: str, stand_in: Callable[[], ModuleType]) -> Callable[[], None]:
    """Supplies a module that is absent, or that does not load. The result cancels that."""

    def wrap(name: str, real: Any) -> ModuleSpec:
        return ModuleSpec(name, _LastResort(real, stand_in), origin=real and real.origin)  # type: ignore[arg-type]

    return _Finder(name, wrap).leave
