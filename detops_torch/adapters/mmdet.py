"""The steps for mmdetection."""

import functools
import importlib
import math
from collections.abc import Sequence
from typing import Any

import torch
from mmcv.cnn.bricks import wrappers
from mmdet.models import losses, roi_heads, task_modules
from mmdet.models.backbones import resnet
from mmdet.models.losses import focal_loss
from mmdet.models.roi_heads.mask_heads import fcn_mask_head
from mmdet.models.task_modules.assigners import iou2d_calculator, max_iou_assigner
from mmdet.structures.bbox import get_box_tensor
from torch import Tensor, nn

from .._switch import steps
from .._switch.conditions import (
    Obstacle,
    applied,
    children,
    functions,
    helper,
    methods,
    setting,
)
from .._switch.fusion import SHORTCUT, Fusion, fused_step, is_plain, is_plain_block, is_skippable
from .._switch.layers import LINEAR, TRANSPOSED, doubles_then_mixes, mask_logits, through
from .._switch.rebinding import Holding
from .._switch.steps import Converted, HasSteps
from .._switch.tensors import objection
from ..ops.box_iou import _assign_boxes
from ..ops.losses import sigmoid_focal_loss
from ..ops.paste_masks import _paste_aligned_masks
from ._conventions import misses_a_target
from ._pyramid import are_alike, are_fusable, pool_levels

# Their packages export functions of the same names.
_roi_align = importlib.import_module("mmcv.ops.roi_align")
_overlaps = importlib.import_module("mmdet.structures.bbox.bbox_overlaps")

_step = functools.partial(steps.step, "mmdet", exports=False)


def _are_averages(layers: Sequence[Any]) -> bool:
    if any(type(layer) is not _roi_align.RoIAlign for layer in layers):
        return True  # another condition reports that
    plain = all(layer.pool_mode == "avg" and not layer.use_torchvision for layer in layers)
    return plain and are_fusable(layers)


class SingleRoIExtractor(roi_heads.SingleRoIExtractor, Converted):
    @_step(
        "multi_scale_roi_align",
        children("roi_layers", _roi_align.RoIAlign),
        setting("roi_layers", _are_averages),
        functions(_roi_align, "RoIAlign.forward"),
        applied(_roi_align, "roi_align", "RoIAlignFunction"),
    )
    def forward(
        self, feats: Sequence[Tensor], rois: Tensor, roi_scale_factor: float | None = None
    ) -> Tensor:
        fits = 0 < len(feats) <= len(self.roi_layers) and feats[0].size(1) == self.out_channels
        if not fits or not are_alike(feats):
            return NotImplemented
        rois = rois.type_as(feats[0])
        if len(feats) == 1:  # where mmdet does not rescale
            return pool_levels(self.roi_layers, feats, rois, rois.new_zeros(len(rois)).long())
        levels = self.map_roi_levels(rois, len(feats))
        if roi_scale_factor is not None:
            rois = self.roi_rescale(rois, roi_scale_factor)
        return pool_levels(self.roi_layers, feats, rois, levels)


_CALCULATOR = helper("iou_calculator", "mmdet", "BboxOverlaps2D", "__call__")


def _plain_iou(assigner: Any) -> list[Obstacle]:
    if _CALCULATOR(assigner) or assigner.iou_calculator.dtype == "fp16":
        return [Obstacle(".iou_calculator", "is no plain BboxOverlaps2D")]
    return []


class MaxIoUAssigner(task_modules.MaxIoUAssigner, HasSteps):
    @_step(
        "_assign_boxes",
        "box_iou",
        functions(_overlaps, "fp16_clamp"),
        functions(iou2d_calculator, "bbox_overlaps"),
        methods("mmdet", "assign_wrt_overlaps"),
        _plain_iou,
        setting("gt_max_assign_all", bool),
    )
    def assign(
        self, pred_instances: Any, gt_instances: Any, gt_instances_ignore: Any = None, **kwargs: Any
    ) -> Any:
        targets, priors = get_box_tensor(gt_instances.bboxes), get_box_tensor(pred_instances.priors)
        ignores = gt_instances_ignore is not None and len(gt_instances_ignore.bboxes) > 0
        if (
            not (_are_plain_boxes(targets) and _are_plain_boxes(priors))
            or (ignores and self.ignore_iof_thr > 0)
            or getattr(self, "perm_repeat_gt_cfg", None) is not None
        ):
            return NotImplemented

        min_claim = self.min_pos_iou if self.match_low_quality else math.inf
        if self._is_installed and min_claim <= 0 and misses_a_target(targets[:, :4], priors[:, :4]):
            return NotImplemented
        matches, overlaps, claims = _assign_boxes(targets[:, :4], priors[:, :4], 1e-6, min_claim)
        # Targets count from 1 here. 0 is the background, and -1 is neither.
        assigned = self._is_negative(overlaps).long() - 1
        assigned = torch.where(overlaps >= self.pos_iou_thr, matches + 1, assigned)
        assigned = torch.where(claims >= 0, claims + 1, assigned)
        labels = torch.cat([assigned.new_full((2,), -1), gt_instances.labels])[assigned + 1]
        return max_iou_assigner.AssignResult(len(targets), assigned, overlaps, labels)

    def _is_negative(self, overlaps: Tensor) -> Tensor:
        """mmdet takes a float or a tuple. Any other type, an int too, makes no anchor negative."""
        given = self.neg_iou_thr
        if not isinstance(given, tuple):
            given = 0, given if isinstance(given, float) else 0
        low, high = given
        return (overlaps >= low) & (overlaps < high)


