"""Steps: methods of ours that stand in for those of a host's class.

A step is written once, in a subclass of the stock class. `convert` gives a module that subclass.
`install` has the stock method call the step instead, and no class changes.
"""

import contextlib
import copy
import functools
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import TYPE_CHECKING, Any

import torch
from torch import nn

from .._fx import Leaf
from .._private import constant_when_compiled
from .._tracing import exporting, exporting_to_onnx
from . import scripting
from .conditions import UNTESTED, Obstacle, doubt_about_code, obstacle_if, package_of
from .install import declare
from .rule import Need, Replacement
from .tensors import doubt_about, has_kernels, objection

# From each stock class to ours.
SUBCLASSES: dict[type, type] = {}


class HasSteps:
    """Our subclasses derive from the stock class, and then from this or from `Converted`."""

    _caveat = ""  # for reports, if its steps serve only some calls

    if TYPE_CHECKING:  # each step adds attributes

        def __getattr__(self, name: str) -> Any: ...

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if package_of(cls) == package_of(HasSteps) and cls.__bases__[0] is not HasSteps:
            SUBCLASSES[cls.__bases__[0]] = cls

    def __reduce_ex__(self, protocol: Any) -> Any:
        """It pickles as the stock class, so that the file opens without detops."""
        ours = type(self)
        if SUBCLASSES.get(ours.__bases__[0]) is not ours:  # a subclass of the user's
            return object.__reduce_ex__(self, protocol)

        # pickle insists that the object has the class that it writes. So the object has the stock
        # class until pickle, just after that check, runs through its empty list of items.
        def items() -> Iterator[None]:
            self.__class__ = ours.__bases__[0]
            try:
                yield
            finally:
                self.__class__ = ours

        next(no_items := items())
        return *self.__reduce_ex__(protocol)[:3], no_items

    def __deepcopy__(self, memo: dict[int, object] | None) -> Any:
        """Unlike a pickle, a copy stays converted. A parametrized module has no pickle state."""
        is_parametrized = isinstance(self, nn.Module) and hasattr(self, "parametrizations")
        state = vars(self) if is_parametrized else object.__reduce_ex__(self, 4)[2]
        return copy._reconstruct(self, memo, object.__new__, (type(self),), state)  # type: ignore[attr-defined]

    def __copy__(self) -> Any:
        return self.__deepcopy__(None)


class Converted(HasSteps, Leaf):
    """`HasSteps`, for an nn.Module."""

    def __prepare_scriptable__(self) -> "Converted":
        scripting.warn_of_lost_helpers(self)
        return self


class _StepSelf:
    """What a step gets as `self`: the module, with the private methods of our subclass.

    So the step does not depend on the module's class, which is stock under `install`, and which
    another thread may revert at any time. `stock` is the method that it overrides. It is None for
    a call that came through `install`, which the step sees as `self._is_installed`.
    """

    def __init__(self, module: object, step: "Step", stock: Any = None) -> None:
        parts = {"_module": module, "_step": step, "_stock": stock, "_is_installed": stock is None}
        for name, value in parts.items():
            object.__setattr__(self, name, value)

    def __getattr__(self, name: str) -> Any:
        if name == f"_stock_{self._step.method}":
            return (lambda *args, **kwargs: NotImplemented) if self._is_installed else self._stock
        helper = self._step.helpers.get(name)
        if isinstance(helper, scripting.Constant):
            return helper.compute(self._module)
        return getattr(self._module, name) if helper is None else functools.partial(helper, self)

    def __getitem__(self, index: int) -> Any:
        return self._module[index]

    def __iter__(self) -> Iterator[Any]:
        return iter(self._module)

    def __setattr__(self, name: str, value: object) -> None:
        setattr(self._module, name, value)


@constant_when_compiled
def _place_of_stock(cls: type, owner: type, name: str) -> int:
    """Where in the MRO super() would find the method. Without our class, the search starts at 0."""
    order = cls.__mro__
    first = order.index(owner) + 1 if owner in order else 0
    return next(i for i in range(first, len(order)) if name in vars(order[i]))


