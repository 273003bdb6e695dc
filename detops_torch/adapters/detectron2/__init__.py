"""Runs detectron2's operators on detops, with or without its compiled extension."""

import importlib
from types import ModuleType

from ..._switch.conditions import applied, functions
from ..._switch.fingerprints import as_tested
from .._patches import Patches
from . import _extension, _layers
from ._host import RELEASES

__all__ = ["install", "uninstall"]

_PATCHES = Patches(RELEASES)


def install() -> bool:
    """Replaces the operators of `detectron2.layers`, for the whole process.

    Without a compiled `detectron2._C`, call it before importing any of detectron2's modules.

    Returns:
        False, after a warning, for a version that detops does not recognise.

    Raises:
        ModuleNotFoundError: if detectron2 is not installed.
    """
    return _PATCHES.install(_patch)


def uninstall() -> None:
    """Undoes `install`."""
    _PATCHES.uninstall()


def _patch(patches: Patches) -> None:
    extension, is_compiled = patches.extension("detectron2._C")
    if not is_compiled:
        _extension.provide(patches, extension)

    nms, upright, rotated, overlaps, deformable, masks = (
        importlib.import_module(f"detectron2.layers.{name}")
        for name in (
            "nms",
            "roi_align",
            "roi_align_rotated",
            "rotated_boxes",
            "deform_conv",
            "mask_ops",
        )
    )
    patches.replace(nms, _layers.nms, functions(nms, "nms", package="torchvision"))
    _replace_batched_nms(patches, nms)
    patches.replace(nms, _extension.nms_rotated, as_tested(nms, "nms_rotated", "c90f1c66e9e311a8"))
    patches.replace(
        upright, _layers.roi_align, functions(upright, "roi_align", package="torchvision")
    )
    patches.replace(
        overlaps,
        _layers.pairwise_iou_rotated,
        as_tested(overlaps, "pairwise_iou_rotated", "7fd96523394986a7"),
    )
    patches.replace(masks, _layers.paste_masks_in_image, *_layers.stock_pasting(masks))
    patches.replace(
        rotated,
        _layers.roi_align_rotated,
        applied(rotated, "roi_align_rotated", "_ROIAlignRotated"),
        as_tested(rotated, "_ROIAlignRotated.forward", "3768f71377eb0c02"),
        as_tested(rotated, "_ROIAlignRotated.backward", "1d8c49a5bcfd0bea"),
    )
    patches.replace(
        deformable,
        _layers.deform_conv,
        applied(deformable, "deform_conv", "_DeformConv"),
        as_tested(deformable, "_DeformConv.forward", "a7e1f689bc6f6e76"),
        as_tested(deformable, "_DeformConv.backward", "e02459493cea6e6e"),
    )
    patches.replace(
        deformable,
        _layers.modulated_deform_conv,
        applied(deformable, "modulated_deform_conv", "_ModulatedDeformConv"),
        as_tested(deformable, "_ModulatedDeformConv.forward", "b6f7aff3d8a6c815"),
        as_tested(deformable, "_ModulatedDeformConv.backward", "67d0a347da39f2e8"),
    )


def _replace_batched_nms(patches: Patches, home: ModuleType) -> None:
    """detectron2 calls torchvision's through its module, which other code must keep as it is."""
    stock = home.box_ops
    function = stock.batched_nms
    ours = patches.guarded(function, _layers.batched_nms, functions(stock, "batched_nms", "nms"))

    def look_up(name: str) -> object:
        found = getattr(stock, name)
        return ours if found is function else found

    view = ModuleType(stock.__name__)
    vars(view)["__getattr__"] = look_up
    patches.put(vars(home), "box_ops", view)
