"""Recognises the source of a library's function, which releases and users' checkouts change."""

import ast
import functools
import hashlib
import inspect
from types import ModuleType
from typing import Any

from .conditions import Condition, Obstacle, constructed, functions

UNTESTED = "is not a version that detops has been tested with"


_Definitions = dict[str, list[Any]]
# Fields of the syntax tree that do not change what code does.
_IGNORED = "annotation", "returns", "type_comment", "type_params", "kind"


def _defined_in(scope: ast.AST) -> _Definitions:
    """A name may be defined more than once, as in the branches of an `if`."""
    found: _Definitions = {}
    for node in ast.iter_child_nodes(scope):
        if isinstance(node, ast.ClassDef | ast.FunctionDef):
            found.setdefault(node.name, []).append(node)
        else:
            for name, nested in _defined_in(node).items():
                found.setdefault(name, []).extend(nested)
    return found


@functools.lru_cache(1)
def definitions(home: ModuleType) -> _Definitions:
    try:
        return _defined_in(ast.parse(inspect.getsource(home)))
    except (OSError, TypeError):  # a frozen program has no source
        return {}


def _spelled(node: Any) -> Any:
    """The whole tree, with each part under its field's name.

    Empty fields are left out, since newer Pythons add some. That is why ast.dump will not do.
    """
    if isinstance(node, list):
        return [*map(_spelled, node)]
    if not isinstance(node, ast.AST):
        return node
    fields = dict(ast.iter_fields(node))
    if isinstance(node, ast.FunctionDef) and ast.get_docstring(node) is not None:
        fields["body"] = node.body[1:]
    return type(node).__name__, {
        field: _spelled(value)
        for field, value in sorted(fields.items())
        if field not in _IGNORED and value not in (None, [])
    }


def fingerprint(home: ModuleType, name: str) -> str:
    """Of the source of a `function`, a `Class.method` or a class's `forward`."""
    outer, _, method = name.partition(".")
    sources = []
    for node in definitions(home).get(outer, []):
        is_class = isinstance(node, ast.ClassDef)
        sources += _defined_in(node).get(method or "forward", []) if is_class else [node]
    return hashlib.sha256(ascii(_spelled(sources)).encode()).hexdigest()[:16]


def as_tested(home: ModuleType, name: str, *fingerprints: str) -> Condition:
    """A `function` or `Class.method` that has one of these sources, and has not been replaced."""
    if fingerprint(home, name) not in fingerprints:
        return lambda _: [Obstacle(f"{home.__name__}.{name}", UNTESTED)]
    return constructed(home, *name.split(".")) if "." in name else functions(home, name)
