"""From a head's predictions to detections: the steps that the families of detectors share."""

import torch
from torch import Tensor
from torchvision.models.detection import _utils

from ..ops.nms import batched_nms
from ._devices import from_kernels, to_kernels


def clip_boxes(boxes: Tensor, image_size: tuple[int, int]) -> Tensor:
    x = boxes[..., 0::2].clamp(0, image_size[1])
    y = boxes[..., 1::2].clamp(0, image_size[0])
    return torch.stack([x, y], -1).flatten(-2)


def has_min_size(boxes: Tensor, least: float) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0] >= least) & (boxes[..., 3] - boxes[..., 1] >= least)


def nonzero_indices(flags: Tensor) -> Tensor:
    return flags.flatten().nonzero()[:, 0]


def topk_above(scores: Tensor, threshold: float, most: int) -> Tensor:
    """Flat indices, best first."""
    found = nonzero_indices(scores > threshold)
    return found[scores.flatten()[found].topk(_utils._topk_min(found, most, 0))[1]]


def nms_and_gather(
    boxes: Tensor, scores: Tensor, labels: Tensor, iou_threshold: float, most: int
) -> dict[str, Tensor]:
    candidates = to_kernels(boxes), to_kernels(scores), to_kernels(labels)
    kept = from_kernels(batched_nms(*candidates, iou_threshold, most), boxes)
    return {"boxes": boxes[kept], "scores": scores[kept], "labels": labels[kept]}
