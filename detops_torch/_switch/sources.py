"""Recognises a host's code by its source, which releases and users' checkouts change.

`tested_sources.txt` lists the fingerprints of the functions that our code was tested against.
"""

import ast
import functools
import hashlib
import inspect
import sys
from pathlib import Path
from types import FunctionType, ModuleType
from typing import Any

from .._private import constant_when_compiled

_ROWS = Path(__file__).with_name("tested_sources.txt").read_text().splitlines()
_TESTED = {(host, name): known for host, name, *known in map(str.split, _ROWS)}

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


@functools.cache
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


def _nodes(home: ModuleType, name: str) -> list[Any]:
    outer, _, method = name.partition(".")
    nodes = definitions(home).get(outer, [])
    return [n for node in nodes for n in _defined_in(node).get(method, [])] if method else nodes


def node_of(function: FunctionType) -> ast.FunctionDef:
    """Of the definitions of that name, the one that made this function."""
    nodes = _nodes(sys.modules[function.__module__], function.__qualname__)
    return min(nodes, key=lambda node: abs(node.lineno - function.__code__.co_firstlineno))


@functools.cache
def fingerprint(home: ModuleType, name: str) -> str:
    """A hash of a `function` or `Class.method` that ignores comments, annotations and layout."""
    return hashlib.sha256(ascii(_spelled(_nodes(home, name))).encode()).hexdigest()[:16]


def is_listed(host: str, name: str) -> bool:
    """Whether any version of this `function` or `Class.method` has been tested."""
    return (host, name) in _TESTED


@constant_when_compiled
def is_tested(function: FunctionType) -> bool:
    """torch's functions are public ones, whose meaning does not change, so any source will do."""
    host, name = function.__module__.partition(".")[0], function.__qualname__
    known = _TESTED.get((host, name), ())
    return host == "torch" or fingerprint(sys.modules[function.__module__], name) in known
