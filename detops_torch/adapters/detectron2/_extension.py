"""detectron2's compiled operators. Its release calls `_C`, and later commits `torch.ops`."""

import contextlib
import functools
from typing import Any

import torch
from torch import Tensor

from ... import ops
from ..._after_import import after_import
from ..._switch.extensions import Extension, put
from ..._switch.tensors import objection
from .._conventions import suppress_rotated, unfolded


class _Extension(Extension):
    def install(self, undo: contextlib.ExitStack) -> None:
        super().install(undo)

        # COCOEvaluator's default needs the compiled extension. Its base class gives the same AP.
        def use_pycocotools(home: Any) -> None:
            put(undo, vars(home), "COCOeval_opt", home.COCOeval)

        for name in () if self.is_compiled else ("fast_eval_api", "coco_evaluation"):
            undo.callback(after_import(f"detectron2.evaluation.{name}", use_pycocotools))


# Training logs print these three.
EXTENSION = _Extension(
    "detectron2._C",
    get_compiler_version=lambda: "n/a (detops)",
    get_cuda_version=lambda: "n/a (detops)",
    has_cuda=lambda: False,
)
_LIBRARY = torch.library.Library("detectron2", "FRAGMENT")


def _kernel(operator: str) -> Any:
    """Declares a kernel of `_C`. If `_C` is absent, it also registers it in `torch.ops`.

    That registration is never undone, since a scripted model may outlive `uninstall`.
    """

    def run(kernel: Any, *args: object) -> Tensor:
        if refusal := objection(args, (operator,)):
            raise RuntimeError(f"detops cannot run detectron2::{kernel.__name__} {refusal}")
        return kernel(*args)

    def declare(kernel: Any) -> Any:
        name = kernel.__name__
        if not EXTENSION.is_compiled and not hasattr(torch.ops.detectron2, name):
            schema = torch.library.infer_schema(kernel, mutates_args=())
            _LIBRARY.define(name + schema.replace("SymInt", "int"))
            _LIBRARY.impl(name, functools.partial(run, kernel), "CompositeImplicitAutograd")
        return EXTENSION.kernel(operator)(kernel)

    return declare


@_kernel("nms_rotated")
def nms_rotated(boxes: Tensor, scores: Tensor, iou_threshold: float) -> Tensor:
    return suppress_rotated(boxes, scores, iou_threshold)


@_kernel("box_iou_rotated")
def box_iou_rotated(boxes1: Tensor, boxes2: Tensor) -> Tensor:
    return ops.box_iou_rotated(unfolded(boxes1), unfolded(boxes2)).float()


@_kernel("roi_align_rotated")
def roi_align_rotated_forward(
    input: Tensor, rois: Tensor, spatial_scale: float, height: int, width: int, sampling_ratio: int
) -> Tensor:
    pooled = ops.roi_align_rotated(input, rois, (height, width), spatial_scale, sampling_ratio)
    return pooled.contiguous()


@_kernel("roi_align_rotated")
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
