"""Gives mmcv-lite the compiled operators that detectors need, or speeds up those of mmcv."""

import importlib

from ..._switch.conditions import functions, imported
from ..._switch.fingerprints import as_tested
from .._patches import Patches
from .._versions import Releases
from . import _deformable, _focal_loss, _overlaps, _pooling, _suppression

__all__ = ["install", "uninstall"]

_PATCHES = Patches(Releases("mmcv", ("2.0", "2.1", "2.2")))


def install() -> bool:
    """Provides `mmcv._ext`, and replaces the slow Python around it, for the whole process.

    Call it before anything imports `mmcv.ops`. Beside a compiled mmcv any time will do, and the
    kernels that detops lacks stay mmcv's.

    Returns:
        False, after a warning, for a version that detops does not recognise.

    Raises:
        ModuleNotFoundError: if mmcv is not installed.
    """
    return _PATCHES.install(_patch)


def uninstall() -> None:
    """Undoes `install`. Without a compiled mmcv, its operators then raise."""
    _PATCHES.uninstall()


def _patch(patches: Patches) -> None:
    extension, is_compiled = patches.extension("mmcv._ext")
    for family in (_deformable, _focal_loss, _overlaps, _pooling, _suppression):
        for kernel in family.KERNELS:
            patches.replace_kernel(extension, kernel)
    if not is_compiled:  # training logs print these
        for name in ("get_compiler_version", "get_compiling_cuda_version"):
            patches.put(vars(extension), name, lambda: "n/a (detops)")

    nms, attention, rotated = (
        importlib.import_module(f"mmcv.ops.{name}")
        for name in ("nms", "multi_scale_deform_attn", "diff_iou_rotated")
    )
    patches.replace(
        nms,
        _suppression.batched_nms,
        as_tested(nms, "batched_nms", "69d138154892b2fc"),
        as_tested(nms, "nms", "2612ceac23f04364"),
        as_tested(nms, "NMSop.forward", "e8a02c1d84781619"),
        as_tested(nms, "soft_nms", "27e820c06ac81846"),
        as_tested(nms, "nms_rotated", "abc130c3c06e4b09"),
        as_tested(nms, "SoftNMSop.forward", "c09999235c6f0b77"),
        imported(nms, "ext_module", extension),
        *(
            imported(extension, name, vars(extension)[name])
            for name in ("nms", "softnms", "nms_rotated")
        ),
    )
    attend = _deformable.multi_scale_deformable_attn_pytorch
    patches.replace(
        attention,
        attend,
        as_tested(attention, "multi_scale_deformable_attn_pytorch", "4dfbcdb6226f3304"),
    )
    patches.replace(
        rotated,
        _overlaps.diff_iou_rotated_2d,
        as_tested(rotated, "diff_iou_rotated_2d", "025478630d287bc9"),
        as_tested(rotated, "box2corners", "52808f63968e7d02"),
        as_tested(rotated, "oriented_box_intersection_2d", "ab35dd17662b2b21"),
        functions(rotated, "box_intersection", "box_in_box", "sort_indices", "calculate_area"),
    )
