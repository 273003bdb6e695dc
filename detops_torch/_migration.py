"""Opens the pickles of 0.1.0 and 0.2.0, which name three things that have since changed."""

import importlib
import pkgutil
import sys
from types import ModuleType
from typing import Any

from torch import nn

from . import ops


def restore_pooler(pooler: nn.Module, state: dict[str, Any]) -> None:
    """One class served as both the converted pooler and `detops_torch.MultiScaleRoIAlign`."""
    if "_stands_in" in state:
        state = {key: state[key] for key in state if key not in ("_stands_in", "aligned")}
    elif "aligned" in state and type(pooler).__module__.startswith(f"{__package__}."):
        pooler.__class__ = ops.MultiScaleRoIAlign  # type: ignore[assignment]
    nn.Module.__setstate__(pooler, state)


class _HeldFunction(ModuleType):
    """A model that held `detops_torch.ops.nms`, or the like, stored the module of that name."""

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(ops, self.__name__.rpartition(".")[2])(*args, **kwargs)

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy, or a new pickle, holds the function itself."""
        return pkgutil.resolve_name, (f"{__package__}:{self.__name__.rpartition('.')[2]}",)


class _MovedSteps(ModuleType):
    """mmdet's steps were in `adapters.mmcv.models`."""

    def __getattr__(self, name: str) -> Any:
        if not name.endswith(("Head", "Loss", "Assigner", "Extractor")):
            raise AttributeError(f"module {self.__name__!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{__package__}.adapters.mmdet"), name)


def install() -> None:
    pooling = "crop_and_resize max_pool multi_scale_roi_align roi_align roi_align_rotated roi_pool"
    for name in [*pooling.split(), "box_iou", "nms", "paste_masks"]:
        sys.modules[f"{ops.__name__}.{name}"].__class__ = _HeldFunction
    moved = f"{__package__}.adapters.mmcv.models"
    sys.modules[moved] = _MovedSteps(moved)
