"""The global patches that an adapter's install() makes, and their undoing.

A replacement follows the rule of a converted step: the function that it replaced still runs
wherever ours would not do the same. Ours may also ask for that, by returning NotImplemented.
"""

import functools
import importlib
import importlib.util
import sys
import warnings
from collections.abc import Callable, Iterator
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any, NoReturn

from torch import Tensor

from .._after_import import after_import
from .._switch.conditions import Condition
from .._switch.tensors import doubt_about, operators_of, supports
from .._tracing import exporting
from ._versions import Releases

_Function = Callable[..., Any]


class _NoSource:
    """A loader, since libraries ask for one to learn whether their extension exists."""

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, module: ModuleType) -> None:
        pass


@functools.cache
def _stand_in(name: str) -> ModuleType:
    """An extension that answers to every name. It is made once, since importers keep it."""

    def lacking(kernel: str) -> _Function:
        if kernel.startswith("_"):
            raise AttributeError(f"module {name!r} has no attribute {kernel!r}")

        def refuse(*args: object, **kwargs: object) -> NoReturn:
            raise NotImplementedError(
                f"detops lacks {name}.{kernel}{_cause(name, kernel, args)}; "
                f"it needs a compiled {name.partition('.')[0]}"
            )

        return refuse

    loader: Any = _NoSource()
    module = importlib.util.module_from_spec(ModuleSpec(name, loader))
    vars(module).update(__getattr__=lacking, _provided={})
    return module


def doubt_about_call(ours: _Function, args: tuple[object, ...]) -> str:
    """Why the trial of a GPU rules this call out. Empty if it does not."""
    devices = (argument.device for argument in args if isinstance(argument, Tensor))
    return next(filter(None, (doubt_about(device, operators_of(ours)) for device in devices)), "")


def _cause(extension: str, kernel: str, args: tuple[object, ...]) -> str:
    ours = _stand_in(extension)._provided.get(kernel)
    if ours is None:
        return ""
    if extension not in sys.modules:
        return " once uninstalled"
    doubt = doubt_about_call(ours, args)
    return f", because {doubt}" if doubt else " for these arguments or their device"


def _holders(name: str, value: object, package: str = "") -> Iterator[dict[str, Any]]:
    """The globals of each module that has imported `value` under `name`."""
    for module_name, module in [*sys.modules.items()]:
        if isinstance(module, ModuleType) and module_name.startswith(package):
            namespace = object.__getattribute__(module, "__dict__")  # a lazy module stays asleep
            if namespace.get(name) is value:
                yield namespace


class Patches:
    def __init__(self, releases: Releases) -> None:
        self._releases, self.active = releases, False
        self._undoing: list[Callable[[], object]] = []

    def install(self, patch: Callable[["Patches"], None]) -> bool:
        package = self._releases.package
        # A folder of that name in the working directory imports too, as a namespace.
        spec = sys.modules.get(package) or importlib.util.find_spec(package)
        if spec is None or (isinstance(spec, ModuleSpec) and spec.origin is None):
            raise ModuleNotFoundError(
                f"detops cannot adapt {package}, which is not installed", name=package
            )
        importlib.import_module(package)  # under `run`, this has installed the patches
        if not self.active and self._releases.check():
            self.active = True
            try:
                patch(self)
            except BaseException:
                self.uninstall()
                raise
        return self.active

    def uninstall(self) -> None:
        self.active = False
        while self._undoing:
            self._undoing.pop()()

    def extension(self, name: str) -> tuple[ModuleType, bool]:
        """The library's compiled extension, or else a stand-in; and whether it is the former."""
        try:
            return importlib.import_module(name), True
        except ImportError:  # also one that was built for another torch
            package, _, attribute = name.rpartition(".")
            self.put(sys.modules, name, _stand_in(name))
            self.put(vars(sys.modules[package]), attribute, _stand_in(name))
            return _stand_in(name), False

    def put(self, namespace: dict[str, Any], name: str, value: object) -> None:
        before = {name: namespace[name]} if name in namespace else {}

        def undo() -> None:
            if namespace.get(name) is value:
                del namespace[name]
                namespace.update(before)

        namespace[name] = value
        self._undoing.append(undo)

    def on_uninstall(self, undo: Callable[[], object]) -> None:
        self._undoing.append(undo)

    def after_import(self, name: str, patch: Callable[[ModuleType], None]) -> None:
        """For a module that is slow to import, or needs more than the library's core."""
        self._undoing.append(after_import(name, lambda: patch(sys.modules[name])))

    def _wrapped(self, stock: _Function, ours: _Function, may_run: Callable[[], bool]) -> _Function:
        operators = operators_of(ours)

        @functools.wraps(stock)
        def replacement(*args: Any, **kwargs: Any) -> Any:
            if self.active and may_run() and supports((args, kwargs), operators):
                result = ours(*args, **kwargs)
                if result is not NotImplemented:
                    return result
            return stock(*args, **kwargs)

        vars(replacement)["__prepare_scriptable__"] = lambda: stock
        return replacement

    def guarded(self, stock: _Function, ours: _Function, *conditions: Condition) -> _Function:
        """`conditions` name all of the library that `ours` stands in for."""
        return self._wrapped(
            stock, ours, lambda: not exporting() and not any(check(None) for check in conditions)
        )

    def replace_kernel(self, extension: ModuleType, ours: _Function) -> None:
        """The kernel of the same name. No Python stands behind it, so exports run ours too."""
        name = ours.__name__
        vars(extension).get("_provided", {})[name] = ours
        self.put(vars(extension), name, self._wrapped(getattr(extension, name), ours, lambda: True))

    def replace(self, home: ModuleType, ours: _Function, *conditions: Condition) -> None:
        """The function of the same name in `home`, and wherever else it has been imported."""
        name = ours.__name__
        if obstacles := [found for condition in conditions for found in condition(None)]:
            reasons = " and ".join(f"{found.place} {found.reason}" for found in obstacles)
            return warnings.warn(f"detops leaves {name} as it is, because {reasons}", stacklevel=5)
        stock = getattr(home, name)
        replacement = self.guarded(stock, ours, *conditions)
        replacement.__module__ = home.__name__  # where a pickle finds it
        replacement.__name__ = replacement.__qualname__ = name
        # torchvision's functions are replaced only where the library has imported them.
        within = self._releases.package if str(stock.__module__).startswith("torchvision") else ""

        def swap(old: _Function, new: _Function) -> None:
            for namespace in _holders(name, old, within):
                namespace[name] = new

        swap(stock, replacement)
        self._undoing.append(lambda: swap(replacement, stock))
