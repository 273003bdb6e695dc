"""One module per family: its functions, modules, fake kernels and backward functions.

As in torchvision, a function like `nms` hides the module of its name.
"""

import importlib

from .box_iou import (
    box_iou,
    box_iou_rotated,
    box_overlap,
    complete_box_iou,
    distance_box_iou,
    generalized_box_iou,
    match_boxes,
)
from .conv2d import conv2d
from .crop_and_resize import CropAndResize, crop_and_resize
from .deform_conv import DeformConv2d, deform_conv2d
from .deformable_attention import multi_scale_deformable_attention
from .keypoints import heatmaps_to_keypoints
from .losses import (
    complete_box_iou_loss,
    distance_box_iou_loss,
    generalized_box_iou_loss,
    sigmoid_focal_loss,
)
from .masks import mask_nms, mask_overlap, masks_to_boxes
from .max_pool import (
    MaxPool,
    MaxPool2d,
    SpatialPyramidPool,
    max_pool,
    max_pool_with_indices,
    spatial_pyramid_pool,
)
from .merging import group_boxes, merge_boxes
from .multi_scale_roi_align import multi_scale_roi_align
from .nms import (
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
from .paste_masks import assemble_masks, paste_masks
from .ps_roi import PSRoIAlign, PSRoIPool, ps_roi_align, ps_roi_pool
from .rle import decode_rle, encode_rle, paste_masks_rle
from .roi_align import RoIAlign, RoIAlignNormalized, roi_align, roi_align_normalized
from .roi_align_rotated import RoIAlignRotated, roi_align_rotated
from .roi_pool import (
    RoIPool,
    RoIPoolNHWC,
    RoIPoolNormalized,
    roi_pool,
    roi_pool_nhwc,
    roi_pool_normalized,
)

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
    "crop_and_resize",
    "decode_rle",
    "deform_conv2d",
    "distance_box_iou",
    "distance_box_iou_loss",
    "encode_rle",
    "generalized_box_iou",
    "generalized_box_iou_loss",
    "group_boxes",
    "heatmaps_to_keypoints",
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
    "roi_align",
    "roi_align_normalized",
    "roi_align_rotated",
    "roi_pool",
    "roi_pool_nhwc",
    "roi_pool_normalized",
    "sigmoid_focal_loss",
    "soft_nms",
    "spatial_pyramid_pool",
]


def __getattr__(name: str) -> object:
    if name != "MultiScaleRoIAlign":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return importlib.import_module("._pyramid_module", __name__).MultiScaleRoIAlign
