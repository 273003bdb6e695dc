"""Translations of detops' operators to standard ONNX, for opsets 18 to 21.

torch.onnx.export finds them by itself. Importing this package needs onnxscript.
"""

from collections.abc import Callable
from typing import Any

import torch

from . import _heads, _max_pool, _nms, _pooling, _unmapped

# In the form of torch.onnx.export's custom_translation_table.
TRANSLATIONS: dict[Any, Callable[..., Any]] = {
    getattr(torch.ops.detops, name).default: getattr(module, name)
    for module in (_heads, _max_pool, _nms, _pooling, _unmapped)
    for name in module.__all__
}
