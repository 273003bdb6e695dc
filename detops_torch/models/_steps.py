"""Steps that the families of detectors share."""

import torch
from torch import Tensor
from torchvision.models.detection import _utils

from .._switch.tensors import from_kernels, to_kernels
from ..ops.box_iou import match_boxes
from ..ops.nms import batched_nms


def widened(values: Tensor) -> Tensor:
    """At least float32. In bfloat16, a coordinate near 1,000 moves in steps of four pixels."""
    return values.float() if values.dtype in [torch.float16, torch.bfloat16] else values


def all_widened(outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    # A head of the user's may add entries of any type.
    return {
        name: widened(values) if isinstance(values, Tensor) else values
        for name, values in outputs.items()
    }


def in_model_dtype(boxes: list[Tensor], like: Tensor) -> list[Tensor]:
    """With half-precision weights and no autocast, a stock pooler needs boxes of that dtype."""
    if like.dtype in [torch.float16, torch.bfloat16]:
        return [image_boxes.to(like.dtype) for image_boxes in boxes]
    return boxes


def clipped(boxes: Tensor, image_size: tuple[int, int]) -> Tensor:
    x = boxes[..., 0::2].clamp(0, image_size[1])
    y = boxes[..., 1::2].clamp(0, image_size[0])
    return torch.stack([x, y], -1).flatten(-2)


def has_sides_of(boxes: Tensor, least: float) -> Tensor:
    return (boxes[..., 2] - boxes[..., 0] >= least) & (boxes[..., 3] - boxes[..., 1] >= least)


def indices_of(flags: Tensor) -> Tensor:
    return flags.flatten().nonzero()[:, 0]


def best_above(scores: Tensor, threshold: float, most: int) -> Tensor:
    """Flat indices, best first."""
    found = indices_of(scores > threshold)
    return found[scores.flatten()[found].topk(_utils._topk_min(found, most, 0))[1]]


def suppressed(
    boxes: Tensor, scores: Tensor, labels: Tensor, iou_threshold: float, most: int
) -> dict[str, Tensor]:
    candidates = to_kernels(boxes), to_kernels(scores), to_kernels(labels)
    kept = from_kernels(batched_nms(*candidates, iou_threshold, most), boxes)
    return {"boxes": boxes[kept], "scores": scores[kept], "labels": labels[kept]}


def matched(matcher: _utils.Matcher, targets: Tensor, anchors: Tensor) -> Tensor:
    """The index of each anchor's target, or the matcher's negative codes."""
    matches = match_boxes(
        to_kernels(targets.reshape(0, 4) if targets.numel() == 0 else targets),
        to_kernels(anchors),
        matcher.high_threshold,
        matcher.low_threshold,
        matcher.allow_low_quality_matches,
    )
    return from_kernels(matches, anchors)


def training_labels(labels: Tensor, matches: Tensor) -> Tensor:
    """A match keeps its label, background (-1) becomes 0, and undecided (-2) becomes -1."""
    return torch.where(matches >= 0, labels, matches + 1)


def required(targets: list[dict[str, Tensor]] | None) -> list[dict[str, Tensor]]:
    if targets is None:
        raise ValueError("a model in training mode needs targets")
    return targets
