"""Hands our translations to torch's two ONNX exporters when, and only if, they are imported.

Importing them early would slow every user's start. Only stubs are registered, which load our code
when they meet a detops operator, so no fault of ours can reach another model's export.
"""

import contextlib
import importlib
import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch

from . import _resized_side  # noqa: F401 (defines an operator)
from ._after_import import after_import

_TORCHLIB = "torch.onnx._internal.exporter._torchlib"


def _stub(operator: Any) -> Callable[..., Any]:
    def translate(*args: Any, **kwargs: Any) -> Any:
        from .onnx import TRANSLATIONS

        return TRANSLATIONS[operator](*args, **kwargs)

    return translate


def _legacy_stub(operator: Any) -> Callable[..., Any]:
    def symbolic(graph: Any, *inputs: Any) -> Any:
        from .onnx import TRANSLATIONS, _legacy

        return _legacy.translate(graph, operator, TRANSLATIONS[operator], inputs)

    return symbolic


def _register_with_default_exporter(operator: Any) -> None:
    """It has no public registry. Without this, users pass `custom_translation_table`."""
    registry = importlib.import_module(f"{_TORCHLIB}._torchlib_registry")
    registry.onnx_impl(operator, no_compile=True)(_stub(operator))


def _register_with_legacy_exporter(operator: Any) -> None:
    sys.modules["torch.onnx"].register_custom_op_symbolic(
        operator.name(), _legacy_stub(operator), 9
    )


def install(names: Sequence[str]) -> None:
    """`names` must include those of all public operators."""
    operators = [
        getattr(torch.ops.detops, n).default for n in names if hasattr(torch.ops.detops, n)
    ]
    operators.append(torch.ops.detops_onnx.resized_side.default)
    operators.append(torch.ops.detops._max_pool_beats_torch.default)
    for module, register in (
        (f"{_TORCHLIB}.ops", _register_with_default_exporter),
        ("torch.onnx", _register_with_legacy_exporter),
    ):

        def register_all(_: object, register: Callable[[Any], None] = register) -> None:
            # If torch has changed, an export of our operators says that they have no translation.
            with contextlib.suppress(Exception):
                for operator in operators:
                    register(operator)

        after_import(module, register_all)
