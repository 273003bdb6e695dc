"""What a step needs to be unchanged before it may stand in for stock code.

A condition looks at a module, and lists what is in the way. It runs on every call, and
torch.compile traces it into guards, so it stays plain Python without a cache.
"""

from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

from torch import nn

from .._private import constant_when_compiled

OWN_CODE = "is your own"


class Obstacle(NamedTuple):
    place: str  # a full name, or one within the module that starts with a dot
    reason: str = OWN_CODE


Condition = Callable[[Any], list[Obstacle]]

# Libraries decorate some of their functions for TorchScript, and FX wraps some while it traces.
_TRANSPARENT_WRAPPERS = ("torch.jit._trace", "torch.fx._symbolic_trace", "torch.autograd.function")
# A decorator that one library uses itself would be a user's patch in another.
_OWN_DECORATORS = {"mmcv": "mmengine.utils.misc", "detectron2": "torch.utils._contextlib"}
_OUR_WRAPPERS = "detops_torch.adapters._patches"
_BOOLEAN_DISPATCH = "torch._jit_internal"


def package_of(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def _written_in(function: FunctionType) -> str:
    """Empty for generated code, such as FX's, whose globals belong to no module."""
    return function.__globals__.get("__name__", "")


def _behind_our_wrapper(function: Any) -> Any:
    is_ours = isinstance(function, FunctionType) and _written_in(function) == _OUR_WRAPPERS
    return getattr(function, "__wrapped__", None) if is_ours else function


def _is_stock(function: Any, package: str, name: str) -> bool:
    """Goes by where a function was written, since a patch may be older than our import.

    functools.wraps copies a function's names onto its wrapper, but not its globals.
    """
    function = _behind_our_wrapper(function)
    if not isinstance(function, FunctionType) or function.__name__ != name:
        return False
    claimed = function.__module__
    if not isinstance(claimed, str) or not claimed.startswith(f"{package}."):
        return False
    written_in = _written_in(function)
    if written_in in _TRANSPARENT_WRAPPERS or written_in == _OWN_DECORATORS.get(package):
        return _is_stock(getattr(function, "__wrapped__", None), package, name)
    # Source that was edited and run again with exec() has the right globals, but not the file.
    from_file = function.__code__.co_filename.endswith(f"{written_in.rpartition('.')[2]}.py")
    return from_file and written_in in (claimed, _BOOLEAN_DISPATCH)


@constant_when_compiled
def _is_stock_in(home: ModuleType, name: str, package: str) -> bool:
    return _is_stock(getattr(home, name), package, name)


def _has_stock_method(owner: object, package: str, name: str) -> bool:
    method = getattr(owner, name, None)
    is_bound = isinstance(method, MethodType) and method.__self__ is owner
    return is_bound and _is_stock(method.__func__, package, name)  # type: ignore[union-attr]


@constant_when_compiled
def _next_to_define(cls: type, owner: type, name: str) -> int:
    """The place in the MRO where super() would find the method."""
    order = cls.__mro__
    return next(i for i in range(order.index(owner) + 1, len(order)) if name in vars(order[i]))


def overridden(owner: type, package: str, name: str) -> Condition:
    """The stock method that `owner` overrides."""

    def check(module: nn.Module) -> list[Obstacle]:
        cls = type(module).__mro__[_next_to_define(type(module), owner, name)]
        is_stock = _is_stock(getattr(cls, name), package, name)
        return [] if is_stock else [Obstacle(f"{cls.__name__}.{name}")]

    return check


def functions(home: ModuleType, *names: str, package: str = "") -> Condition:
    """The functions that stock code looks up in `home`: its library's, or those of `package`."""
    prefix, package = home.__name__, package or home.__name__.partition(".")[0]
    # torch.compile cannot look inside every function, but it guards those that it compares.
    return lambda _: [
        Obstacle(f"{prefix}.{name}")
        for name in names
        if getattr(home, name, None) is None or not _is_stock_in(home, name, package)
    ]


@constant_when_compiled
def _has_defaults(home: ModuleType, name: str, *values: object) -> bool:
    return getattr(getattr(home, name, None), "__defaults__", values) == values


def defaults(home: ModuleType, name: str, *values: object) -> Condition:
    """The default arguments of a function, which stock code leaves to it."""
    place = f"{home.__name__}.{name}.__defaults__"
    return lambda _: [] if _has_defaults(home, name, *values) else [Obstacle(place)]


def imported(home: ModuleType, alias: str, original: object) -> Condition:
    """A Python module, or any one object, that stock code in `home` calls through."""
    place = f"{home.__name__}.{alias}"
    return lambda _: [] if getattr(home, alias, None) is original else [Obstacle(place)]


def constructed(home: ModuleType, class_name: str, *names: str) -> Condition:
    """A class that stock code looks up in `home` to make an object, with these methods."""
    place, package = f"{home.__name__}.{class_name}", home.__name__.partition(".")[0]

    def check(_: nn.Module) -> list[Obstacle]:
        cls = getattr(home, class_name, None)
        is_stock = all(_is_stock(getattr(cls, name, None), package, name) for name in names)
        return [] if is_stock else [Obstacle(place)]

    return check


def methods(package: str, *names: str) -> Condition:
    """Methods of the module itself, which a patch or a subclass may replace."""
    return lambda module: [
        Obstacle(f".{name}") for name in names if not _has_stock_method(module, package, name)
    ]


def held_function(attribute: str, package: str, name: str) -> Condition:
    """A function that the module keeps in an attribute."""
    return lambda module: (
        [] if _is_stock(getattr(module, attribute), package, name) else [Obstacle(f".{attribute}")]
    )


def helper(attribute: str, package: str, class_name: str, *names: str) -> Condition:
    """An object of exactly the library's class, with these methods."""

    def check(module: nn.Module) -> list[Obstacle]:
        held = getattr(module, attribute)
        if type(held).__name__ != class_name or package_of(type(held)) != package:
            return [Obstacle(f".{attribute}")]
        return [
            Obstacle(f".{attribute}.{name}")
            for name in names
            if not _has_stock_method(held, package, name)
        ]

    return check


def applied(home: ModuleType, name: str, class_name: str) -> Condition:
    """The `apply` of an autograd.Function, which stock code looks up in `home` as a function."""

    def check(_: object) -> list[Obstacle]:
        owner = getattr(_behind_our_wrapper(getattr(home, name, None)), "__self__", None)
        is_stock = owner is not None and owner is getattr(home, class_name, None)
        return [] if is_stock else [Obstacle(f"{home.__name__}.{name}")]

    return check


def _is_watched(child: nn.Module) -> bool:
    hooks = child._forward_pre_hooks, child._forward_hooks
    return any((*hooks, child._backward_pre_hooks, child._backward_hooks, "forward" in vars(child)))


def children(attribute: str, *classes: type) -> Condition:
    """A child or a list of them that a step does not call: of exactly these classes, unhooked."""

    def check(module: nn.Module) -> list[Obstacle]:
        held = getattr(module, attribute)
        listed = list(held) if isinstance(held, nn.ModuleList) else [held]
        if any(type(child) not in classes for child in listed):
            return [Obstacle(f".{attribute}", f"is no plain {classes[0].__name__}")]
        watched = any(map(_is_watched, listed))
        return [Obstacle(f".{attribute}", "has a hook or a forward of yours")] if watched else []

    return check


def setting(attribute: str, is_supported: Callable[[Any], bool]) -> Condition:
    return lambda module: (
        []
        if is_supported(getattr(module, attribute))
        else [Obstacle(f".{attribute}", "has a value that detops does not support")]
    )
