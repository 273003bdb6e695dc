"""Functions made from text, for TorchScript, which compiles only what has a source."""

import linecache
from typing import Any


def function_from(source: str, label: str, namespace: dict[str, Any]) -> Any:
    """`source` defines one function, and `label` is a unique name for its file."""
    file_name = f"<{label}>"
    linecache.cache[file_name] = len(source), None, source.splitlines(keepends=True), file_name
    defined: dict[str, Any] = {}
    exec(compile(source, file_name, "exec"), namespace, defined)
    return defined.popitem()[1]
