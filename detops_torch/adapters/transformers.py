"""Runs the deformable attention and the convolutional blocks of transformers' models on detops.

Every model family has its own copy of the attention, which it holds in one of three ways: as a
module of its own, as a function that a larger module calls by name, or as a function in an
attribute. `install` replaces that module's method or the function. For a function, `convert` lets
the larger module's own `forward` run, and find ours in its place.

Our subclasses are made as each family is imported, and named `<family>__<class>` in this module.
"""

import ast
import contextlib
import functools
import importlib
import inspect
from collections.abc import Callable
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from .._switch import conditions
from .._switch.rebinding import Holding, Rebound
from .._switch.rule import Function, Need
from .._switch.sources import definitions
from .._switch.steps import Converted, HasSteps, step
from ._attention import MAX_ATTENTION_LEVELS, attend_as_grid_sample
from ._transformers_blocks import members_for

_MODULE, _ATTRIBUTE = "MultiScaleDeformableAttention", "ms_deformable_attn_core"


def _attend_v2(
    value: Tensor,
    shapes: Any,
    locations: Tensor,
    weights: Tensor,
    points: list[int],
    method: str = "default",
) -> Tensor:
    ours = {"default": "bilinear"}.get(method, method)
    return attend_as_grid_sample(value, shapes, locations, weights, list(points), ours)


_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "multi_scale_deformable_attention": attend_as_grid_sample,
    "multi_scale_deformable_attention_v2": _attend_v2,
}


def _unless_too_deep(attend: Any, value: Tensor, shapes: Any, *rest: Any) -> Any:
    return attend(value, shapes, *rest) if len(shapes) <= MAX_ATTENTION_LEVELS else NotImplemented


def _needs(home: ModuleType) -> list[Need]:
    sampler = conditions.functions(nn.functional, "grid_sample")
    return ["multi_scale_deformable_attention", conditions.imported(home, "nn", nn), sampler]


def _for_module(home: ModuleType) -> Any:
    @step("transformers", *_needs(home))
    def forward(
        self: Any,
        value: Tensor,
        value_spatial_shapes: Any,
        value_spatial_shapes_list: Any,
        level_start_index: Any,
        sampling_locations: Tensor,
        attention_weights: Tensor,
        im2col_step: Any,
    ) -> Tensor:
        samples = sampling_locations, attention_weights
        return _unless_too_deep(attend_as_grid_sample, value, value_spatial_shapes_list, *samples)

    return forward


def _for_user_of(home: ModuleType, stock: Any, name: str, holds_it: bool) -> Any:
    """For a module that holds the function of this name, or else calls it."""
    needs: list[Need]
    if holds_it:
        needs = [conditions.held_function(_ATTRIBUTE, "transformers", name)]
    else:
        rebound = Rebound(stock, "forward", **{name: _FUNCTIONS[name]})
        needs = [conditions.functions(home, name), rebound.is_current]
    needs.append(conditions.setting("n_levels", lambda levels: levels <= MAX_ATTENTION_LEVELS))

    @step("transformers", *_needs(home), *needs, installs=False, runs_stock=True)
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        if holds_it:
            return stock.forward(Holding(self, **{_ATTRIBUTE: _FUNCTIONS[name]}), *args, **kwargs)
        return rebound.function(self, *args, **kwargs)

    return forward


def _step_of(home: ModuleType, stock: type, functions: list[str]) -> Any:
    """The attention step for this class, if it needs one.

    This reads the class's source, which a patch does not change. Without source, it goes by names.
    """
    if stock.__name__ == _MODULE:
        return _for_module(home)
    if functions and (nodes := definitions(home).get(stock.__name__)):
        words = {getattr(part, "id", getattr(part, "attr", "")) for part in ast.walk(nodes[-1])}
    else:
        words = {*functions} if stock.__name__.endswith("DeformableAttention") else set()
    used = [name for name in functions if name in words]
    return used and _for_user_of(home, stock, used[0], _ATTRIBUTE in words)


@functools.cache
def adapt(home: ModuleType) -> dict[str, type[nn.Module]]:
    """Declares the pieces for one family's module, and returns our subclasses by name."""
    functions, classes = [name for name in _FUNCTIONS if name in vars(home)], {}
    for name in functions:
        Function(home, name, functools.partial(_unless_too_deep, _FUNCTIONS[name]), *_needs(home))
    for name, stock in [*vars(home).items()]:
        is_own = isinstance(stock, type) and stock.__module__ == home.__name__
        if not (is_own and issubclass(stock, nn.Module)):
            continue
        forward = _step_of(home, stock, functions)
        if members := {"forward": forward} if forward else members_for(stock):
            # transformers goes by the names of classes, so ours keep them.
            qualified = f"{home.__name__.rpartition('modeling_')[2]}__{name}"
            members |= {"__module__": __name__, "__qualname__": qualified}
            classes[name] = cls = type(name, (stock, Converted if forward else HasSteps), members)
            vars(cls)["forward"].__signature__ = inspect.signature(stock.forward)
    return classes


def __getattr__(name: str) -> type[nn.Module]:
    family, _, class_name = name.partition("__")
    with contextlib.suppress(ImportError, KeyError):
        if family and class_name:
            folder = family.removesuffix("_resnet")
            home = importlib.import_module(f"transformers.models.{folder}.modeling_{family}")
            return adapt(home)[class_name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
