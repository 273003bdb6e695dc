"""Hands our translations to torch's ONNX exporter when, and only if, that is imported.

The exporter has no public registry, and importing it early would cost every user a second or two.
"""

import importlib.machinery
import sys
from collections.abc import Sequence
from types import ModuleType
from typing import Any

_REGISTRATION = "torch.onnx._internal.exporter._registration"


def _register(registration: ModuleType) -> None:
    from .onnx import TRANSLATIONS

    for operator, translation in TRANSLATIONS.items():
        registration._torchlib_registry.onnx_impl(operator, no_compile=True)(translation)


class _RegistryFinder:
    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> importlib.machinery.ModuleSpec | None:
        if name != _REGISTRATION:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec is not None:
            loader: Any = spec.loader
            execute = loader.exec_module

            def execute_and_register(module: ModuleType) -> None:
                execute(module)
                _register(module)

            loader.exec_module = execute_and_register
        return spec


def install() -> None:
    if _REGISTRATION in sys.modules:
        _register(sys.modules[_REGISTRATION])
    else:
        sys.meta_path.insert(0, _RegistryFinder())
