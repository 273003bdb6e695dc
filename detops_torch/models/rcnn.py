"""The parts of Faster, Mask and Keypoint R-CNN."""

import torch
import torchvision
from torch import Tensor
from torchvision.models.detection import roi_heads, rpn
from torchvision.ops import clip_boxes_to_image

from ..ops.nms import batched_nms
from ..ops.roi_align import roi_align


def _large_enough(boxes: Tensor, side: float) -> Tensor:
    return (boxes[..., 2:] - boxes[..., :2] >= side).all(-1)


class MultiScaleRoIAlign(torchvision.ops.MultiScaleRoIAlign):
    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> Tensor:
        features = torchvision.ops.poolers._filter_input(x, self.featmap_names)
        scales, mapper = torchvision.ops.poolers._setup_scales(
            features, image_shapes, self.canonical_scale, self.canonical_level
        )
        rois = torchvision.ops.poolers._convert_to_roi_format(boxes)
        levels = mapper(boxes)
        size = list(self.output_size)
        pooled = features[0].new_zeros([len(rois), features[0].size(1)] + size)
        for level, maps in enumerate(features):
            here = levels == level
            pooled[here] = roi_align(maps, rois[here], size, scales[level], self.sampling_ratio)
        return pooled


class RegionProposalNetwork(rpn.RegionProposalNetwork):
    def filter_proposals(
        self,
        proposals: Tensor,
        objectness: Tensor,
        image_shapes: list[tuple[int, int]],
        num_anchors_per_level: list[int],
    ) -> tuple[list[Tensor], list[Tensor]]:
        logits = objectness.detach().reshape(proposals.size(0), -1)
        best = self._get_top_n_idx(logits, num_anchors_per_level)
        levels = torch.zeros_like(best)
        level_end = 0
        for anchors in num_anchors_per_level:
            level_end += anchors
            levels += best >= level_end

        all_boxes, all_scores = [], []
        for image, shape in enumerate(image_shapes):
            boxes = clip_boxes_to_image(proposals[image][best[image]], shape)
            scores = logits[image][best[image]].sigmoid()
            valid = _large_enough(boxes, self.min_size) & (scores >= self.score_thresh)
            boxes, scores = boxes[valid], scores[valid]
            kept = batched_nms(
                boxes, scores, levels[image][valid], self.nms_thresh, self.post_nms_top_n()
            )
            all_boxes.append(boxes[kept])
            all_scores.append(scores[kept])
        return all_boxes, all_scores


class RoIHeads(roi_heads.RoIHeads):
    def postprocess_detections(
        self,
        class_logits: Tensor,
        box_regression: Tensor,
        proposals: list[Tensor],
        image_shapes: list[tuple[int, int]],
    ) -> tuple[list[Tensor], list[Tensor], list[Tensor]]:
        counts = [boxes.size(0) for boxes in proposals]
        decoded = self.box_coder.decode(box_regression, proposals)[:, 1:].split(counts)
        probabilities = class_logits.softmax(-1)[:, 1:].split(counts)
        all_boxes, all_scores, all_labels = [], [], []
        for boxes, scores, shape in zip(decoded, probabilities, image_shapes):
            boxes = clip_boxes_to_image(boxes, shape)
            found = ((scores > self.score_thresh) & _large_enough(boxes, 1e-2)).nonzero()
            rows, labels = found[:, 0], found[:, 1]
            boxes, scores = boxes[rows, labels], scores[rows, labels]
            kept = batched_nms(boxes, scores, labels, self.nms_thresh, self.detections_per_img)
            all_boxes.append(boxes[kept])
            all_scores.append(scores[kept])
            all_labels.append(labels[kept] + 1)
        return all_boxes, all_scores, all_labels
