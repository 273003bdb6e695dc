"""Puts a call of ours at the top of a host's function, within the function object itself.

The object stays the same, so the call reaches everyone who imported or stored it earlier, and
pickles still find it. The body keeps its file and its line numbers, so TorchScript, tracebacks and
the debug records of a trace see the stock function.
"""

import __future__

import ast
import copy
from collections.abc import Callable
from types import CodeType, FunctionType
from typing import Any

from .sources import node_of

# A hook's result is the function's, unless it is NotImplemented. Hooks stay here for good,
# since another thread may be about to look one up.
hooks: dict[int, Callable[..., Any]] = {}
_stock_codes: dict[CodeType, CodeType] = {}

_PROLOGUE = f"""
from {__name__} import hooks as _detops_hooks
_detops_result = _detops_hooks[{{index}}]({{arguments}})
if _detops_result is not NotImplemented:
    return _detops_result
"""


def _forwarded(parameters: ast.arguments) -> str:
    names = [each.arg for each in [*parameters.posonlyargs, *parameters.args]]
    names += [f"*{parameters.vararg.arg}"] if parameters.vararg else []
    names += [f"{each.arg}={each.arg}" for each in parameters.kwonlyargs]
    names += [f"**{parameters.kwarg.arg}"] if parameters.kwarg else []
    return ", ".join(names)


def code_with_prologue(function: FunctionType, hook: Callable[..., Any]) -> CodeType:
    """A new `__code__` for `function`, which first passes every argument to `hook`.

    Arguments go by position, unless they are keyword-only.
    """
    stock, node = function.__code__, copy.copy(node_of(function))
    prologue = ast.parse(_PROLOGUE.format(index=id(hook), arguments=_forwarded(node.args)))
    hooks[id(hook)] = hook
    for part in ast.walk(prologue):
        ast.copy_location(part, ast.Pass(lineno=node.lineno, col_offset=0, end_col_offset=0))
        vars(part)["end_lineno"] = node.lineno
    node.body = [*prologue.body, *node.body]

    # A method is compiled within a class of its class's name, for super() and for private names.
    *classes, name = function.__qualname__.split(".")
    tree: Any = ast.parse(f"class {classes[0]}: pass" if classes else "")
    (tree.body[0] if classes else tree).body = [node]
    flags = stock.co_flags & __future__.annotations.compiler_flag
    code = compile(tree, stock.co_filename, "exec", flags, dont_inherit=True)
    for part_name in [*classes, name]:
        code = next(c for c in code.co_consts if getattr(c, "co_name", None) == part_name)
    _stock_codes[code] = stock
    return code


def stock_code(function: FunctionType) -> CodeType:
    return _stock_codes.get(function.__code__, function.__code__)
