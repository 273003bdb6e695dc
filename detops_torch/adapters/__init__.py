"""What detops knows of other libraries, one module or package each. None is a dependency."""

import importlib
from types import ModuleType


def __getattr__(name: str) -> ModuleType:
    if name not in ("detectron2", "mmcv", "mmdet", "transformers", "ultralytics"):
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module(f".{name}", __name__)
