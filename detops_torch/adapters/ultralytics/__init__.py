"""Runs the post-processing of Ultralytics' upright detectors and segmenters on detops."""

import importlib

from ..._switch.fingerprints import as_tested
from .._patches import Patches
from . import _masks, _suppression
from ._host import RELEASES

__all__ = ["install", "uninstall"]

_PATCHES = Patches(RELEASES)


def install() -> bool:
    """Replaces Ultralytics' NMS and mask assembly, for the whole process.

    Returns:
        False, after a warning, for a version that detops does not recognise.

    Raises:
        ModuleNotFoundError: if Ultralytics is not installed.
    """
    return _PATCHES.install(_patch)


def uninstall() -> None:
    """Undoes `install`."""
    _PATCHES.uninstall()


def _patch(patches: Patches) -> None:
    nms, ops = (importlib.import_module(f"ultralytics.utils.{name}") for name in ("nms", "ops"))
    patches.replace(
        nms,
        _suppression.standing_in_for(nms),
        as_tested(
            nms,
            "non_max_suppression",
            "44c884a7e2995411",
            "e675e60baa35db48",
            "8bbd40d45bf3e762",
            "6b3fb354d73afeef",
            "3b6aa5c2f5fd9501",
            "5ceacac4f376e94a",
            "d5ce7d47db44767a",
            "5fc296fac27e37b0",
        ),
        as_tested(nms, "TorchNMS.nms", "2d5cce58fb188847"),
        _suppression.torchvision_is_stock,
    )
    cropping = as_tested(ops, "crop_mask", "43ca02adc3b5789c")
    patches.replace(
        ops,
        _masks.process_mask,
        as_tested(ops, "process_mask", "2bb99a8f49d06e48", "b4d7fafb4686ec0a"),
        cropping,
    )
    patches.replace(
        ops,
        _masks.process_mask_native,
        as_tested(ops, "process_mask_native", "3d336cc31ee761ef"),
        as_tested(ops, "scale_masks", "517edf3d2a05a025"),
        cropping,
    )
