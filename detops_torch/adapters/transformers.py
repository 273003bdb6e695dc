"""Runs the deformable attention of transformers' models on detops.

Every model family there has its own copy of the code, so our subclasses are made for the families
that have been imported. Pickles name them as `<family>__<class>` within this module.

A copy is replaced only if its source is one that we have tested. Families hold it in one of three
ways: as a module of its own, as a function that a larger module calls by name, or as a function in
an attribute. For the last two, the library's own `forward` still runs, and finds ours in its place.
"""

import ast
import functools
import hashlib
import importlib
import inspect
import re
import sys
from collections.abc import Callable, Iterator
from types import FunctionType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

from .._switch import conditions
from .._switch.conditions import Condition, Obstacle
from .._switch.rule import Converted, step
from ..ops.deformable_attention import multi_scale_deformable_attention

_MODELING = re.compile(r"transformers\.models\.(\w+)\.modeling_\1")
_MODULE, _ATTRIBUTE = "MultiScaleDeformableAttention", "ms_deformable_attn_core"
_MAX_LEVELS = 32


def _attend(
    value: Tensor,
    shapes: Any,
    locations: Tensor,
    weights: Tensor,
    points: list[int] | None = None,
    method: str = "bilinear",
) -> Tensor:
    # Under autocast, the stock code samples and sums in the widest of its dtypes.
    dtype = torch.promote_types(value.dtype, torch.promote_types(locations.dtype, weights.dtype))
    if value.is_cpu and torch.is_autocast_enabled("cpu"):
        dtype = torch.promote_types(dtype, torch.float32)
    return multi_scale_deformable_attention(
        value.to(dtype), shapes, locations, weights, points, method
    )


def _attend_v2(
    value: Tensor,
    shapes: Any,
    locations: Tensor,
    weights: Tensor,
    points: list[int],
    method: str = "default",
) -> Tensor:
    ours = {"default": "bilinear"}.get(method, method)
    return _attend(value, shapes, locations, weights, list(points), ours)


# What stands in for each piece of stock code, and the fingerprints of its tested sources.
_FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "multi_scale_deformable_attention": _attend,
    "multi_scale_deformable_attention_v2": _attend_v2,
}
_TESTED = {
    _MODULE: {"164b415ee825f3ef"},
    "multi_scale_deformable_attention": {"494d85ba112a1c3a"},
    "multi_scale_deformable_attention_v2": {"8d48c59150710b10"},
}


def _named(statements: list[ast.stmt]) -> dict[str, Any]:
    return {
        node.name: node for node in statements if isinstance(node, ast.ClassDef | ast.FunctionDef)
    }


@functools.lru_cache(1)
def _definitions(home: ModuleType) -> dict[str, Any]:
    try:
        return _named(ast.parse(inspect.getsource(home)).body)
    except (OSError, TypeError):  # a frozen program has no source
        return {}


def _fingerprint(home: ModuleType, name: str) -> str:
    """Of a function's parameters and statements, or those of a class's `forward`."""
    node = _definitions(home).get(name)
    if isinstance(node, ast.ClassDef):
        node = _named(node.body).get("forward")
    if node is None:
        return ""
    statements = node.body[ast.get_docstring(node) is not None :]
    # Not ast.dump or ast.unparse, whose text differs between versions of Python.
    parts: list[Any] = [argument.arg for argument in node.args.args]
    for part in ast.walk(ast.Module(statements, [])):
        plain = [
            value for _, value in ast.iter_fields(part) if isinstance(value, str | int | float)
        ]
        parts += type(part).__name__, len([*ast.iter_child_nodes(part)]), *plain
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def _step_for(home: ModuleType, name: str, *more: Condition) -> Callable[..., Any]:
    """Marks a method that stands in for `name`. An unknown version may lack what `more` reads."""
    if _fingerprint(home, name) not in _TESTED[name]:
        reason = "is not a version that detops has been tested with"
        untested = [Obstacle(f"{home.__name__}.{name}", reason)]
        return step("transformers", lambda _: untested)
    sampler = (
        conditions.imported(home, "nn", nn),
        conditions.functions(nn.functional, "grid_sample"),
    )
    return step("transformers", *sampler, *more)


_FEW_LEVELS = conditions.setting("n_levels", lambda levels: levels <= _MAX_LEVELS)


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
        if len(shapes) > _MAX_LEVELS:
            return self._stock_forward(
                value, value_spatial_shapes, shapes, level_start_index, *samples, im2col_step
            )
        return _attend(value, shapes, *samples)

    return _step_for(home, _MODULE)(forward)


class _Holding:
    """A module as its `forward` sees it, with our function in place of the stock one."""

    def __init__(self, module: nn.Module, function: Callable[..., Tensor]) -> None:
        self._module, self.ms_deformable_attn_core = module, function

    def __getattr__(self, name: str) -> Any:
        return getattr(self._module, name)


def _for_holder(home: ModuleType, stock: type[nn.Module], name: str) -> Any:
    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return stock.forward(_Holding(self, _FUNCTIONS[name]), *args, **kwargs)

    held = conditions.held_function(_ATTRIBUTE, "transformers", name)
    return _step_for(home, name, held, _FEW_LEVELS)(forward)


class _Rebound:
    """A stock `forward` on a copy of its globals, so that no other model sees our function."""

    def __init__(self, home: ModuleType, stock: type[nn.Module], name: str) -> None:
        self._home, self._stock, self._name = home, stock, name
        # torch.compile finds a function's globals by the name of their module.
        self._copy = ModuleType(f"_detops_globals_of_{stock.__name__}")
        sys.modules[self._copy.__name__] = self._copy
        self._refresh()

    def _refresh(self) -> None:
        original: Any = self._stock.forward
        self._original, self._names = original, []
        if not isinstance(original, FunctionType):  # a patch, which the rule keeps from running
            return
        code, found = original.__code__, vars(self._home)
        self._names = [key for key in code.co_names if key in found and key != self._name]
        namespace = vars(self._copy)
        namespace.update({key: found[key] for key in ["__builtins__", *self._names]})
        namespace[self._name] = _FUNCTIONS[self._name]
        self.forward = FunctionType(
            code, namespace, None, original.__defaults__, original.__closure__
        )
        self.forward.__kwdefaults__ = original.__kwdefaults__

    def is_current(self, _: nn.Module) -> list[Obstacle]:
        """A condition. Except under torch.compile, it catches up with any change."""
        home, copy = self._home, self._copy
        same = all(getattr(home, key, None) is getattr(copy, key) for key in self._names)
        if same and self._stock.forward is self._original:
            return []
        if torch.compiler.is_dynamo_compiling():
            return [Obstacle(home.__name__, "has changed since convert()")]
        self._refresh()
        return []


def _for_caller(home: ModuleType, stock: type[nn.Module], name: str) -> Any:
    rebound = _Rebound(home, stock, name)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        return rebound.forward(self, *args, **kwargs)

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
            if node := _definitions(home).get(class_name):
                words = {getattr(part, "id", getattr(part, "attr", "")) for part in ast.walk(node)}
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
