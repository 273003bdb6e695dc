"""The one rule for every converted step.

A step is a method of ours that overrides a stock one. It runs only while the code that it stands in
for is still the library's own, and detops has kernels for its tensors. Otherwise the stock method
runs, and so calls whatever the user has put there.

Eager code, torch.compile, torch.export and tracing decide on each call. TorchScript decides when it
compiles the module; see `scripting.py`.
"""

import functools
from collections.abc import Callable, Iterator
from types import FunctionType, MethodType
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from .._fx import call_as_leaf, is_traced_by_fx
from .._tracing import exporting, exporting_to_onnx
from . import scripting
from .conditions import Condition, Obstacle, overridden
from .tensors import doubt_about, has_kernels, operators_of, supports


class HasSteps:
    """The second base of a helper's class that has steps. The first is the stock class."""

    _caveat = ""  # for explain(), if it runs on detops only for some inputs

    if TYPE_CHECKING:  # each step adds attributes

        def __getattr__(self, name: str) -> Any: ...

    def _has_stock_form(self) -> bool:
        """False if it was given options that the stock class lacks, so nothing can stand in."""
        return True

    def _added_state(self) -> dict[str, Any]:
        """The attributes that a converted module needs, since our __init__ never ran on it."""
        return {}


class Converted(HasSteps, nn.Module):
    """The second base of a module's class that has steps."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # As a leaf of an FX graph, the module still runs its hooks and decides on each call.
        if args and is_traced_by_fx(self, args[0]) and self._can_be_leaf(args[0].tracer):
            return call_as_leaf(self, args, kwargs)
        return super().__call__(*args, **kwargs)

    def _can_be_leaf(self, tracer: Any) -> bool:
        """Quantizers know only stock code, and FX looks inside a forward of the user's."""
        has_our_forward = hasattr(getattr(self.forward, "__func__", None), "step")
        return has_our_forward and "quantiz" not in type(tracer).__module__

    def __prepare_scriptable__(self) -> "Converted":
        scripting.warn_of_lost_helpers(self)
        return self


class Step:
    def __init__(
        self, function: Any, package: str, conditions: tuple[Condition, ...], exports: bool
    ) -> None:
        self.function, self.name = function, function.__name__
        self.package, self.conditions, self.exports = package, conditions, exports
        self.operators = operators_of(function)

    def __set_name__(self, owner: type[nn.Module], name: str) -> None:
        self.owner = owner
        self.conditions += (overridden(owner, self.package, name),)
        setattr(owner, name, self._dispatcher())
        setattr(owner, f"_detops_{name}", self.function)
        decide = self.is_scripted_on_detops if self.exports else None
        scripting.install(owner, name, self.function, decide)

    def stock(self, module: nn.Module) -> Any:
        return getattr(super(self.owner, module), self.name)

    def obstacles(self, module: Any) -> list[Obstacle]:
        if not module._has_stock_form():
            return []
        return [obstacle for condition in self.conditions for obstacle in condition(module)]

    def is_scripted_on_detops(self, module: nn.Module) -> bool:
        devices = {weight.device for weight in module.parameters()}
        if not all(map(has_kernels, devices)) or self.obstacles(module):
            return False
        # A pooler has no weights to say where it will run, so the GPU in use must be sound.
        if not devices and torch.cuda.is_initialized():
            devices = {torch.device("cuda", torch.cuda.current_device())}
        return not any(doubt_about(device, self.operators) for device in devices)

    def choose(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        if self.owner not in type(module).__mro__:  # a wrapper kept this method through revert()
            return MethodType(getattr(type(module), self.name), module)
        ours = getattr(module, f"_detops_{self.name}")
        if not module._has_stock_form():
            return ours
        # Scripts for the older exporter rely on the very graph that the stock code gives.
        if torch.jit.is_tracing() and exporting_to_onnx():
            return self.stock(module)
        if not self.exports and exporting():
            return self.stock(module)
        if self.obstacles(module) or not supports((args, kwargs), self.operators):
            return self.stock(module)
        return ours

    def _dispatcher(self) -> Any:
        def dispatch(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            return self.choose(module, args, kwargs)(*args, **kwargs)

        # torch.compile limits how often one code object is compiled, so each step gets its own.
        # TorchScript looks for the names of the annotations in the globals.
        code = dispatch.__code__.replace(co_name=self.name)
        dispatcher: Any = FunctionType(
            code, self.function.__globals__, closure=dispatch.__closure__
        )
        functools.update_wrapper(dispatcher, self.function)
        dispatcher.step = self
        return dispatcher


def step(
    package: str, *conditions: Condition, exports: bool = True
) -> Callable[[Callable[..., Any]], Any]:
    """Marks a method as a step. `conditions` name all of `package` that it does not itself call.

    Within any method of the class, `self._stock_<name>` is the stock method, even in TorchScript.
    Without `exports`, scripts, traces and exported programs get the stock method.
    """
    return lambda function: Step(function, package, conditions, exports)


def steps_of(module: object) -> Iterator[Step]:
    for cls in type(module).__mro__:
        for member in vars(cls).values():
            found = vars(member).get("step") if isinstance(member, FunctionType) else None
            if isinstance(found, Step) and found.owner is cls:
                yield found
