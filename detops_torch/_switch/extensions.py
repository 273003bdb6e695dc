"""A host's compiled extension: we replace its kernels, and stand in for it where it is absent."""

import contextlib
import functools
import importlib
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, SourceFileLoader
from types import ModuleType
from typing import Any, NoReturn

from .conditions import Obstacle
from .install import Piece, declare, is_installed, unknown_version
from .rule import Need, Replacement


def put(undo: contextlib.ExitStack, namespace: dict[str, Any], name: str, value: object) -> None:
    """Sets a name until `undo` closes. If the user has set it since, theirs stays."""
    before = {name: namespace[name]} if name in namespace else {}

    @undo.callback
    def restore() -> None:
        if namespace.get(name) is value:
            del namespace[name]
            namespace.update(before)

    namespace[name] = value


class Attribute(Replacement):
    """A callable that has no Python body, which we replace by name in its module."""

    def __init__(
        self, home: ModuleType, ours: Any, *needs: Need, host: str = "", is_only: bool = False
    ) -> None:
        """`is_only` says that the stock callable has no kernel, so ours runs even in exports."""
        super().__init__(host or home.__name__.partition(".")[0], ours.__name__, ours, needs)
        self.home, self.runs_in_exports = home, is_only or isinstance(home, _StandIn)
        self._call: Any = None
        declare(self)

    def install(self, undo: contextlib.ExitStack) -> None:
        stock = getattr(self.home, self.name, None)
        if stock is None:
            return
        # pickle finds a function by its name, so a later `install` puts back the same one.
        if self._call is None or self._call.displaced != stock:
            self._call = self._in_place_of(stock)
        put(undo, vars(self.home), self.name, self._call)

    def _in_place_of(self, stock: Callable[..., Any]) -> Callable[..., Any]:
        def call(*args: Any, **kwargs: Any) -> Any:
            result = self.offer(None, args, kwargs)
            return stock(*args, **kwargs) if result is NotImplemented else result

        call.__module__, call.__qualname__ = self.home.__name__, self.name
        vars(call)["displaced"] = stock
        return call

    def decline(self, refusal: str) -> None:
        if isinstance(self.home, _StandIn):
            self.home.refuse(f"cannot run {self.home.__name__}.{self.name} {refusal}")
        super().decline(refusal)


class _StandIn(ModuleType):
    """An extension that answers to every name, since hosts check for all kernels at import."""

    def __init__(self, host: str, name: str) -> None:
        super().__init__(name)
        # Hosts ask for a loader to learn whether their extension exists.
        self._host, self.__spec__ = host, ModuleSpec(name, SourceFileLoader(name, __file__))

    def refuse(self, problem: str, *args: object, **kwargs: object) -> NoReturn:
        if not is_installed(self._host):
            problem = f"was uninstalled, or excludes {self._host}, so {self.__name__} cannot run"
        raise NotImplementedError(f"detops {problem}; it needs a compiled {self._host}")

    def __getattr__(self, kernel: str) -> Callable[..., NoReturn]:
        if kernel.startswith("_"):
            raise AttributeError(f"module {self.__name__!r} has no attribute {kernel!r}")
        return _refusal(self, kernel)


@functools.cache  # so that a name gives the same object each time, as in any module
def _refusal(module: _StandIn, kernel: str) -> Callable[..., NoReturn]:
    return functools.partial(module.refuse, f"lacks {module.__name__}.{kernel}")


@functools.cache  # one module for each name, however often it is imported
def module_of_kernels(host: str, name: str, operator: str, *kernels: Any) -> ModuleType:
    """A stand-in with these functions, which all call `operator`."""
    module = _StandIn(host, name)
    for kernel in kernels:
        Attribute(module, kernel, operator, host=host)
    return module


class Extension(Piece):
    """A host's extension module. Where that is absent, a stand-in gets `members` as attributes."""

    def __init__(self, name: str, **members: object) -> None:
        super().__init__(name.partition(".")[0], name)
        try:
            self.module, self.is_compiled = importlib.import_module(name), True
        except ImportError:  # also one that was built for another torch
            self.module, self.is_compiled = _StandIn(self.host, name), False
            vars(self.module).update(members)
        declare(self)

    def install(self, undo: contextlib.ExitStack) -> None:
        package, _, attribute = self.name.rpartition(".")
        if package in sys.modules:  # the program may have dropped it since
            put(undo, sys.modules, self.name, self.module)
            put(undo, vars(sys.modules[package]), attribute, self.module)

    def kernel(self, *operators: str) -> Callable[[Any], Any]:
        """Declares that a function is the extension's kernel of the same name."""
        if self.is_compiled and unknown_version(self.host):
            return lambda ours: ours
        return lambda ours: Attribute(self.module, ours, *operators).ours

    def kernels_are_ours(self, *names: str) -> Callable[[object], list[Obstacle]]:
        """A condition, for code that stands in for calls of these kernels."""
        return lambda _: [
            Obstacle(f"{self.name}.{name}")
            for name in names
            if not hasattr(getattr(self.module, name), "displaced")
        ]
