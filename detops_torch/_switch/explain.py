"""Says what runs on detops, and why the rest does not."""

import inspect
from typing import Any

from torch import nn

from . import install
from .conditions import package_of
from .parts import is_users_class, load_steps_for, named_parts, place_of, subclass_for, title
from .steps import SUBCLASSES, HasSteps, Step, steps_of
from .tensors import advice_for, doubt_about, has_kernels

_FROM_THE_HUB = (
    "forward was set by the `kernels` package, as for a kernel from the Hub; "
    "pass use_kernels=False to from_pretrained to have detops run"
)


def _exception(name: str, part: Any, step: Step, weights: list[nn.Parameter]) -> str:
    """Why a step does not run on detops. Empty if it does."""
    is_converted = isinstance(part, HasSteps)
    obstacles = step.converted_obstacles(part, None if is_converted else step.owner)
    reasons = [f"{place_of(name, found)} {found.reason}" for found in obstacles]
    reasons += [doubt_about(place, step.operators) for place in {w.device for w in weights}]
    if not is_converted:
        is_half = step.widens and any(w.element_size() == 2 for w in weights)
        reasons += [step.exclusion(), "its weights are in half precision" * is_half]
    if listed := " and ".join(filter(None, reasons)):
        return f"{step.method} runs as stock, because {listed}"
    expected = inspect.getattr_static(step.owner if is_converted else step.stock_class, step.method)
    if getattr(getattr(part, step.method), "__func__", None) is not expected:
        if hasattr(part, "kernel_layer_name") and step.method in vars(part):
            return _FROM_THE_HUB
        is_users = is_users_class(part) or step.method in vars(part)
        whose = "your own" if is_users else "overridden"
        return f"{step.method} is {whose}, and runs on detops only where it calls ours"
    misfit = step.misfit(part, ())
    return misfit and f"{step.method} runs as stock, {misfit}"


def _why_not_converted(part: object, ours: type) -> str:
    if type(part) in SUBCLASSES:
        return "it was skipped, or convert() has not seen it"
    if nn.utils.parametrize.is_parametrized(part):  # type: ignore[arg-type]
        return "it is parametrized; call convert() before that"
    if not is_users_class(part):
        return "detops has no steps for this class of the library"
    return f"it is your own subclass; derive it from {ours.__module__}.{ours.__qualname__} instead"


def _verdict(name: str, part: Any, ours: Any, model: nn.Module) -> str:
    steps, how = [*steps_of(type(part))], ""
    if not steps:
        steps = [s for s in steps_of(ours) if s.operators and install.is_installed(s.host)]
        how = " through install()"
    host = package_of(ours.__bases__[0])
    if not steps and host in install.excluded:
        return f"runs as stock, because {host} is excluded"
    if not steps and install.is_installed(host):
        return "has no work for detops' operators"
    if not steps:
        return f"not converted: {_why_not_converted(part, ours)}"
    weights = [*(part.parameters() if isinstance(part, nn.Module) else ())] or [*model.parameters()]
    places = sorted({weight.device for weight in weights}, key=str)
    if foreign := [place for place in places if not has_kernels(place)]:
        devices = ", ".join(map(str, foreign)) + advice_for(foreign[0])
        return f"runs as stock, because detops has no kernels for {devices}"
    exceptions = [*filter(None, (_exception(name, part, step, weights) for step in steps))]
    running = f"runs on detops{how} {ours._caveat}".strip()
    if len(exceptions) == len(steps):
        running = f"switched{how}" if how else "converted"
    return "\n    ".join([running + ", but" * bool(exceptions), *exceptions])


def explain(model: nn.Module | None = None) -> str:
    """A report to print, of what runs on detops and why the rest does not.

    Without a model, it counts the calls that each operator has served since `install`, and those
    that ran as stock. With one, it lists each module that detops has steps for.

    Examples:
        >>> from torchvision.ops import RoIAlign
        >>> print(explain(convert(RoIAlign(7, 1.0, 2))))
        the model (RoIAlign): runs on detops
    """
    if model is None:
        return install.report()
    load_steps_for(model)
    lines = [
        f"{title(name, part)}: {_verdict(name, part, ours, model)}"
        for name, part in named_parts(model)
        if (ours := subclass_for(part)) and not type(part).__module__.startswith("detops_torch.ops")
    ]
    return "\n".join(lines) or f"{type(model).__name__} has nothing that detops can convert"
