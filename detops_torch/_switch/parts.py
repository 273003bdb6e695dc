"""Finds the parts of a model that detops has steps for, and names them."""

import contextlib
import operator
from collections.abc import Iterator
from typing import Any

from torch import jit, nn

from .._after_import import imported
from .conditions import Obstacle, package_of
from .hosts import HOSTS
from .install import load_adapter, unknown_version
from .steps import SUBCLASSES


def load_steps_for(model: object) -> None:
    """Fills SUBCLASSES for the hosts that are imported, since a model can hold no other's class."""
    if not isinstance(model, nn.Module) or isinstance(model, jit.ScriptModule):
        raise TypeError(f"detops takes an nn.Module that is not yet scripted, got {type(model)}")
    for name, host in HOSTS.items():
        for theirs, ours in host.modules.items():
            for home in imported(theirs):
                if imported(name) and not unknown_version(name):
                    load_adapter(name, ours, home)


def named_parts(model: nn.Module, prefix: str = "", each_once: bool = True) -> Iterator[Any]:
    """Each module, and each other object with steps that one holds, alone or in a list."""
    helpers = tuple(cls for cls in SUBCLASSES if not issubclass(cls, nn.Module))
    for name, module in model.named_modules(prefix=prefix, remove_duplicate=each_once):
        yield name, module
        for key, value in [*vars(module).items()] if helpers else ():
            place = f"{name}.{key}".lstrip(".")
            listed = enumerate(value) if isinstance(value, list) else ()
            held = [(place, value), *((f"{place}.{i}", item) for i, item in listed)]
            yield from (pair for pair in held if isinstance(pair[1], helpers))
        if path := getattr(HOSTS.get(package_of(type(module))), "copy", ""):
            with contextlib.suppress(AttributeError):
                twin = operator.attrgetter(path)(module)
                yield from named_parts(twin, f"{name}.{path}".lstrip("."), each_once)


def subclass_for(part: object) -> type | None:
    """Our subclass of the nearest stock class that `part` derives from, if there is one."""
    return next((SUBCLASSES[cls] for cls in type(part).__mro__ if cls in SUBCLASSES), None)


def is_users_class(part: object) -> bool:
    return package_of(type(part)) not in (*HOSTS, __name__.partition(".")[0])


def title(name: str, part: object) -> str:
    return f"{name or 'the model'} ({type(part).__name__})"


def place_of(name: str, obstacle: Obstacle) -> str:
    is_within_part = obstacle.place.startswith(".")
    return (name + obstacle.place).lstrip(".") if is_within_part else obstacle.place
