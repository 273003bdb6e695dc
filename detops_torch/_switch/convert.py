"""Gives each module of one model the subclass that runs on detops, and takes it back."""

import warnings
from collections.abc import Iterable
from typing import TypeVar

from torch import nn

from .._after_import import imported
from ..ops.max_pool import MaxPool2d
from .conditions import OWN_CODE, package_of
from .hosts import HOSTS
from .install import unknown_version
from .parts import is_users_class, load_steps_for, named_parts, place_of, subclass_for, title
from .steps import SUBCLASSES, HasSteps, steps_of

_Model = TypeVar("_Model", bound=nn.Module)


def _skipped(model: nn.Module, skip: Iterable[str | type] | str | type) -> set[object]:
    named = dict(named_parts(model, each_once=False))
    roots: list[object] = []
    for entry in [skip] if isinstance(skip, str | type) else skip:
        if isinstance(entry, type):
            roots += [part for part in named.values() if isinstance(part, entry)]
        elif not isinstance(entry, str):
            raise TypeError(f"skip takes dotted names and classes, got a {type(entry).__name__}")
        elif entry in named:
            roots.append(named[entry])
        else:
            raise ValueError(f"skip names {entry!r}, but the model has no module of that name")
    modules = [root for root in roots if isinstance(root, nn.Module)]
    return {*roots, *(part for root in modules for _, part in named_parts(root))}


def convert(model: _Model, skip: Iterable[str | type] | str | type = ()) -> _Model:
    """Switches one model to detops' operators, in place, and returns it.

    Unlike `install`, it affects no other model, and the model's TorchScript archives and exported
    programs hold detops' operators. Weights, `state_dict` keys and hooks stay as they are, and the
    model pickles as stock. A warning names any code of yours that keeps a step from running.

    Args:
        model: any module that is not yet scripted.
        skip: dotted names and classes of modules to leave alone, with their children.

    Examples:
        >>> from torchvision.ops import RoIAlign
        >>> type(convert(RoIAlign(7, 1.0, 2)))
        <class 'detops_torch.models.pooler.RoIAlign'>
    """
    load_steps_for(model)
    skipped, parts, left_alone = _skipped(model, skip), [*named_parts(model)], []
    for name, part in parts:
        if part in skipped:
            continue
        if type(part) in SUBCLASSES:
            part.__class__ = SUBCLASSES[type(part)]
        elif subclass_for(part) and is_users_class(part) and not isinstance(part, HasSteps):
            left_alone.append(title(name, part))
        for step in steps_of(type(part)):
            for found in step.converted_obstacles(part):
                reason = "" if found.reason == OWN_CODE else f" (which {found.reason})"
                left_alone.append(place_of(name, found) + reason)

    hosts = HOSTS.keys() & {package_of(type(part)) for _, part in parts}
    for remark in filter(None, (unknown_version(host) for host in hosts if imported(host))):
        warnings.warn(remark, stacklevel=2)
    if left_alone:
        places = ", ".join(dict.fromkeys(left_alone))
        warnings.warn(f"detops left your own code alone in: {places}", stacklevel=2)
    elif not any(subclass_for(part) for _, part in parts):
        warnings.warn(f"detops found nothing to convert in {type(model).__name__}", stacklevel=2)
    return model


def revert(model: _Model) -> _Model:
    """Undoes `convert` in place, and returns the model.

    A warning names each module that has no stock form, such as your subclass of one of ours.

    Examples:
        >>> from torchvision.ops import RoIAlign
        >>> type(revert(convert(RoIAlign(7, 1.0, 2))))
        <class 'torchvision.ops.roi_align.RoIAlign'>
    """
    load_steps_for(model)
    stock_of = {ours: stock for stock, ours in SUBCLASSES.items()} | {MaxPool2d: nn.MaxPool2d}
    staying = []
    for name, part in named_parts(model):
        if type(part) in stock_of:
            part.__class__ = stock_of[type(part)]
        elif package_of(MaxPool2d) in map(package_of, type(part).__mro__):
            staying.append(title(name, part))
    if staying:
        listed = ", ".join(staying)
        warnings.warn(f"these have no stock form, and need detops: {listed}", stacklevel=2)
    return model
