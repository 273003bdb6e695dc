"""SSD and SSDlite."""

import torch
from torch import Tensor
from torchvision.models.detection import _utils, ssd

from .._switch.steps import Converted
from ..ops.box_iou import box_iou
from . import _stock
from ._devices import from_kernels, to_kernels
from ._postprocess import clip_boxes, nms_and_gather, nonzero_indices
from ._precision import all_at_least_float32
from ._stock import step
from ._targets import require_targets


def _check_boxes(targets: list[dict[str, Tensor]]) -> None:
    for index, target in enumerate(targets):
        boxes = target["boxes"]
        if boxes.dim() != 2 or boxes.size(1) != 4:
            raise AssertionError(f"expected target boxes of shape [N, 4], got {list(boxes.shape)}")
        is_flat = (boxes[:, 2:] <= boxes[:, :2]).any(1)
        if bool(is_flat.any()):
            box: list[float] = boxes[is_flat][0].double().tolist()
            raise AssertionError(f"target {index} has {box}, without positive height and width")


class SSD(ssd.SSD, Converted):
    # Rewritten because the stock one calls torchvision's box_iou itself.
    @step(
        "box_iou",
        _stock.box_ops_of(ssd),
        _stock.BOX_IOU,
        _stock.IOU_INTERNALS,
        _stock.helper("proposal_matcher", "SSDMatcher"),
    )
    def forward(
        self, images: list[Tensor], targets: list[dict[str, Tensor]] | None = None
    ) -> tuple[dict[str, Tensor], list[dict[str, Tensor]]]:
        if self.training:
            _check_boxes(require_targets(targets))
        original_sizes = [(image.size(-2), image.size(-1)) for image in images]
        batch, targets = self.transform(images, targets)
        features = self.backbone(batch.tensors)
        levels = [features] if isinstance(features, Tensor) else list(features.values())
        outputs = all_at_least_float32(self.head(levels))
        anchors = self.anchor_generator(batch, levels)

        losses: dict[str, Tensor] = {}
        found: list[dict[str, Tensor]] = []
        if self.training:
            wanted = require_targets(targets)
            matches = [self._match(t["boxes"], priors) for t, priors in zip(wanted, anchors)]
            losses = self.compute_loss(wanted, outputs, anchors, matches)
        else:
            found = self.postprocess_detections(outputs, anchors, batch.image_sizes)
            found = self.transform.postprocess(found, batch.image_sizes, original_sizes)
        if torch.jit.is_scripting():
            return losses, found
        return self.eager_outputs(losses, found)

    def _match(self, boxes: Tensor, anchors: Tensor) -> Tensor:
        overlaps = from_kernels(box_iou(to_kernels(boxes), to_kernels(anchors)), anchors)
        # Stock gives the first anchor to a target that touches none. `install` keeps that, and
        # `convert` leaves such a target out.
        touching = nonzero_indices((overlaps != 0).any(1) | self._is_installed)
        if len(touching) == 0:
            return torch.full([len(anchors)], -1, dtype=torch.int64, device=anchors.device)
        overlaps = overlaps[touching]
        matches = self.proposal_matcher(overlaps)
        if torch.jit.is_scripting():
            # TorchScript sees only SSDMatcher's base class, which omits each target's best anchor.
            matches[overlaps.argmax(1)] = torch.arange(len(touching), device=matches.device)
        return torch.where(matches < 0, matches, touching[matches.clamp(min=0)])

    @step(
        "batched_nms",
        _stock.box_ops_of(ssd),
        _stock.utils_of(ssd),
        _stock.functional_of(ssd),
        _stock.BOX_CODER,
        _stock.functions(_utils, "_topk_min"),
        _stock.NMS,
        _stock.DETECTION_LIMIT,
    )
    def postprocess_detections(
        self,
        head_outputs: dict[str, Tensor],
        image_anchors: list[Tensor],
        image_shapes: list[tuple[int, int]],
    ) -> list[dict[str, Tensor]]:
        found: list[dict[str, Tensor]] = []
        for image, shape in enumerate(image_shapes):
            deltas = head_outputs["bbox_regression"][image]
            boxes = clip_boxes(self.box_coder.decode_single(deltas, image_anchors[image]), shape)
            by_class = head_outputs["cls_logits"][image].softmax(1)[:, 1:].t()
            scores, rows = by_class.topk(min(self.topk_candidates, by_class.size(1)))
            pairs = (scores > self.score_thresh).nonzero()
            classes, ranks = pairs[:, 0], pairs[:, 1]
            candidates = boxes[rows[classes, ranks]], scores[classes, ranks], classes + 1
            found.append(nms_and_gather(*candidates, self.nms_thresh, self.detections_per_img))
        return found
