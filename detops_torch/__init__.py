"""Fast object-detection operators for PyTorch."""

import importlib
from typing import TYPE_CHECKING

import torch

from . import _inductor_hook, _library, _migration, _onnx_hook, jit, ops
from . import adapters as adapters
from ._switch.convert import convert, revert
from ._switch.explain import explain
from ._switch.install import install, uninstall
from .ops.box_iou import (
    box_iou,
    box_iou_rotated,
    box_overlap,
    complete_box_iou,
    distance_box_iou,
    generalized_box_iou,
    match_boxes,
)
from .ops.conv2d import conv2d
from .ops.crop_and_resize import CropAndResize, crop_and_resize
from .ops.deform_conv import DeformConv2d, deform_conv2d
from .ops.deformable_attention import multi_scale_deformable_attention
from .ops.keypoints import heatmaps_to_keypoints
from .ops.losses import (
    complete_box_iou_loss,
    distance_box_iou_loss,
    generalized_box_iou_loss,
    sigmoid_focal_loss,
)
from .ops.masks import mask_nms, mask_overlap, masks_to_boxes
from .ops.max_pool import (
    MaxPool,
    MaxPool2d,
    SpatialPyramidPool,
    max_pool,
    max_pool_with_indices,
    spatial_pyramid_pool,
)
from .ops.merging import group_boxes, merge_boxes
from .ops.multi_scale_roi_align import multi_scale_roi_align
from .ops.nms import (
    NonMaxSuppression,
    batched_nms,
    multiclass_nms,
    nms,
    nms_3d,
    nms_padded,
    nms_rotated,
    non_max_suppression,
    soft_nms,
)
from .ops.paste_masks import assemble_masks, paste_masks
from .ops.ps_roi import PSRoIAlign, PSRoIPool, ps_roi_align, ps_roi_pool
from .ops.rle import decode_rle, encode_rle, paste_masks_rle
from .ops.roi_align import RoIAlign, RoIAlignNormalized, roi_align, roi_align_normalized
from .ops.roi_align_rotated import RoIAlignRotated, roi_align_rotated
from .ops.roi_pool import (
    RoIPool,
    RoIPoolNHWC,
    RoIPoolNormalized,
    roi_pool,
    roi_pool_nhwc,
    roi_pool_normalized,
)

__version__: str = _library.BUILD["detops"]

# For CMAKE_PREFIX_PATH, so that a C++ program can find_package(detops).
cmake_prefix_path = str(_library.PACKAGE / "share" / "cmake")

__all__ = [
    "CropAndResize",
    "DeformConv2d",
    "MaxPool",
    "MaxPool2d",
    "NonMaxSuppression",
    "PSRoIAlign",
    "PSRoIPool",
    "RoIAlign",
    "RoIAlignNormalized",
    "RoIAlignRotated",
    "RoIPool",
    "RoIPoolNHWC",
    "RoIPoolNormalized",
    "SpatialPyramidPool",
    "assemble_masks",
    "batched_nms",
    "box_iou",
    "box_iou_rotated",
    "box_overlap",
    "complete_box_iou",
    "complete_box_iou_loss",
    "conv2d",
    "convert",
    "crop_and_resize",
    "decode_rle",
    "deform_conv2d",
    "distance_box_iou",
    "distance_box_iou_loss",
    "empty_cache",
    "encode_rle",
    "explain",
    "generalized_box_iou",
    "generalized_box_iou_loss",
    "group_boxes",
    "heatmaps_to_keypoints",
    "install",
    "jit",
    "mask_nms",
    "mask_overlap",
    "masks_to_boxes",
    "match_boxes",
    "max_pool",
    "max_pool_with_indices",
    "merge_boxes",
    "multi_scale_deformable_attention",
    "multi_scale_roi_align",
    "multiclass_nms",
    "nms",
    "nms_3d",
    "nms_padded",
    "nms_rotated",
    "non_max_suppression",
    "paste_masks",
    "paste_masks_rle",
    "ps_roi_align",
    "ps_roi_pool",
    "revert",
    "roi_align",
    "roi_align_normalized",
    "roi_align_rotated",
    "roi_pool",
    "roi_pool_nhwc",
    "roi_pool_normalized",
    "sigmoid_focal_loss",
    "soft_nms",
    "spatial_pyramid_pool",
    "uninstall",
]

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
        # These subclass torchvision's, which is imported only for those who ask.
        if name not in ("MultiScaleRoIAlign", "models"):
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return (
            importlib.import_module(".models", __name__) if name == "models" else getattr(ops, name)
        )
