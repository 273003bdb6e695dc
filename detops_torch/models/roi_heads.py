"""The second stage of Faster, Mask and Keypoint R-CNN."""

import torch
from torch import Tensor, nn
from torchvision.models.detection import roi_heads

from .._switch.scripting import Constant
from .._switch.steps import Converted
from .._tracing import exporting, exporting_to_onnx
from ..ops.keypoints import heatmaps_to_keypoints
from ..ops.roi_align import roi_align
from . import _stock
from ._devices import from_kernels, to_kernels
from ._postprocess import clip_boxes, has_min_size, nms_and_gather, nonzero_indices
from ._precision import at_least_float32, in_model_dtype
from ._stock import step
from ._targets import match_anchors, require_targets, training_labels
from .heads import may_pick_classes, own_class_logits

_MASK_STEPS = "maskrcnn_inference", "maskrcnn_loss", "project_masks_on_boxes", "roi_align"
_KEYPOINT_STEPS = "keypointrcnn_inference", "heatmaps_to_keypoints"
# We call these, but a patched loss may go with a predictor whose outputs are not tensors.
_LOSSES = "fastrcnn_loss", "keypointrcnn_loss"
_PER_ROI_LAYERS = nn.Sequential, nn.Conv2d, nn.ConvTranspose2d, nn.ReLU, nn.GroupNorm


def _column(rows: list[dict[str, Tensor]], key: str) -> list[Tensor]:
    return [row[key] for row in rows]


def _mask_loss(
    logits: Tensor, boxes: list[Tensor], matches: list[Tensor], targets: list[dict[str, Tensor]]
) -> Tensor:
    wanted = []
    for image_boxes, owners, target in zip(boxes, matches, targets):
        masks = target["masks"].unsqueeze(1)
        # Bytes are read as they are, and give float32.
        is_bytes = masks.dtype in [torch.bool, torch.uint8] and image_boxes.dtype == torch.float32
        masks = masks if is_bytes else masks.to(image_boxes.dtype)
        rois = torch.cat([owners.unsqueeze(1).to(image_boxes), image_boxes], 1)
        wanted.append(roi_align(to_kernels(masks), to_kernels(rois), logits.size(-1)).to(rois))
    if logits.size(0) == 0:
        return logits.sum()  # zero, but part of the graph
    return nn.functional.binary_cross_entropy_with_logits(logits, torch.cat(wanted))


