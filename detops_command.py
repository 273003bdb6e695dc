"""The `detops` command. It is outside the package so that `detops run` does not wait for torch."""

import importlib
import importlib.util
import sys
from types import ModuleType


def main() -> None:
    spec = importlib.util.find_spec("detops_torch")
    assert spec and spec.submodule_search_locations
    alias = sys.modules["_detops_light"] = ModuleType("_detops_light")
    alias.__path__ = spec.submodule_search_locations
    importlib.import_module("_detops_light.__main__").main()
