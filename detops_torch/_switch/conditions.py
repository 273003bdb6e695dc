"""What a replacement needs to be unchanged before it may stand in for stock code.

A condition looks at a module, and lists what is in the way. It runs on every call, and
torch.compile traces it into guards, so it stays plain Python without a cache.
"""

import sys
from collections.abc import Callable
from types import FunctionType, MethodType, ModuleType
from typing import Any, NamedTuple

import torch
from torch import nn

from .._private import constant_when_compiled
from .sources import is_tested

OWN_CODE = "is your own"
UNTESTED = "is not a version that detops has been tested with"


class Obstacle(NamedTuple):
    place: str  # a full name, or one within the module that starts with a dot
    reason: str = OWN_CODE


Condition = Callable[[Any], list[Obstacle]]

# Libraries decorate some of their functions for TorchScript, and FX wraps some while it traces.
_TRANSPARENT_WRAPPERS = ("torch.jit._trace", "torch.fx._symbolic_trace", "torch.autograd.function")
# A decorator that one library uses itself would be a user's patch in another.
_OWN_DECORATORS = {"mmcv": "mmengine.utils.misc", "detectron2": "torch.utils._contextlib"}
_BOOLEAN_DISPATCH = "torch._jit_internal"


def package_of(cls: type) -> str:
    return cls.__module__.partition(".")[0]


def doubt_about_code(function: Any, package: str, name: str) -> str:
    """Why we cannot stand in for `function`. Empty if it is the host's own, from a known source.

    It goes by where a function was written, since a patch may be older than our import.
    functools.wraps copies a function's names onto its wrapper, but not its globals.
    """
    if not isinstance(function, FunctionType) or function.__name__ != name:
        return OWN_CODE
    claimed, written_in = function.__module__, function.__globals__.get("__name__", "")
    if not isinstance(claimed, str) or not claimed.startswith(f"{package}."):
        return OWN_CODE
    if claimed not in sys.modules:  # the program has dropped it, so its source cannot be read
        return OWN_CODE
    if written_in in _TRANSPARENT_WRAPPERS or written_in == _OWN_DECORATORS.get(package):
        return doubt_about_code(getattr(function, "__wrapped__", None), package, name)
    # Source that was edited and run again with exec() has the right globals, but not the file.
    from_file = function.__code__.co_filename.endswith(f"{written_in.rpartition('.')[2]}.py")
    if not from_file or written_in not in (claimed, _BOOLEAN_DISPATCH):
        return OWN_CODE
    return "" if is_tested(function) else UNTESTED


def obstacle_if(place: str, doubt: str) -> list[Obstacle]:
    return [Obstacle(place, doubt)] if doubt else []


def look_up(home: ModuleType, name: str) -> Any:
    """A `function` or a `Class.method`, or None."""
    outer, _, method = name.partition(".")
    found = getattr(home, outer, None)
    return getattr(found, method, None) if method else found


@constant_when_compiled
def _doubt_in(home: ModuleType, name: str, package: str) -> str:
    return doubt_about_code(look_up(home, name), package, name.rpartition(".")[2])


def functions(home: ModuleType, *names: str, package: str = "") -> Condition:
    """The `function`s and `Class.method`s that stock code looks up in `home`.

    They must be the unchanged code of `package`, which is by default the library of `home`.
    """
    prefix, package = home.__name__, package or home.__name__.partition(".")[0]

    def check(_: object) -> list[Obstacle]:
        obstacles = []
        for name in names:
            # torch.compile cannot look inside every function, but it guards those that it compares.
            doubt = UNTESTED if look_up(home, name) is None else _doubt_in(home, name, package)
            obstacles += obstacle_if(f"{prefix}.{name}", doubt)
        return obstacles

    return check


def _methods_of(owner: object, place: str, package: str, names: tuple[str, ...]) -> list[Obstacle]:
    obstacles = []
    for name in names:
        method = getattr(owner, name, None)
        is_bound = isinstance(method, MethodType) and method.__self__ is owner
        function = method.__func__ if is_bound else None  # type: ignore[union-attr]
        obstacles += obstacle_if(f"{place}.{name}", doubt_about_code(function, package, name))
    return obstacles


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


def methods(package: str, *names: str) -> Condition:
    """Methods of the module itself, which a patch or a subclass may replace."""
    return lambda module: _methods_of(module, "", package, names)


def held_function(attribute: str, package: str, name: str) -> Condition:
    """A function that the module keeps in an attribute."""
    return lambda module: obstacle_if(
        f".{attribute}", doubt_about_code(getattr(module, attribute), package, name)
    )


def helper(attribute: str, package: str, class_name: str, *names: str) -> Condition:
    """An object of exactly the library's class, with these methods."""

    def check(module: nn.Module) -> list[Obstacle]:
        held = getattr(module, attribute)
        if type(held).__name__ != class_name or package_of(type(held)) != package:
            return [Obstacle(f".{attribute}")]
        return _methods_of(held, f".{attribute}", package, names)

    return check


def applied(home: ModuleType, name: str, class_name: str) -> Condition:
    """The `apply` of an autograd.Function, which stock code looks up in `home` as a function."""
    both_ways = functions(home, f"{class_name}.forward", f"{class_name}.backward")

    def check(_: object) -> list[Obstacle]:
        found = getattr(home, name, None)
        owner = getattr(getattr(found, "displaced", found), "__self__", None)  # see `Attribute`
        is_stock = owner is not None and owner is getattr(home, class_name, None)
        return both_ways(None) if is_stock else [Obstacle(f"{home.__name__}.{name}")]

    return check


@constant_when_compiled
def _has_users_call(cls: type) -> bool:
    """Whether `__call__` was written outside detops. Some of our classes have one too, for FX."""
    written_in = getattr(cls.__call__, "__globals__", {}).get("__name__", "")
    return written_in.partition(".")[0] != __name__.partition(".")[0]


def is_watched(child: nn.Module) -> bool:
    """Whether a hook, on it or on every module, or a method of its own would see it called."""
    every = torch.nn.modules.module
    return bool(
        child._forward_pre_hooks
        or child._forward_hooks
        or child._backward_pre_hooks
        or child._backward_hooks
        or every._global_forward_pre_hooks
        or every._global_forward_hooks
        or every._global_backward_pre_hooks
        or every._global_backward_hooks
        or "forward" in vars(child)
        or "_conv_forward" in vars(child)
        or (type(child).__call__ is not nn.Module.__call__ and _has_users_call(type(child)))
    )


def children(attribute: str, *classes: type) -> Condition:
    """A child or a list of them that a step does not call: of exactly these classes, unhooked."""

    def check(module: nn.Module) -> list[Obstacle]:
        held = getattr(module, attribute)
        listed = list(held) if isinstance(held, nn.ModuleList) else [held]
        if any(type(child) not in classes for child in listed):
            return [Obstacle(f".{attribute}", f"is no plain {classes[0].__name__}")]
        watched = any(map(is_watched, listed))
        return [Obstacle(f".{attribute}", "has a hook or a forward of yours")] if watched else []

    return check


def setting(attribute: str, is_supported: Callable[[Any], bool]) -> Condition:
    return lambda module: (
        []
        if is_supported(getattr(module, attribute))
        else [Obstacle(f".{attribute}", "has a value that detops does not support")]
    )
