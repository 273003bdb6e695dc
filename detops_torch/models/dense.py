"""RetinaNet and FCOS: one-stage detectors that take the best candidates of each level."""

from types import ModuleType

import torch
from torch import Tensor
from torchvision.models import detection

from .._switch.conditions import Condition
from .._switch.steps import Converted
from . import _stock
from ._postprocess import clip_boxes, nms_and_gather, topk_above
from ._precision import all_at_least_float32, at_least_float32
from ._stock import step
from ._targets import match_anchors


def _candidates(
    scores: list[Tensor], deltas: list[Tensor], anchors: list[Tensor], threshold: float, most: int
) -> list[Tensor]:
    """Deltas, anchors, scores and labels of one image, from [anchors, ...] tensors per level."""
    columns: list[list[Tensor]] = [[], [], [], []]
    for level_scores, level_deltas, level_anchors in zip(scores, deltas, anchors):
        best, classes = topk_above(level_scores, threshold, most), level_scores.size(1)
        rows = best.div(classes, rounding_mode="floor")
        columns[0].append(at_least_float32(level_deltas[rows]))
        columns[1].append(level_anchors[rows])
        columns[2].append(level_scores.flatten()[best])
        columns[3].append(best % classes)
    return [torch.cat(column) for column in columns]


def _of_image(levels: list[Tensor], image: int) -> list[Tensor]:
    return [level[image] for level in levels]


def _probabilities(levels: list[Tensor], image: int) -> list[Tensor]:
    return [at_least_float32(level[image]).sigmoid() for level in levels]


def _postprocessing_of(home: ModuleType) -> list[Condition]:
    return [_stock.box_ops_of(home), _stock.utils_of(home), _stock.NMS, _stock.DETECTION_LIMIT]


class RetinaNet(detection.RetinaNet, Converted):
    @step(
        "match_boxes",
        "box_iou",
        _stock.box_ops_of(detection.retinanet),
        _stock.BOX_IOU,
        _stock.IOU_INTERNALS,
        *_stock.MATCHER,
    )
    def compute_loss(
        self,
        targets: list[dict[str, Tensor]],
        head_outputs: dict[str, Tensor],
        anchors: list[Tensor],
    ) -> dict[str, Tensor]:
        matches = [
            match_anchors(self.proposal_matcher, target["boxes"], image_anchors, self._is_installed)
            for target, image_anchors in zip(targets, anchors)
        ]
        return self.head.compute_loss(targets, all_at_least_float32(head_outputs), anchors, matches)

    @step("batched_nms", _stock.BOX_CODER, *_postprocessing_of(detection.retinanet))
    def postprocess_detections(
        self,
        head_outputs: dict[str, list[Tensor]],
        anchors: list[list[Tensor]],
        image_shapes: list[tuple[int, int]],
    ) -> list[dict[str, Tensor]]:
        found: list[dict[str, Tensor]] = []
        for image, shape in enumerate(image_shapes):
            deltas, priors, scores, labels = _candidates(
                _probabilities(head_outputs["cls_logits"], image),
                _of_image(head_outputs["bbox_regression"], image),
                anchors[image],
                self.score_thresh,
                self.topk_candidates,
            )
            boxes = clip_boxes(self.box_coder.decode_single(deltas, priors), shape)
            limits = self.nms_thresh, self.detections_per_img
            found.append(nms_and_gather(boxes, scores, labels, *limits))
        return found


class FCOS(detection.FCOS, Converted):
    @step()
    def compute_loss(
        self,
        targets: list[dict[str, Tensor]],
        head_outputs: dict[str, Tensor],
        anchors: list[Tensor],
        num_anchors_per_level: list[int],
    ) -> dict[str, Tensor]:
        outputs = all_at_least_float32(head_outputs)
        return self._stock_compute_loss(targets, outputs, anchors, num_anchors_per_level)

    @step(
        "batched_nms",
        _stock.helper("box_coder", "BoxLinearCoder", "decode"),
        *_postprocessing_of(detection.fcos),
    )
    def postprocess_detections(
        self,
        head_outputs: dict[str, list[Tensor]],
        anchors: list[list[Tensor]],
        image_shapes: list[tuple[int, int]],
    ) -> list[dict[str, Tensor]]:
        found: list[dict[str, Tensor]] = []
        for image, shape in enumerate(image_shapes):
            by_class = _probabilities(head_outputs["cls_logits"], image)
            by_centre = _probabilities(head_outputs["bbox_ctrness"], image)
            deltas, priors, scores, labels = _candidates(
                [(a * b).sqrt() for a, b in zip(by_class, by_centre)],
                _of_image(head_outputs["bbox_regression"], image),
                anchors[image],
                self.score_thresh,
                self.topk_candidates,
            )
            boxes = clip_boxes(self.box_coder.decode(deltas, priors), shape)
            limits = self.nms_thresh, self.detections_per_img
            found.append(nms_and_gather(boxes, scores, labels, *limits))
        return found
