"""The region proposal network of the R-CNN family."""

import torch
from torch import Tensor
from torchvision.models.detection import rpn
from torchvision.models.detection.image_list import ImageList

from .._switch.conditions import held_function
from .._switch.steps import Converted
from . import _stock
from ._postprocess import clip_boxes, has_min_size, nms_and_gather, nonzero_indices
from ._precision import at_least_float32, in_model_dtype
from ._stock import step
from ._targets import match_anchors, require_targets, training_labels

_BOX_SIMILARITY = held_function("box_similarity", "torchvision", "box_iou")
_PROPOSAL_LIMITS = _stock.setting(
    "_post_nms_top_n", lambda limits: all(most is None or most >= 0 for most in limits.values())
)


class RegionProposalNetwork(rpn.RegionProposalNetwork, Converted):
    @step(_stock.BOX_CODER)
    def forward(
        self,
        images: ImageList,
        features: dict[str, Tensor],
        targets: list[dict[str, Tensor]] | None = None,
    ) -> tuple[list[Tensor], dict[str, Tensor]]:
        levels = list(features.values())
        logit_maps, delta_maps = self.head(levels)
        anchors = self.anchor_generator(images, levels)
        per_level = [maps.size(1) * maps.size(2) * maps.size(3) for maps in logit_maps]
        logits, deltas = rpn.concat_box_prediction_layers(logit_maps, delta_maps)
        logits, deltas = at_least_float32(logits), at_least_float32(deltas)

        boxes = self.box_coder.decode_single(deltas.detach(), torch.cat(anchors))
        boxes = boxes.view(len(anchors), -1, 4)
        proposals, _ = self.filter_proposals(boxes, logits, images.image_sizes, per_level)
        losses: dict[str, Tensor] = {}
        if self.training:
            labels, wanted = self.assign_targets_to_anchors(anchors, require_targets(targets))
            losses["loss_objectness"], losses["loss_rpn_box_reg"] = self.compute_loss(
                logits, deltas, labels, self.box_coder.encode(wanted, anchors)
            )
        return in_model_dtype(proposals, images.tensors), losses

    @step("batched_nms", _stock.box_ops_of(rpn), _stock.NMS, _stock.SMALL_BOXES, _PROPOSAL_LIMITS)
    def filter_proposals(
        self,
        proposals: Tensor,
        objectness: Tensor,
        image_shapes: list[tuple[int, int]],
        num_anchors_per_level: list[int],
    ) -> tuple[list[Tensor], list[Tensor]]:
        logits = objectness.detach().reshape(proposals.size(0), -1)
        best = self._get_top_n_idx(logits, num_anchors_per_level)
        levels, level_end = torch.zeros_like(best), 0
        for count in num_anchors_per_level:
            level_end = level_end + count
            levels = levels + (best >= level_end).long()

        all_boxes, all_scores = [], []
        for image, shape in enumerate(image_shapes):
            boxes = clip_boxes(proposals[image][best[image]], shape)
            scores = logits[image][best[image]].sigmoid()
            valid = has_min_size(boxes, self.min_size) & (scores >= self.score_thresh)
            at = nonzero_indices(valid)
            kept = nms_and_gather(
                boxes[at], scores[at], levels[image][at], self.nms_thresh, self.post_nms_top_n()
            )
            all_boxes.append(kept["boxes"])
            all_scores.append(kept["scores"])
        return all_boxes, all_scores

    @step("match_boxes", "box_iou", _BOX_SIMILARITY, _stock.IOU_INTERNALS, *_stock.MATCHER)
    def assign_targets_to_anchors(
        self, anchors: list[Tensor], targets: list[dict[str, Tensor]]
    ) -> tuple[list[Tensor], list[Tensor]]:
        labels, wanted = [], []
        for image_anchors, target in zip(anchors, targets):
            boxes = target["boxes"]
            matches = match_anchors(self.proposal_matcher, boxes, image_anchors, self._is_installed)
            labels.append(training_labels(torch.ones_like(matches), matches).float())
            if boxes.numel() == 0:
                wanted.append(torch.zeros_like(image_anchors, dtype=torch.float32))
            else:
                wanted.append(boxes[matches.clamp(min=0)])
        return labels, wanted
