"""Translations of detops' operators to standard ONNX, for both of torch's exporters.

torch.onnx.export finds them by itself. Importing this package needs onnx.
"""

from collections.abc import Callable
from typing import Any

import torch

from . import (
    _conv,
    _deformable,
    _heads,
    _masks,
    _max_pool,
    _nms,
    _overlap,
    _pooling,
    _resize,
    _unmapped,
)

# In the form of torch.onnx.export's custom_translation_table.
TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    getattr(torch.ops.detops, name).default: getattr(module, name)
    for module in (
        _conv,
        _deformable,
        _heads,
        _masks,
        _max_pool,
        _nms,
        _overlap,
        _pooling,
        _unmapped,
    )
    for name in module.__all__
} | {torch.ops.detops_onnx.resized_side.default: _resize.resized_side}
