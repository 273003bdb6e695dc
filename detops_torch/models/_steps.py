"""Steps that the families of detectors share."""

from collections.abc import Callable
from types import FunctionType
from typing import Any

import torch
from torch import Tensor
from torchvision.models.detection._utils import Matcher, _topk_min

from ..ops.box_iou import box_iou, match_boxes
from ..ops.nms import batched_nms


def stock_method(method: Callable[..., Any]) -> Callable[..., Any]:
    """A copy to bind as _stock_<name>, in place of super(). TorchScript goes by its own name."""
    copy = FunctionType(method.__code__, method.__globals__, f"_stock_{method.__name__}")
    copy.__annotations__, copy.__defaults__ = method.__annotations__, method.__defaults__
    return copy


def widened(values: Tensor) -> Tensor:
    """At least float32. In bfloat16, a coordinate near 1,000 moves in steps of four pixels."""
    return values if values.dtype == torch.float64 else values.float()


def all_widened(outputs: dict[str, Tensor]) -> dict[str, Tensor]:
    return {name: widened(values) for name, values in outputs.items()}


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
    return found[scores.flatten()[found].topk(_topk_min(found, most, 0))[1]]


def suppressed(
    boxes: Tensor, scores: Tensor, labels: Tensor, iou_threshold: float, most: int
) -> dict[str, Tensor]:
    kept = batched_nms(boxes, scores, labels, iou_threshold, most)
    return {"boxes": boxes[kept], "scores": scores[kept], "labels": labels[kept]}


def matched(matcher: Matcher, targets: Tensor, anchors: Tensor) -> Tensor:
    """The index of each anchor's target, or the matcher's negative codes."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
        if type(matcher) is not Matcher and len(targets) > 0:
            return matcher(box_iou(targets, anchors))
    return match_boxes(
        targets,
        anchors,
        matcher.high_threshold,
        matcher.low_threshold,
        matcher.allow_low_quality_matches,
    )


def of_matches(values: Tensor, matches: Tensor) -> Tensor:
    """The row of `values` for each match: the first for a negative code, zeros if there is none."""
    if len(values) == 0:
        return values.new_zeros([len(matches)] + list(values.shape[1:]))
    return values[matches.clamp(min=0)]


def training_labels(labels: Tensor, matches: Tensor) -> Tensor:
    """A match keeps its label, background (-1) becomes 0, and undecided (-2) becomes -1."""
    return torch.where(matches >= 0, labels, matches + 1)


def required(targets: list[dict[str, Tensor]] | None) -> list[dict[str, Tensor]]:
    if targets is None:
        raise ValueError("a model in training mode needs targets")
    return targets
