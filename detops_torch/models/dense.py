"""RetinaNet and FCOS: one-stage detectors that take the best candidates of each level."""

from types import ModuleType

import torch
from torch import Tensor
from torchvision.models import detection

from .._switch.conditions import Condition
from .._switch.steps import Converted
from . import _stock
from ._postprocess import clip_boxes, nms_and_gather, nonzero_indices, topk_above
from ._precision import all_at_least_float32, at_least_float32
from ._stock import step
from ._targets import match_anchors


def _scores(logits: Tensor, centres: Tensor | None) -> Tensor:
    scores = at_least_float32(logits).sigmoid()
    return scores if centres is None else (scores * at_least_float32(centres).sigmoid()).sqrt()


def _best_of_level(
    logits: Tensor, centres: Tensor | None, threshold: float, most: int
) -> tuple[Tensor, Tensor, Tensor]:
    """The anchors, classes and scores of its candidates, from [anchors, classes] logits."""
    hopeful: Tensor | None = None
    if logits.is_cpu:
        # Few anchors have any class near the threshold, and only their scores are computed. On a
        # GPU, waiting for their number could cost more than that saves.
        peaks = _scores(logits.amax(1, keepdim=True), centres)
        hopeful = nonzero_indices(~(peaks < 0.999 * threshold))
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
            if torch.compiler.is_exporting():
                # Unless told that their scores fit in a tensor, it asserts a bound beyond int64.
                torch._check(hopeful.size(0) <= 2**62 // logits.size(1))
        logits, centres = logits[hopeful], None if centres is None else centres[hopeful]
    scores = _scores(logits, centres)
    best, classes = topk_above(scores, threshold, most), logits.size(1)
    rows = best.div(classes, rounding_mode="floor")
    return rows if hopeful is None else hopeful[rows], best % classes, scores.flatten()[best]


def _candidates(
    outputs: dict[str, list[Tensor]],
    image: int,
    anchors: list[Tensor],
    threshold: float,
    most: int,
    has_centres: bool,
) -> list[Tensor]:
    """Deltas, anchors, scores and labels of one image."""
    columns: list[list[Tensor]] = [[], [], [], []]
    for level, level_anchors in enumerate(anchors):
        centres = outputs["bbox_ctrness"][level][image] if has_centres else None
        logits = outputs["cls_logits"][level][image]
        rows, labels, scores = _best_of_level(logits, centres, threshold, most)
        columns[0].append(at_least_float32(outputs["bbox_regression"][level][image][rows]))
        columns[1].append(level_anchors[rows])
        columns[2].append(scores)
        columns[3].append(labels)
    return [torch.cat(column) for column in columns]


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
                head_outputs, image, anchors[image], self.score_thresh, self.topk_candidates, False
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
            deltas, priors, scores, labels = _candidates(
                head_outputs, image, anchors[image], self.score_thresh, self.topk_candidates, True
            )
            boxes = clip_boxes(self.box_coder.decode(deltas, priors), shape)
            limits = self.nms_thresh, self.detections_per_img
            found.append(nms_and_gather(boxes, scores, labels, *limits))
        return found
