"""detectron2's compiled operators. Its release calls `_C`, and later commits `torch.ops`."""

import functools
from collections.abc import Callable
from types import ModuleType

import torch
from torch import Tensor

import detops_torch as ops

from ..._switch.tensors import uses
from .._conventions import suppress_rotated, unfolded
from .._patches import Patches, doubt_about_call


@uses("nms_rotated")
def nms_rotated(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return suppress_rotated(boxes, scores, iou_threshold)


@uses("box_iou_rotated")
def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    return ops.box_iou_rotated(unfolded(boxes1), unfolded(boxes2)).float()


@uses("roi_align_rotated")
def roi_align_rotated_forward(
    input: Tensor, rois: Tensor, spatial_scale: float, height: int, width: int, sampling_ratio: int
) -> Tensor:
    pooled = ops.roi_align_rotated(input, rois, (height, width), spatial_scale, sampling_ratio)
    return pooled.contiguous()


@uses("roi_align_rotated")
def roi_align_rotated_backward(
    grad: Tensor,
    rois: Tensor,
    spatial_scale: float,
    pooled_height: int,
    pooled_width: int,
    batch: int,
    channels: int,
    height: int,
    width: int,
    sampling_ratio: int,
) -> Tensor:
    options = (batch, channels, height, width), False, spatial_scale, sampling_ratio
    return torch.ops.detops._roi_align_rotated_backward(grad, rois, *options)


_KERNELS = nms_rotated, box_iou_rotated, roi_align_rotated_forward, roi_align_rotated_backward


def _if_trusted(kernel: Callable[..., Tensor], *args: object) -> Tensor:
    if doubt := doubt_about_call(kernel, args):
        raise RuntimeError(f"detops cannot run detectron2::{kernel.__name__}, because {doubt}")
    return kernel(*args)


@functools.cache
def _register() -> torch.library.Library:
    """They stay defined, since a scripted model that calls them may outlive uninstall()."""
    library = torch.library.Library("detectron2", "FRAGMENT")
    for kernel in _KERNELS:
        if not hasattr(torch.ops.detectron2, kernel.__name__):
            schema = torch.library.infer_schema(kernel, mutates_args=())
            library.define(kernel.__name__ + schema.replace("SymInt", "int"))
            library.impl(
                kernel.__name__, functools.partial(_if_trusted, kernel), "CompositeImplicitAutograd"
            )
    return library


def provide(patches: Patches, extension: ModuleType) -> None:
    _register()
    for kernel in _KERNELS:
        patches.replace_kernel(extension, kernel)
    # Training logs print these.
    for name in ("get_compiler_version", "get_cuda_version"):
        patches.put(vars(extension), name, lambda: "n/a (detops)")
    patches.put(vars(extension), "has_cuda", lambda: False)

    # COCOEvaluator's default needs the compiled extension. Its base class gives the same AP.
    for name in ("fast_eval_api", "coco_evaluation"):
        patches.after_import(
            f"detectron2.evaluation.{name}",
            lambda home: patches.put(vars(home), "COCOeval_opt", home.COCOeval),
        )