class Step(Replacement):
    _inherited: Any = None

    def __init__(
        self,
        host: str,
        needs: tuple[Need, ...],
        ours: Any,
        exports: bool = True,
        installs: bool = True,
        widens: bool = False,
        runs_stock: bool = False,
    ) -> None:
        """See `step`."""
        super().__init__(host, ours.__name__, ours, needs)
        self.method, self.exports, self.widens = ours.__name__, exports, widens
        self.installs, self.runs_stock = installs and bool(self.operators), runs_stock

    def __set_name__(self, owner: Any, method: str) -> None:
        self.owner, self.stock_class = owner, owner.__bases__[0]
        self.name = f"{owner.__name__}.{method}"
        self.helpers = {
            name: member
            for name, member in vars(owner).items()
            if name[0] == "_" and isinstance(member, FunctionType | scripting.Constant)
        }
        # The stock class may inherit the method from one of torch's containers.
        self.base = (
            next(cls for cls in self.stock_class.__mro__ if method in vars(cls))
            if hasattr(self.stock_class, method)
            else self.stock_class
        )
        self.package = package_of(self.base)
        self.caveat = (
            f"since detops serves it only {owner._caveat}" if owner._caveat else self.caveat
        )
        setattr(owner, method, self._dispatcher())
        decide = self.is_scripted_on_detops if self.exports else None
        scripting.install(owner, method, self.ours, decide)
        if self.installs:
            declare(self)

    # Under `install`

    def install(self, undo: contextlib.ExitStack) -> None:
        found = getattr(self.stock_class, self.method, None)
        if self.base is not self.stock_class and isinstance(found, FunctionType):
            # Only this class may call us, so it gets a copy of the method that it inherits.
            self._inherited, found = found, FunctionType(found.__code__, found.__globals__)
            found.__qualname__, found.__annotations__ = (
                self._inherited.__qualname__,
                self._inherited.__annotations__,
            )
            setattr(self.stock_class, self.method, found)
            undo.callback(delattr, self.stock_class, self.method)
        self.intercept(found, undo)

    def hook(self, module: Any, /, *args: Any, **kwargs: Any) -> Any:
        if self._inherited and getattr(self.base, self.method) is not self._inherited:
            return getattr(self.base, self.method)(module, *args, **kwargs)  # patched since
        if isinstance(module, self.owner) or not isinstance(module, self.stock_class):
            return NotImplemented  # a converted module has already decided
        return self.offer(module, (_StepSelf(module, self), *args), kwargs)

    # Under `convert`

    def converted_obstacles(self, module: object, cls: type | None = None) -> list[Obstacle]:
        """The step's obstacles, plus one if a patch or a base class replaces the stock method."""
        cls = cls or type(module)
        base = cls.__mro__[_place_of_stock(cls, self.owner, self.method)]
        doubt = doubt_about_code(getattr(base, self.method), self.package, self.method)
        doubt = "" if self.runs_stock and doubt == UNTESTED else doubt
        # A version that we do not know may lack what the other conditions read.
        others = [] if doubt == UNTESTED else self.obstacles(module)
        return others + obstacle_if(f"{base.__name__}.{self.method}", doubt)

    def is_scripted_on_detops(self, module: nn.Module) -> bool:
        devices = {weight.device for weight in module.parameters()}
        if (
            not all(map(has_kernels, devices))
            or self.converted_obstacles(module)
            or self.misfit(module, ())
        ):
            return False
        # A pooler has no weights to say where it will run, so the GPU in use must be sound.
        if not devices and torch.cuda.is_initialized():
            devices = {torch.device("cuda", torch.cuda.current_device())}
        return not any(doubt_about(device, self.operators) for device in devices)

    def call_converted(self, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
        cls = type(module)  # read once, since it may change
        base = cls.__mro__[_place_of_stock(cls, self.owner, self.method)]
        stock = functools.partial(getattr(base, self.method), module)
        # Programs that use the older ONNX exporter rely on the exact graph of the stock code.
        gives_way = torch.jit.is_tracing() and exporting_to_onnx() if self.exports else exporting()
        if gives_way or not issubclass(cls, self.owner) or self.converted_obstacles(module, cls):
            return stock(*args, **kwargs)
        # Only now is it safe to read the layers that the known code has.
        if self.misfit(module, args) or objection((args, kwargs), self.operators):
            return stock(*args, **kwargs)
        result = self.ours(_StepSelf(module, self, stock), *args, **kwargs)
        return stock(*args, **kwargs) if result is NotImplemented else result

    def _dispatcher(self) -> Any:
        def dispatch(module: nn.Module, /, *args: Any, **kwargs: Any) -> Any:
            return self.call_converted(module, args, kwargs)

        # torch.compile limits how often one code object is compiled, so each step gets its own.
        # TorchScript looks for the names of the annotations in the globals.
        code = dispatch.__code__.replace(co_name=self.method)
        dispatcher: Any = FunctionType(code, self.ours.__globals__, closure=dispatch.__closure__)
        functools.update_wrapper(dispatcher, self.ours)
        dispatcher.step = self
        return dispatcher


def step(host: str, *needs: Need, **options: bool) -> Callable[[Callable[..., Any]], Any]:
    """Marks a method as a step. In it, `self._stock_<name>` is the stock method, in scripts too.

    Options:
        exports: false if a converted model's scripts, traces and programs get the stock method.
        installs: false if a kernel or a function gives `install` the same gain. Nor does `install`
            take a step without operators, since that only widens a dtype or helps an export.
        widens: true if it gives float32 for half precision, which `install` must not.
        runs_stock: true if it runs the stock method's own code, so that any source will do.
    """
    return lambda ours: Step(host, needs, ours, **options)


def steps_of(cls: type) -> Iterator[Step]:
    for base in cls.__mro__:
        for member in vars(base).values():
            found = vars(member).get("step") if isinstance(member, FunctionType) else None
            if isinstance(found, Step) and found.owner is base:
                yield found
