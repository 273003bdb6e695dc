"""Gives each module of a model the subclass that runs on detops, takes it back, and reports."""

import importlib
import sys
import warnings
from collections.abc import Iterable, Iterator
from typing import Any, TypeVar

from torch import device, jit, nn

from ..ops.max_pool import MaxPool2d
from .conditions import OWN_CODE, Obstacle, package_of
from .rule import HasSteps, Step, steps_of
from .tensors import advice_for, doubt_about, has_kernels

_Model = TypeVar("_Model", bound=nn.Module)

# Each of these modules has subclasses(), and a check_version() that warns of an untested library.
_HOSTS = {
    "torchvision": "detops_torch.models._host",
    "transformers": "detops_torch.adapters.transformers",
    "mmdet": "detops_torch.adapters.mmcv._host",
    "detectron2": "detops_torch.adapters.detectron2._host",
    "ultralytics": "detops_torch.adapters.ultralytics._host",
}


def _subclass_table() -> dict[type, type]:
    """From each stock class to ours. A model holds no class of a library that was not imported."""
    subclasses: list[type] = [MaxPool2d]
    for library, host in _HOSTS.items():
        if sys.modules.get(library):
            subclasses += importlib.import_module(host).subclasses()
    return {subclass.__bases__[0]: subclass for subclass in subclasses}


def _is_any(part: object, classes: Iterable[type]) -> bool:
    return isinstance(part, tuple(classes))


def _named_parts(
    model: nn.Module, classes: Iterable[type], remove_duplicate: bool = True
) -> Iterator[tuple[str, Any]]:
    """Each module, and each helper of `classes` that one holds, alone or in a list."""
    helpers = tuple(cls for cls in classes if not issubclass(cls, nn.Module))
    for name, module in model.named_modules(remove_duplicate=remove_duplicate):
        yield name, module
        for key, value in [*vars(module).items()] if helpers else ():
            place = f"{name}.{key}".lstrip(".")
            if isinstance(value, helpers):
                yield place, value
            elif isinstance(value, list):
                yield from ((f"{place}.{i}", v) for i, v in enumerate(value) if _is_any(v, helpers))


def _is_the_librarys(part: object, classes: Iterable[type]) -> bool:
    """Whether its class, which derives from one of `classes`, comes from the same library."""
    package = package_of(type(part))
    is_host = package in _HOSTS
    return is_host and any(isinstance(part, cls) and package_of(cls) == package for cls in classes)


def _check_model(model: object) -> None:
    if not isinstance(model, nn.Module) or isinstance(model, jit.ScriptModule):
        raise TypeError(f"detops takes an nn.Module that is not yet scripted, got {type(model)}")


def _skipped(
    model: nn.Module, classes: Iterable[type], skip: Iterable[str | type] | str | type
) -> set[object]:
    named = dict(_named_parts(model, classes, remove_duplicate=False))
    roots: list[object] = []
    for entry in [skip] if isinstance(skip, str | type) else skip:
        if isinstance(entry, type):
            roots += [module for module in named.values() if _is_any(module, [entry])]
        elif not isinstance(entry, str):
            raise TypeError(f"skip takes dotted names and classes, got a {type(entry).__name__}")
        elif entry in named:
            roots.append(named[entry])
        else:
            raise ValueError(f"skip names {entry!r}, but the model has no module of that name")
    modules = [root for root in roots if isinstance(root, nn.Module)]
    return {*roots, *(part for root in modules for _, part in _named_parts(root, classes))}


def _title(name: str, module: object) -> str:
    return f"{name or 'the model'} ({type(module).__name__})"


def _place(name: str, obstacle: Obstacle) -> str:
    within_module = obstacle.place.startswith(".")
    return (name + obstacle.place).lstrip(".") if within_module else obstacle.place


def _warning(name: str, obstacle: Obstacle) -> str:
    is_own = obstacle.reason == OWN_CODE
    return _place(name, obstacle) + ("" if is_own else f" (which {obstacle.reason})")


