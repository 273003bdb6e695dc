"""Fast object-detection operators for PyTorch."""

import importlib
from typing import TYPE_CHECKING

import torch

from . import _inductor_hook, _library, _migration, _onnx_hook, jit, ops
from . import adapters as adapters
from ._switch.convert import convert, revert
from ._switch.explain import explain
from ._switch.install import install, uninstall
from .ops import *  # noqa: F403

__version__: str = _library.BUILD["detops"]

# For CMAKE_PREFIX_PATH, so that a C++ program can find_package(detops).
cmake_prefix_path = str(_library.PACKAGE / "share" / "cmake")

__all__ = ["convert", "empty_cache", "explain", "install", "jit", "revert", "uninstall"]
__all__ += ops.__all__

_onnx_hook.install(__all__)
_inductor_hook.install()
_migration.install()


def empty_cache() -> None:
    """Hands back to the system the freed CPU blocks that detops keeps for reuse.

    Examples:
        >>> empty_cache()
    """
    torch.ops.detops._release_idle_blocks()


if TYPE_CHECKING:
    from .ops._pyramid_module import MultiScaleRoIAlign as MultiScaleRoIAlign
else:

    def __getattr__(name: str) -> object:
        # Both need torchvision, so they are imported only on first use.
        if name not in ("MultiScaleRoIAlign", "models"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return (
            importlib.import_module(".models", __name__) if name == "models" else getattr(ops, name)
        )
