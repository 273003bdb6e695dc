"""Carries the rule into TorchScript, which compiles neither super() nor a Python wrapper.

TorchScript reads the source of what a wrapper wraps, so each step wraps a small generated method.
That branches on a constant, which TorchScript reads from the module as it compiles. Only the branch
taken is compiled, so an archive that runs on detops alone does not need the stock library.
"""

import inspect
import itertools
import re
import warnings
from collections.abc import Callable
from types import FunctionType
from typing import Any

from torch import nn

from .._source import function_from

_TEMPLATE = """\
def {name}{signature}:
    if self._on_detops_{name}:
        return self._detops_{name}({arguments})
    else:
        return self._stock_{name}({arguments})
"""
_STOCK_TEMPLATE = """\
def {name}{signature}:
    return self._stock_{name}({arguments})
"""

_COUNTER = itertools.count(1)


class Constant:
    """An attribute that TorchScript reads as it compiles. Unlike a property, it is not compiled."""

    def __init__(self, compute: Callable[[Any], object]) -> None:
        self.compute = compute

    def __get__(self, module: nn.Module | None, cls: type | None = None) -> Any:
        return self if module is None else self.compute(module)


class _StockMethod:
    """The method that super() would find now, patched or not."""

    def __init__(self, owner: type, name: str) -> None:
        self.owner, self.name = owner, name

    def __get__(self, module: nn.Module | None, cls: type | None = None) -> Any:
        if module is not None:
            return getattr(super(self.owner, module), self.name)
        # TorchScript asks the class, and files a method under the function's own name.
        found = getattr(super(self.owner, cls), self.name)
        if not isinstance(found, FunctionType):
            return found
        parts = found.__globals__, f"_stock_{self.name}", found.__defaults__, found.__closure__
        renamed = FunctionType(found.__code__, *parts)
        renamed.__annotations__, renamed.__dict__ = found.__annotations__, dict(vars(found))
        return renamed


def _generated_method(owner: type, name: str, function: Any, template: str) -> Any:
    signature = inspect.signature(function)
    source = template.format(
        name=name,
        signature=re.sub(r"\b([A-Za-z_]\w*\.)+", "", str(signature)),  # torch.Tensor to Tensor
        arguments=", ".join(list(signature.parameters)[1:]),
    )
    return function_from(
        source, f"{owner.__module__}.{owner.__name__}.{name}", function.__globals__
    )


def install(
    owner: Any, name: str, function: Any, decide: Callable[[nn.Module], bool] | None
) -> None:
    """Without `decide`, scripts hold the stock method, and the class gains no constants."""
    template = _TEMPLATE if decide else _STOCK_TEMPLATE
    getattr(owner, name).__wrapped__ = _generated_method(owner, name, function, template)
    function.__name__ = f"_detops_{name}"
    setattr(owner, function.__name__, function)
    setattr(owner, f"_stock_{name}", _StockMethod(owner, name))
    if decide is None:  # detectron2 cannot script a class that has `__constants__`
        return
    constants = {
        "_is_installed": False,
        f"_on_detops_{name}": Constant(decide),
        # TorchScript reuses the code of a module with equal constants, but patches come and go.
        f"_revision_of_{name}": Constant(lambda module: 0 if decide(module) else next(_COUNTER)),
    }
    for key, constant in constants.items():
        setattr(owner, key, constant)
    computed = [key for key, member in vars(owner).items() if isinstance(member, Constant)]
    owner.__constants__ = sorted({*getattr(owner, "__constants__", ()), *constants, *computed})


def warn_of_lost_helpers(module: nn.Module) -> None:
    """TorchScript casts a helper object to the class that the stock module declares for it."""
    for cls in type(module).__mro__:
        for name, declared in inspect.get_annotations(cls).items():
            held = vars(module).get(name)
            if not isinstance(declared, type) or declared.__module__ == "builtins":
                continue
            library = declared.__module__.partition(".")[0]
            if isinstance(held, declared) and not type(held).__module__.startswith(library):
                warnings.warn(
                    f"TorchScript runs {name} as a plain {declared.__name__}, with or without "
                    f"detops, and drops the methods of your {type(held).__name__}. "
                    "Use torch.export or a trace to keep them.",
                    stacklevel=2,
                )