def convert(model: _Model, skip: Iterable[str | type] | str | type = ()) -> _Model:
    """Switches a model to detops' operators, in place, and returns it.

    It knows the modules of torchvision, transformers, mmdet, detectron2 and Ultralytics.

    Weights, `state_dict` keys and hooks stay as they are, and no other model is affected. A step
    runs the stock code wherever you have replaced a part of it, or detops lacks the kernels. A
    warning names what is in the way now, and `explain` does so at any time.

    Args:
        model: any module that is not yet scripted.
        skip: dotted names and classes of modules to leave alone, with their children.

    Examples:
        >>> model = torch.nn.Sequential(torch.nn.MaxPool2d(2))
        >>> convert(model) is model
        True
    """
    _check_model(model)
    subclass_of = _subclass_table()
    skipped = _skipped(model, subclass_of, skip)
    found, left_alone, packages = False, [], set()
    for name, module in _named_parts(model, subclass_of):
        found |= _is_any(module, subclass_of)
        if module in skipped:
            continue
        if type(module) in subclass_of:
            module.__class__ = subclass_of[type(module)]
        if isinstance(module, HasSteps):
            # The user may have assigned the class too, and then our __init__ has not run.
            if vars(module).keys().isdisjoint(module._added_state()):
                vars(module).update(module._added_state())
        elif _is_any(module, subclass_of) and not _is_the_librarys(module, subclass_of):
            left_alone.append(_title(name, module))
        packages.add(package_of(type(module)))
        for step in steps_of(module):
            packages.add(step.package)
            left_alone += [_warning(name, obstacle) for obstacle in step.obstacles(module)]

    for package in sorted(packages.intersection(_HOSTS)):
        importlib.import_module(_HOSTS[package]).check_version()
    if left_alone:
        places = ", ".join(dict.fromkeys(left_alone))
        warnings.warn(f"detops left your own code alone in: {places}", stacklevel=2)
    elif not found:
        warnings.warn(f"detops found nothing to convert in {type(model).__name__}", stacklevel=2)
    return model


def revert(model: _Model) -> _Model:
    """Undoes `convert` in place, and returns the model, which then pickles without detops.

    A warning names each module that has no stock form, such as your subclass of one of ours.

    Examples:
        >>> model = torch.nn.Sequential(torch.nn.MaxPool2d(2))
        >>> type(revert(convert(model))[0])
        <class 'torch.nn.modules.pooling.MaxPool2d'>
    """
    _check_model(model)
    stock_of = {subclass: stock for stock, subclass in _subclass_table().items()}
    staying = []
    for name, module in _named_parts(model, stock_of):
        if isinstance(module, HasSteps) and type(module) in stock_of and module._has_stock_form():
            for attribute in module._added_state():
                vars(module).pop(attribute, None)
            module.__class__ = stock_of[type(module)]
        elif any(cls.__module__.startswith("detops_torch.") for cls in type(module).__mro__):
            staying.append(_title(name, module))
    if staying:
        warnings.warn(
            f"these have no stock form, and need detops: {', '.join(staying)}", stacklevel=2
        )
    return model


def _exception(name: str, module: object, step: Step, devices: list[device]) -> str | None:
    """Why a step of a converted module does not run on detops."""
    reasons = [f"{_place(name, found)} {found.reason}" for found in step.obstacles(module)]
    reasons += filter(None, (doubt_about(place, step.operators) for place in devices))
    if reasons:
        return f"{step.name} runs as stock, because {' and '.join(reasons)}"
    if getattr(getattr(module, step.name), "__func__", None) is not vars(step.owner)[step.name]:
        return f"{step.name} is your own, and runs on detops only where it calls ours"
    return None


def explain(model: nn.Module) -> str:
    """A report to print: each module that runs on detops, and each that could but does not.

    Examples:
        >>> model = torch.nn.Sequential(torch.nn.MaxPool2d(2))
        >>> print(explain(convert(model)))
        0 (MaxPool2d): runs on detops where its kernels beat torch's
    """
    _check_model(model)
    subclass_of, lines = _subclass_table(), []
    for name, module in _named_parts(model, subclass_of):
        if not _is_any(module, subclass_of):
            continue
        is_module = isinstance(module, nn.Module)
        weights = [*(module.parameters() if is_module else ())] or [*model.parameters()]
        places = sorted({weight.device for weight in weights}, key=str)
        foreign = [place for place in places if not has_kernels(place)]
        exceptions = [
            *filter(None, (_exception(name, module, s, places) for s in steps_of(module)))
        ]
        if type(module) in subclass_of:
            verdict = "not converted: it was skipped, or convert() has not seen it"
        elif not isinstance(module, HasSteps) and nn.utils.parametrize.is_parametrized(module):
            verdict = "not converted: it is parametrized; call convert() before that"
        elif _is_the_librarys(module, subclass_of):
            verdict = "not converted: detops has no steps for this class of the library"
        elif not isinstance(module, HasSteps):
            ours = next(ours for stock, ours in subclass_of.items() if isinstance(module, stock))
            base = f"{ours.__module__}.{ours.__qualname__}"
            verdict = f"not converted: it is your own subclass; derive it from {base} instead"
        elif foreign:
            devices = ", ".join(map(str, foreign)) + advice_for(foreign[0])
            verdict = f"runs as stock, because detops has no kernels for {devices}"
        elif len(exceptions) == len([*steps_of(module)]):
            verdict = "\n    ".join(["converted, but", *exceptions])
        else:
            running = f"runs on detops {module._caveat}".strip() + ", but" * bool(exceptions)
            verdict = "\n    ".join([running, *exceptions])
        lines.append(f"{_title(name, module)}: {verdict}")
    return "\n".join(lines) or f"{type(model).__name__} has nothing that detops can convert"
