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
            "44b205b5588ae50f",
            "973710d7d45f8cac",
            "fd0f67b26bea0b7b",
            "ae2490657e1da76b",
            "aa25169004a94789",
            "862e0346259663ca",
            "3342e33c81868f93",
            "0ae4d5b855ff7e7f",
        ),
        as_tested(nms, "TorchNMS.nms", "7da31f3935d0e1eb"),
        _suppression.torchvision_is_stock,
    )
    cropping = as_tested(ops, "crop_mask", "f8908d89cf2b7a43")
    patches.replace(
        ops,
        _masks.process_mask,
        as_tested(ops, "process_mask", "9977c5bc49c17c1e", "b927e73ddf07f38a"),
        cropping,
    )
    patches.replace(
        ops,
        _masks.process_mask_native,
        as_tested(ops, "process_mask_native", "40505385c5fdf6b8"),
        as_tested(ops, "scale_masks", "744bb1b1ddee7b96"),
        cropping,
    )
