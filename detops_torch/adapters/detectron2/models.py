"""The steps for detectron2."""

import functools
import importlib
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from detectron2 import layers, modeling, structures
from detectron2.modeling import poolers
from detectron2.modeling.meta_arch import rcnn, retinanet
from detectron2.modeling.proposal_generator import rpn
from detectron2.structures import Boxes, Instances, boxes, masks
from detectron2.utils.memory import retry_if_cuda_oom
from torch import Tensor

from ..._switch import steps
from ..._switch.conditions import Condition, children, functions, helper, setting
from ..._switch.rebinding import Holding, Rebound
from ..._switch.steps import Converted
from ..._switch.tensors import objection
from ...ops.box_iou import _assign_boxes
from .._conventions import misses_a_target
from .._pyramid import are_alike, are_fusable, pool_levels
from ._layers import STOCK_PASTING, paste_masks_in_image

# Its package exports a function of the same name.
_roi_align = importlib.import_module("detectron2.layers.roi_align")

_step = functools.partial(steps.step, "detectron2", exports=False)


def _are_fusable(poolers: Sequence[Any]) -> bool:
    is_other = any(type(pooler) is not layers.ROIAlign for pooler in poolers)
    return is_other or are_fusable(poolers)  # another condition reports the former


class ROIPooler(poolers.ROIPooler, Converted):
    @_step(
        "multi_scale_roi_align",
        children("level_poolers", layers.ROIAlign),
        setting("level_poolers", _are_fusable),
        functions(_roi_align, "ROIAlign.forward"),
        functions(_roi_align, "roi_align", package="torchvision"),
    )
    def forward(self, x: list[Tensor], box_lists: list[Boxes]) -> Tensor:
        fits = len(x) == len(self.level_poolers) and 0 < len(box_lists) == x[0].size(0)
        if not fits or not are_alike(x):
            return NotImplemented
        rois = poolers.convert_boxes_to_pooler_format(box_lists).to(x[0].dtype)
        if len(x) == 1:
            return pool_levels(self.level_poolers, x, rois, rois.new_zeros(len(rois)).long())
        levels = poolers.assign_boxes_to_levels(
            box_lists, self.min_level, self.max_level, self.canonical_box_size, self.canonical_level
        )
        return pool_levels(self.level_poolers, x, rois, levels)


class _Pairs(NamedTuple):
    """Stands in for the IoU matrix of these boxes, which only the matcher would read."""

    targets: Boxes
    anchors: Boxes


def _match(stock: Any, pairs: _Pairs, as_stock: bool = False) -> tuple[Tensor, Tensor]:
    targets, anchors = pairs.targets.tensor, pairs.anchors.tensor
    if len(targets) > 0 and not objection([targets, anchors], ("_assign_boxes", "box_iou")):
        min_claim = 0 if stock.allow_low_quality_matches else math.inf
        tiny = torch.finfo(torch.float32).tiny
        matches, overlaps, claims = _assign_boxes(targets, anchors, tiny, min_claim)
        differs = as_stock and min_claim == 0 and misses_a_target(targets, anchors)
        if not differs and not overlaps.isnan().any():
            edges = overlaps.new_tensor(stock.thresholds[1:-1])
            labels = overlaps.new_tensor(stock.labels, dtype=torch.int8)
            bands = torch.bucketize(overlaps, edges, right=True)
            return matches, labels[bands].masked_fill_(claims >= 0, 1)
    return stock(boxes.pairwise_iou(*pairs))


def _with_fused_matching(method: Rebound, module: Any, *arguments: Any) -> Any:
    fused = functools.partial(_match, module.anchor_matcher, as_stock=module._is_installed)
    with torch.no_grad():
        return method.function(Holding(module, anchor_matcher=fused), *arguments)


def _stock_matching(home: Any, method: Rebound) -> list[Condition]:
    return [
        method.is_current,
        functions(home, "pairwise_iou"),
        functions(boxes, "pairwise_intersection", "Boxes.area"),
        helper("anchor_matcher", "detectron2", "Matcher", "__call__", "set_low_quality_matches_"),
    ]


_RPN_LABELS = Rebound(rpn.RPN, "label_and_sample_anchors", pairwise_iou=_Pairs)
_RETINANET_LABELS = Rebound(retinanet.RetinaNet, "label_anchors", pairwise_iou=_Pairs)


class RPN(rpn.RPN, Converted):
    @_step("_assign_boxes", "box_iou", *_stock_matching(rpn, _RPN_LABELS))
    def label_and_sample_anchors(
        self, anchors: list[Boxes], gt_instances: list[Instances]
    ) -> tuple[list[Tensor], list[Tensor]]:
        return _with_fused_matching(_RPN_LABELS, self, anchors, gt_instances)


class RetinaNet(modeling.RetinaNet, Converted):
    @_step("_assign_boxes", "box_iou", *_stock_matching(retinanet, _RETINANET_LABELS))
    def label_anchors(self, anchors: list[Boxes], gt_instances: list[Instances]) -> Any:
        return _with_fused_matching(_RETINANET_LABELS, self, anchors, gt_instances)


class _FastMasks(structures.ROIMasks):
    """detectron2's post-processing takes such an object for the masks, and asks it to paste."""

    def __getitem__(self, item: Any) -> "_FastMasks":
        return _FastMasks(super().__getitem__(item).tensor)

    def to_bitmasks(self, boxes: Any, height: int, width: int, threshold: float = 0.5) -> Any:
        pasted = retry_if_cuda_oom(paste_masks_in_image)(
            self.tensor, boxes, (height, width), threshold
        )
        if pasted is NotImplemented:
            return super().to_bitmasks(boxes, height, width, threshold)
        return structures.BitMasks(pasted)


def _with_fast_masks(found: Instances) -> Instances:
    """A copy, since a hook may have kept the original."""
    fields = found.get_fields()
    if not isinstance(small := fields.get("pred_masks"), Tensor) or objection(
        small, ("_paste_aligned_masks",)
    ):
        return found
    return Instances(found.image_size, **{**fields, "pred_masks": _FastMasks(small[:, 0])})


def _postprocess(instances: list[Instances], *arguments: Any) -> Any:
    return rcnn.GeneralizedRCNN._postprocess([*map(_with_fast_masks, instances)], *arguments)


_INFERENCE = Rebound(
    rcnn.GeneralizedRCNN,
    "inference",
    GeneralizedRCNN=Holding(rcnn.GeneralizedRCNN, _postprocess=_postprocess),
)


class GeneralizedRCNN(rcnn.GeneralizedRCNN, Converted):
    @_step(
        "_paste_aligned_masks",
        _INFERENCE.is_current,
        functions(rcnn, "GeneralizedRCNN._postprocess", "detector_postprocess"),
        functions(masks, "ROIMasks.to_bitmasks"),
        functions(layers, "paste_masks_in_image"),
        STOCK_PASTING,
        installs=False,
        runs_stock=True,
    )
    def inference(  # type: ignore[no-untyped-def]  # (TorchScript infers it)
        self,
        batched_inputs: list[dict[str, Tensor]],
        detected_instances: list[Instances] | None = None,
        do_postprocess: bool = True,
    ):
        return _INFERENCE.function(self, batched_inputs, detected_instances, do_postprocess)
