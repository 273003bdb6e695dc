"""Gives mmcv-lite the compiled operators that detectors need, or speeds up those of mmcv."""

import contextlib
import importlib

import torch

from ..._switch.conditions import imported
from ..._switch.fingerprints import as_tested
from .._patches import Patches
from .._versions import Releases
from . import _deformable, _focal_loss, _overlaps, _pooling, _suppression

__all__ = ["install", "uninstall"]

_PATCHES = Patches(Releases("mmcv", ("2.0", "2.1", "2.2")))


def install() -> bool:
    """Provides `mmcv._ext`, and replaces the slow Python around it, for the whole process.

    Call it before anything imports `mmcv.ops`. Beside a compiled mmcv any time will do, and the
    kernels that detops lacks stay mmcv's. It also lets torch's safe loading read the logs in
    mmengine's checkpoints.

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
    from ._checkpoints import missing_safe_globals  # which imports mmengine

    loading = contextlib.ExitStack()
    loading.enter_context(torch.serialization.safe_globals(missing_safe_globals()))
    patches.on_uninstall(loading.close)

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
        as_tested(nms, "batched_nms", "b521cd5a84e1d134"),
        as_tested(nms, "nms", "737bf2f425c14838"),
        as_tested(nms, "NMSop.forward", "3e6707aebbdefa3e"),
        as_tested(nms, "soft_nms", "ea8675400aa5d44a"),
        as_tested(nms, "nms_rotated", "513b61cf546ffa36"),
        as_tested(nms, "SoftNMSop.forward", "3d317898bb8a50b3"),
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
        as_tested(attention, "multi_scale_deformable_attn_pytorch", "0a84bde39ba0b75d"),
    )
    geometry = (
        as_tested(rotated, "box2corners", "46d738b8e05aa1b1"),
        as_tested(rotated, "oriented_box_intersection_2d", "20228513592d5f0f"),
        as_tested(rotated, "box_intersection", "ecd70fbd24f730a1"),
        as_tested(rotated, "box_in_box", "3a5c49d32c26ec49"),
        as_tested(rotated, "box1_in_box2", "a8fd112ad5af8bb4"),
        as_tested(rotated, "build_vertices", "ab4c476d55323b49"),
        as_tested(rotated, "sort_indices", "11e1109cf6439b8c"),
        as_tested(rotated, "calculate_area", "1087c6919a8c589f"),
    )
    patches.replace(
        rotated,
        _overlaps.diff_iou_rotated_2d,
        as_tested(rotated, "diff_iou_rotated_2d", "05e88dbe1f38a63a"),
        *geometry,
    )
    patches.replace(
        rotated,
        _overlaps.diff_iou_rotated_3d,
        as_tested(rotated, "diff_iou_rotated_3d", "7144638fc51fc893"),
        *geometry,
    )
