"""Runs the deformable attention of transformers' models on detops.

Every model family there has its own copy of the code, so our subclasses are made for the families
that have been imported. Pickles name them as `<family>__<class>` within this module.

A copy is replaced only if its source is one that we have tested. Families hold it in one of three
ways: as a module of its own, as a function that a larger module calls by name, or as a function in
an attribute. For the last two, the library's own `forward` still runs, and finds ours in its place.
"""

import ast
import functools
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

from torch import Tensor, nn

from .._switch import conditions
from .._switch.conditions import Condition, Obstacle
from .._switch.fingerprints import UNTESTED, definitions, fingerprint
from .._switch.rebinding import Holding, Rebound
from .._switch.rule import Converted, step
from .._switch.tensors import uses
from ._attention import MAX_ATTENTION_LEVELS, attend_as_grid_sample

_MODELING = re.compile(r"transformers\.models\.(\w+)\.modeling_\1")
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


# What stands in for each piece of stock code, and the fingerprints of its tested sources.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "multi_scale_deformable_attention": attend_as_grid_sample,
    "multi_scale_deformable_attention_v2": _attend_v2,
}
_TESTED = {
    _MODULE: {"584eba61375ab562"},
    "multi_scale_deformable_attention": {"e8c29440bec94877"},
    "multi_scale_deformable_attention_v2": {"63e515a4ae8410b7"},
}


def _step_for(home: ModuleType, name: str, *more: Condition) -> Callable[..., Any]:
    """Marks a method that stands in for `name`. An unknown version may lack what `more` reads."""
    if fingerprint(home, name) not in _TESTED[name]:
        untested = [Obstacle(f"{home.__name__}.{name}", UNTESTED)]
        return step("transformers", lambda _: untested)
    sampler = (
        conditions.imported(home, "nn", nn),
        conditions.functions(nn.functional, "grid_sample"),
    )
    mark = step("transformers", *sampler, *more)
    return lambda method: mark(uses("multi_scale_deformable_attention")(method))


_FEW_LEVELS = conditions.setting("n_levels", lambda levels: levels <= MAX_ATTENTION_LEVELS)


def _for_module(home: ModuleType) -> Any:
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
        shapes, samples = value_spatial_shapes_list, (sampling_locations, attention_weights)
        if len(shapes) > MAX_ATTENTION_LEVELS:
            return self._stock_forward(
                value, value_spatial_shapes, shapes, level_start_index, *samples, im2col_step
            )
        return attend_as_grid_sample(value, shapes, *samples)

    return _step_for(home, _MODULE)(forward)


def _for_holder(home: ModuleType, stock: type[nn.Module], name: str) -> Any:
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return stock.forward(
            Holding(self, ms_deformable_attn_core=_FUNCTIONS[name]), *args, **kwargs
        )

    held = conditions.held_function(_ATTRIBUTE, "transformers", name)
    return _step_for(home, name, held, _FEW_LEVELS)(forward)


def _for_caller(home: ModuleType, stock: type[nn.Module], name: str) -> Any:
    rebound = Rebound(stock, "forward", **{name: _FUNCTIONS[name]})

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return rebound.function(self, *args, **kwargs)

    called = conditions.functions(home, name)
    return _step_for(home, name, called, _FEW_LEVELS, rebound.is_current)(forward)


def _steps_in(home: ModuleType) -> Iterator[tuple[type[nn.Module], Any]]:
    """Goes by the source, which a patch does not change. Without one, names must do."""
    functions = [name for name in _FUNCTIONS if name in vars(home)]
    for class_name, stock in [*vars(home).items()]:
        is_own = isinstance(stock, type) and stock.__module__ == home.__name__
        if is_own and class_name == _MODULE:
            yield stock, _for_module(home)
        elif is_own and functions and issubclass(stock, nn.Module):
            if nodes := definitions(home).get(class_name):
                parts = ast.walk(nodes[-1])
                words = {getattr(part, "id", getattr(part, "attr", "")) for part in parts}
            else:
                words = {*functions} if class_name.endswith("DeformableAttention") else set()
            for name in words.intersection(functions):
                make = _for_holder if _ATTRIBUTE in words else _for_caller
                yield stock, make(home, stock, name)


@functools.cache
def _family(name: str) -> dict[str, type[nn.Module]]:
    home = importlib.import_module(f"transformers.models.{name}.modeling_{name}")
    classes = {}
    for stock, forward in _steps_in(home):
        # transformers goes by the names of classes, so ours keep them.
        members = {"__module__": __name__, "__qualname__": f"{name}__{stock.__name__}"}
        cls: Any = type(stock.__name__, (stock, Converted), members | {"forward": forward})
        cls.forward.__signature__ = inspect.signature(stock.forward)
        classes[stock.__name__] = cls
    return classes


def subclasses() -> list[type[nn.Module]]:
    families = [match[1] for match in map(_MODELING.fullmatch, [*sys.modules]) if match]
    return [cls for name in families for cls in _family(name).values()]


def check_version() -> None:
    """Each piece of code is recognised on its own."""


def __getattr__(name: str) -> type[nn.Module]:
    family, _, class_name = name.partition("__")
    if family and class_name and class_name in _family(family):
        return _family(family)[class_name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