def _keypoints(maps: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    differentiable = True
    if not torch.jit.is_scripting():
        differentiable = not exporting_to_onnx()
    keypoints, scores = heatmaps_to_keypoints(to_kernels(maps), to_kernels(boxes), differentiable)
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
        if not exporting():
            keypoints = keypoints.mT.contiguous().mT  # stock's strides
    return from_kernels(keypoints, maps), from_kernels(scores, maps)


def _ignores_padding(layer: nn.Module) -> bool:
    """Whether extra RoIs in its batch can neither change the others nor be seen by a hook."""
    if layer._forward_hooks or layer._forward_pre_hooks:
        return False
    if type(layer) is nn.BatchNorm2d:
        return not layer.training and layer.track_running_stats
    return type(layer) in _PER_ROI_LAYERS or type(layer).__module__.startswith("torchvision.")


def _check_dtypes(targets: list[dict[str, Tensor]], with_keypoints: bool) -> None:
    for target in targets:
        if not target["boxes"].is_floating_point():
            raise TypeError(f"expected floating-point target boxes, got {target['boxes'].dtype}")
        if target["labels"].dtype != torch.int64:
            raise TypeError(f"expected int64 target labels, got {target['labels'].dtype}")
        if with_keypoints and target["keypoints"].dtype != torch.float32:
            raise TypeError(f"expected float32 target keypoints, got {target['keypoints'].dtype}")


class RoIHeads(roi_heads.RoIHeads, Converted):
    _picks_classes = Constant(may_pick_classes)

    @step(
        "roi_align",
        "heatmaps_to_keypoints",
        _stock.functions(roi_heads, *_MASK_STEPS, *_KEYPOINT_STEPS, *_LOSSES),
        _stock.functional_of(roi_heads),
        _stock.roi_internals("roi_align"),
        _stock.methods("has_mask", "has_keypoint"),
    )
    def forward(
        self,
        features: dict[str, Tensor],
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
        targets: list[dict[str, Tensor]] | None = None,
    ) -> tuple[list[dict[str, Tensor]], dict[str, Tensor]]:
        detections: list[dict[str, Tensor]] = []
        losses: dict[str, Tensor] = {}
        if self.training:
            losses = self._losses(features, proposals, image_shapes, require_targets(targets))
        else:
            detections = self._detections(features, proposals, image_shapes)
        return detections, losses

    def _detections(
        self, features: dict[str, Tensor], proposals: list[Tensor], shapes: list[tuple[int, int]]
    ) -> list[dict[str, Tensor]]:
        logits, deltas = self._predict_boxes(features, proposals, shapes)
        boxes, scores, labels = self.postprocess_detections(logits, deltas, proposals, shapes)
        found = [{"boxes": b, "labels": c, "scores": s} for b, c, s in zip(boxes, labels, scores)]
        counts = [image_boxes.size(0) for image_boxes in boxes]

        boxes = in_model_dtype(boxes, proposals[0])
        mask_logits = self._predict_masks(features, boxes, labels, shapes)
        if mask_logits is not None:
            for row, image_masks in zip(found, mask_logits.sigmoid().split(counts)):
                row["masks"] = image_masks
        heatmaps = self._predict_heatmaps(features, boxes, shapes)
        if heatmaps is not None:
            for row, maps in zip(found, heatmaps.split(counts)):
                row["keypoints"], row["keypoints_scores"] = _keypoints(maps, row["boxes"])
        return found

    def _losses(
        self,
        features: dict[str, Tensor],
        proposals: list[Tensor],
        shapes: list[tuple[int, int]],
        targets: list[dict[str, Tensor]],
    ) -> dict[str, Tensor]:
        _check_dtypes(targets, self.has_keypoint())
        proposals, matches, labels, wanted = self.select_training_samples(proposals, targets)
        logits, deltas = self._predict_boxes(features, proposals, shapes)
        wanted = [at_least_float32(codes) for codes in wanted]
        by_class, by_box = roi_heads.fastrcnn_loss(logits, deltas, labels, wanted)
        losses = {"loss_classifier": by_class, "loss_box_reg": by_box}
        if not self.has_mask() and not self.has_keypoint():
            return losses

        objects = [nonzero_indices(image_labels > 0) for image_labels in labels]
        boxes = [image_boxes[at] for image_boxes, at in zip(proposals, objects)]
        owners = [image_matches[at] for image_matches, at in zip(matches, objects)]
        classes = [target["labels"][at] for target, at in zip(targets, owners)]
        mask_logits = self._predict_masks(features, boxes, classes, shapes)
        if mask_logits is not None:
            losses["loss_mask"] = _mask_loss(mask_logits, boxes, owners, targets)
        heatmaps = self._predict_heatmaps(features, boxes, shapes)
        if heatmaps is not None:
            keypoints = _column(targets, "keypoints")
            losses["loss_keypoint"] = roi_heads.keypointrcnn_loss(
                heatmaps, boxes, keypoints, owners
            )
        return losses

    def _predict_boxes(
        self, features: dict[str, Tensor], boxes: list[Tensor], shapes: list[tuple[int, int]]
    ) -> tuple[Tensor, Tensor]:
        logits, deltas = self.box_predictor(
            self.box_head(self.box_roi_pool(features, boxes, shapes))
        )
        return at_least_float32(logits), at_least_float32(deltas)

    def _predict_masks(
        self,
        features: dict[str, Tensor],
        boxes: list[Tensor],
        labels: list[Tensor],
        shapes: list[tuple[int, int]],
    ) -> Tensor | None:
        """The logits of each box's own class."""
        if self.mask_roi_pool is None or self.mask_head is None or self.mask_predictor is None:
            return None
        else:
            pooled = self.mask_roi_pool(features, boxes, shapes)
            hidden, classes = self.mask_head(self._padded(pooled, len(shapes))), torch.cat(labels)
            if self._picks_classes:
                up, last = self.mask_predictor.conv5_mask, self.mask_predictor.mask_fcn_logits
                return own_class_logits(hidden, classes, up.weight, up.bias, last.weight, last.bias)
            else:
                rows = torch.arange(pooled.size(0), device=pooled.device)
                return self.mask_predictor(hidden)[rows, classes].unsqueeze(1)

    def _predict_heatmaps(
        self, features: dict[str, Tensor], boxes: list[Tensor], shapes: list[tuple[int, int]]
    ) -> Tensor | None:
        if (
            self.keypoint_roi_pool is None
            or self.keypoint_head is None
            or self.keypoint_predictor is None
        ):
            return None
        else:
            pooled = self.keypoint_roi_pool(features, boxes, shapes)
            maps = self.keypoint_predictor(self.keypoint_head(self._padded(pooled, len(shapes))))
            return maps.narrow(0, 0, pooled.size(0)).contiguous()

    def _padded(self, pooled: Tensor, images: int) -> Tensor:
        """Under torch.compile, pads the RoIs to a fixed number.

        Inductor gets a convolution's layout wrong if its batch size depends on the data.
        """
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
            if torch.compiler.is_dynamo_compiling() and self._keeps_to_limit() and self._can_pad():
                most = images * self.detections_per_img
                torch._check(pooled.size(0) <= most)
                return nn.functional.pad(pooled, [0] * 7 + [most - pooled.size(0)])
        return pooled

    def _can_pad(self) -> bool:
        heads = self.mask_head, self.mask_predictor, self.keypoint_head, self.keypoint_predictor
        layers = [layer for head in heads if head is not None for layer in head.modules()]
        return all(_ignores_padding(layer) for layer in layers)

    def _keeps_to_limit(self) -> bool:
        """Post-processing of the user's may return more than `detections_per_img`."""
        return (
            not self.training
            and getattr(self.postprocess_detections, "__func__", None)
            is RoIHeads.postprocess_detections
            and self._on_detops_postprocess_detections
        )

    @step(
        "batched_nms",
        _stock.box_ops_of(roi_heads),
        _stock.functional_of(roi_heads),
        _stock.BOX_CODER,
        _stock.SMALL_BOXES,
        _stock.NMS,
        _stock.DETECTION_LIMIT,
    )
    def postprocess_detections(
        self,
        class_logits: Tensor,
        box_regression: Tensor,
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        classes = class_logits.size(1)
        counts = [boxes.size(0) for boxes in proposals]
        found: list[dict[str, Tensor]] = []
        for boxes, scores, deltas, shape in zip(
            proposals,
            class_logits.softmax(1).split(counts),
            box_regression.split(counts),
            image_shapes,
        ):
            # Few pairs of a proposal and a class pass the threshold, and only those are decoded.
            pairs = (scores[:, 1:] > self.score_thresh).nonzero()
            rows, labels = pairs[:, 0], pairs[:, 1] + 1
            own_deltas = deltas.reshape(deltas.size(0), classes, 4)[rows, labels]
            boxes = clip_boxes(self.box_coder.decode_single(own_deltas, boxes[rows]), shape)
            at = nonzero_indices(has_min_size(boxes, 1e-2))
            limits = self.nms_thresh, self.detections_per_img
            found.append(nms_and_gather(boxes[at], scores[rows, labels][at], labels[at], *limits))
        return _column(found, "boxes"), _column(found, "scores"), _column(found, "labels")

    @step(
        "match_boxes",
        "box_iou",
        _stock.box_ops_of(roi_heads),
        _stock.BOX_IOU,
        _stock.IOU_INTERNALS,
        *_stock.MATCHER,
    )
    def assign_targets_to_proposals(
        self, proposals: list[Tensor], gt_boxes: list[Tensor], gt_labels: list[Tensor]
    ) -> tuple[list[Tensor], list[Tensor]]:
        owners, labels = [], []
        for boxes, targets, classes in zip(proposals, gt_boxes, gt_labels):
            matches = match_anchors(self.proposal_matcher, targets, boxes, self._is_installed)
            owners.append(matches.clamp(min=0))
            # An image without boxes may still carry a label, of any shape.
            matched_classes = owners[-1] if targets.numel() == 0 else classes[owners[-1]].long()
            labels.append(training_labels(matched_classes, matches))
        return owners, labels
