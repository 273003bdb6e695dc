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
    patches.replace(nms, _extension.nms_rotated, as_tested(nms, "nms_rotated", "ed22a617d7bdaf4c"))
    patches.replace(
        upright, _layers.roi_align, functions(upright, "roi_align", package="torchvision")
    )
    patches.replace(
        overlaps,
        _layers.pairwise_iou_rotated,
        as_tested(overlaps, "pairwise_iou_rotated", "b7ba2f6d25ddfd98"),
    )
    patches.replace(masks, _layers.paste_masks_in_image, *_layers.stock_pasting(masks))
    patches.replace(
        rotated,
        _layers.roi_align_rotated,
        applied(rotated, "roi_align_rotated", "_ROIAlignRotated"),
        as_tested(rotated, "_ROIAlignRotated.forward", "ef5d9d8d3538e120"),
        as_tested(rotated, "_ROIAlignRotated.backward", "749cab364af94071"),
    )
    patches.replace(
        deformable,
        _layers.deform_conv,
        applied(deformable, "deform_conv", "_DeformConv"),
        as_tested(deformable, "_DeformConv.forward", "f498f5a12d7cbe46"),
        as_tested(deformable, "_DeformConv.backward", "113a57e1d5e44acb"),
    )
    patches.replace(
        deformable,
        _layers.modulated_deform_conv,
        applied(deformable, "modulated_deform_conv", "_ModulatedDeformConv"),
        as_tested(deformable, "_ModulatedDeformConv.forward", "efb02515a1491302"),
        as_tested(deformable, "_ModulatedDeformConv.backward", "098b578cd91e0dfc"),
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
