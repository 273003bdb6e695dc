"""The benchmark's rows. Each module has ROWS, which maps a call and its shape to what builds it."""

import importlib
import pkgutil
import re
from collections.abc import Callable
from typing import NamedTuple

from ..measure import Load, Row


class Entry(NamedTuple):
    family: str
    build: Callable[[Load], Row]


def rows_matching(pattern: str = "") -> dict[str, Entry]:
    return {
        name: Entry(module.name, build)
        for module in pkgutil.iter_modules(__path__)
        for name, build in importlib.import_module(f".{module.name}", __name__).ROWS.items()
        if re.search(pattern, name)
    }
