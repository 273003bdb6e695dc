"""The one rule for all Python code of ours that stands in for a host's.

Ours runs only while the code that it stands in for is still the host's own, and detops has kernels
for its tensors. Otherwise the stock code runs, and so calls whatever the user has put there. Ours
may also ask for that, by returning NotImplemented. The choice is made on each call.
"""

import contextlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

import torch

from .._tracing import exporting
from .conditions import UNTESTED, Condition, Obstacle, doubt_about_code, look_up
from .install import Piece, count_stock_call, declare, excluded, leave_alone
from .prologue import code_with_prologue
from .tally import public_name
from .tensors import objection

# What a replacement needs: the name of each operator that it calls, and conditions that cover all
# of the host's code that it stands in for and does not itself call.
Need = str | Condition

# Excluding the operator on the right also excludes the one on the left.
_FAMILIES = {"batched_nms": "nms", "multi_scale_roi_align": "roi_align"}


class Replacement(Piece):
    caveat = "for other arguments"  # why it returned NotImplemented
    runs_in_exports = False  # under `install`, saved graphs are what stock would have written
    widens = False  # if so, it gives float32 where stock gives half precision

    def __init__(self, host: str, name: str, ours: Any, needs: tuple[Need, ...]) -> None:
        super().__init__(host, name)
        self.ours, self.package = ours, host
        self.operators = tuple(need for need in needs if isinstance(need, str))
        self.conditions = [need for need in needs if not isinstance(need, str)]
        self._code: Any = None

    def obstacles(self, module: object) -> list[Obstacle]:
        return [obstacle for condition in self.conditions for obstacle in condition(module)]

    def misfit(self, module: Any, args: tuple[Any, ...]) -> str:
        """Why ours is not meant for this call. Unlike an obstacle, that deserves no warning."""
        return ""

    def exclusion(self) -> str:
        public = [public_name(name) for name in self.operators]
        names = [name for name in [*public, *map(_FAMILIES.get, public)] if name in excluded]
        return f"{names[0]} is excluded" if names else ""

    def _refusal(self, module: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> str:
        if not self.runs_in_exports and exporting():
            return "while it was traced or exported"
        if exclusion := self.exclusion():
            return f"because {exclusion}"
        if misfit := self.misfit(module, args[1:]):
            return misfit
        if obstacles := self.obstacles(module):
            return f"because {obstacles[0].place.lstrip('.')} {obstacles[0].reason}"
        return objection((args, kwargs), self.operators, self.widens)

    def offer(self, module: object, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        """A call under `install`. It gives NotImplemented if the stock code must run."""
        if not self.is_wanted():  # a compiled graph, or a holder of ours, outlives `uninstall`
            return NotImplemented
        refusal = self._refusal(module, args, kwargs)
        result = NotImplemented if refusal else self.ours(*args, **kwargs)
        if result is NotImplemented:
            self.decline(refusal or self.caveat)
        return result

    def decline(self, refusal: str) -> None:
        if not torch.compiler.is_dynamo_compiling():
            count_stock_call(self.name, refusal)

    def hook(self, *args: Any, **kwargs: Any) -> Any:
        return self.offer(None, args, kwargs)

    def intercept(self, found: Any, undo: contextlib.ExitStack) -> None:
        """Gives the stock function, beneath its decorators, a prologue that offers us each call."""
        stock: Any = inspect.unwrap(found)
        if doubt := doubt_about_code(stock, self.package, self.name.rpartition(".")[2]):
            return leave_alone(self.name, f"it {doubt}", warn=doubt == UNTESTED)
        self._code = self._code or code_with_prologue(stock, self.hook)
        undo.callback(setattr, stock, "__code__", stock.__code__)
        stock.__code__ = self._code


class Function(Replacement):
    """A Python function of a host, which `install` replaces for everyone who holds it."""

    def __init__(self, home: ModuleType, name: str, ours: Any, *needs: Need) -> None:
        super().__init__(home.__name__.partition(".")[0], name, ours, needs)
        self._home = home
        declare(self)

    def install(self, undo: contextlib.ExitStack) -> None:
        self.intercept(look_up(self._home, self.name), undo)


def replaces(home: ModuleType, *needs: Need) -> Callable[[Any], Any]:
    """Declares that a function stands in for the one of the same name in `home`."""
    return lambda ours: Function(home, ours.__name__, ours, *needs).ours