def _are_plain_boxes(boxes: Tensor) -> bool:
    """Proposals may have their score as a fifth column."""
    has_rows = boxes.dim() == 2 and len(boxes) > 0 and boxes.size(1) in (4, 5)
    needs_gradient = boxes.requires_grad and torch.is_grad_enabled()
    is_plain = has_rows and boxes.dtype == torch.float32 and not needs_gradient
    return is_plain and not objection(boxes, ("_assign_boxes",))


class ConvFCBBoxHead(roi_heads.ConvFCBBoxHead, HasSteps):
    @fused_step("mmdet", lambda _: True, *LINEAR, exports=False)
    def forward(self, x: Tensor) -> Any:
        ours = [functools.partial(through, [layer]) for layer in self.shared_fcs]
        return roi_heads.ConvFCBBoxHead.forward(Holding(self, shared_fcs=ours), x)


class Shared2FCBBoxHead(roi_heads.Shared2FCBBoxHead, ConvFCBBoxHead):
    pass


class Shared4Conv1FCBBoxHead(roi_heads.Shared4Conv1FCBBoxHead, ConvFCBBoxHead):
    pass


def _ends_plainly(head: Any) -> bool:
    """Whether the head ends with layers that `mask_logits` can stand in for.

    They are mmcv's subclasses of torch's layers, which act differently only on a very old torch.
    """
    up, last = head.upsample, head.conv_logits
    if head.upsample_method != "deconv" or not is_plain(head.relu, nn.ReLU):
        return False
    kinds = (up, wrappers.ConvTranspose2d), (last, wrappers.Conv2d)
    is_known = all(type(layer) is cls and is_skippable(layer, "mmcv") for layer, cls in kinds)
    return is_known and doubles_then_mixes(up, last)


class FCNMaskHead(roi_heads.FCNMaskHead, Converted):
    @fused_step("mmdet", _ends_plainly, *LINEAR, *TRANSPOSED, exports=False)
    def forward(self, x: Tensor) -> Tensor:
        return mask_logits(through(self.convs, x), self.upsample, self.relu, self.conv_logits)

    @_step("_paste_aligned_masks", functions(fcn_mask_head, "_do_paste_mask"))
    def _predict_by_feat_single(
        self,
        mask_preds: Any,
        bboxes: Tensor,
        labels: Tensor,
        img_meta: dict[str, Any],
        rcnn_test_cfg: Any,
        rescale: bool = False,
        activate_map: bool = False,
    ) -> Tensor:
        threshold = rcnn_test_cfg.mask_thr_binary
        if threshold <= 0 or bboxes.dtype != torch.float32:
            return NotImplemented

        masks = torch.as_tensor(mask_preds).to(bboxes) if activate_map else mask_preds
        if not self.class_agnostic:
            masks = masks[torch.arange(len(masks), device=masks.device), labels, None]
        scales = torch.tensor(img_meta["scale_factor"], dtype=torch.float32, device="cpu")
        size = [int(side) for side in img_meta["ori_shape"][:2]]
        if rescale:
            bboxes /= scales.repeat(2).to(bboxes)  # in place, which rescales the detections too
        else:
            size = [round(side * scale) for side, scale in zip(size, scales.flip(0).tolist())]
        masks = masks if activate_map else masks.sigmoid()
        return _paste_aligned_masks(masks, bboxes, size, threshold, cropped=bboxes.is_cpu)


class HTCMaskHead(roi_heads.HTCMaskHead, FCNMaskHead):
    pass


class SCNetMaskHead(roi_heads.SCNetMaskHead, FCNMaskHead):
    pass


class FocalLoss(losses.FocalLoss, Converted):
    _caveat = "for labels on the CPU, where mmdet does not call mmcv"

    @_step("sigmoid_focal_loss", functions(focal_loss, "py_sigmoid_focal_loss"))
    def forward(
        self,
        pred: Tensor,
        target: Tensor,
        weight: Tensor | None = None,
        avg_factor: Any = None,
        reduction_override: str | None = None,
    ) -> Tensor:
        if not self._takes(pred, target, weight):
            return NotImplemented
        terms = sigmoid_focal_loss(pred, target, self.alpha, self.gamma)
        if weight is not None and weight.dim() == 1:
            weight = weight[:, None]
        reduction = reduction_override or self.reduction
        return self.loss_weight * focal_loss.weight_reduce_loss(
            terms, weight, reduction, avg_factor
        )

    def _takes(self, pred: Tensor, target: Tensor, weight: Tensor | None) -> bool:
        numbers = all(isinstance(value, int | float) for value in (self.alpha, self.gamma))
        plain = self.use_sigmoid and not self.activated and numbers
        logits = pred.is_cpu and pred.dim() == 2 and pred.dtype == torch.float32
        labels = target.dtype == torch.long and target.shape == pred.shape[:1]
        weights = weight is None or weight.shape in (pred.shape, target.shape)
        return plain and logits and labels and weights and 0 <= self.alpha <= 1 and self.gamma >= 0


def _is_fusable(block: Any) -> bool:
    is_usual = not block.with_plugins and not (block.with_cp and torch.is_grad_enabled())
    return is_usual and is_plain_block(block)


class Bottleneck(resnet.Bottleneck, HasSteps):
    _first, _second, _third = (Fusion(f"self.conv{i}", f"self.norm{i}", "relu") for i in (1, 2, 3))
    _shortcut = SHORTCUT

    @fused_step("mmdet", _is_fusable, functions(nn, "Sequential.forward"), exports=False)
    def forward(self, x: Tensor) -> Tensor:
        out = self._second(self._first(x))
        return self._third(out, x if self.downsample is None else self._shortcut(x))
