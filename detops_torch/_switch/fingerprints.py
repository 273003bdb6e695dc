"""Recognises the source of a library's function, which releases and users' checkouts change."""

import ast
import functools
import hashlib
import inspect
from types import ModuleType
from typing import Any

from .conditions import Condition, Obstacle, constructed, functions

UNTESTED = "is not a version that detops has been tested with"


def _named(statements: list[ast.stmt]) -> dict[str, Any]:
    return {
        node.name: node for node in statements if isinstance(node, ast.ClassDef | ast.FunctionDef)
    }


@functools.lru_cache(1)
def definitions(home: ModuleType) -> dict[str, Any]:
    try:
        return _named(ast.parse(inspect.getsource(home)).body)
    except (OSError, TypeError):  # a frozen program has no source
        return {}


def fingerprint(home: ModuleType, name: str) -> str:
    """Of the parameters and statements of a `function`, a `Class.method` or a class's `forward`."""
    outer, _, method = name.partition(".")
    node = definitions(home).get(outer)
    if isinstance(node, ast.ClassDef):
        node = _named(node.body).get(method or "forward")
    if node is None:
        return ""
    statements = [*node.args.defaults, *node.body[ast.get_docstring(node) is not None :]]
    # Not ast.dump or ast.unparse, whose text differs between versions of Python.
    parts: list[Any] = [argument.arg for argument in node.args.args]
    for part in ast.walk(ast.Module(statements, [])):
        plain = [
            value for _, value in ast.iter_fields(part) if isinstance(value, str | int | float)
        ]
        parts += type(part).__name__, len([*ast.iter_child_nodes(part)]), *plain
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:16]


def as_tested(home: ModuleType, name: str, *fingerprints: str) -> Condition:
    """A `function` or `Class.method` that has one of these sources, and has not been replaced."""
    if fingerprint(home, name) not in fingerprints:
        return lambda _: [Obstacle(f"{home.__name__}.{name}", UNTESTED)]
    return constructed(home, *name.split(".")) if "." in name else functions(home, name)
