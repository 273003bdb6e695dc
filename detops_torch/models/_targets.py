"""Assigns training targets to anchors and proposals."""

import torch
from torch import Tensor
from torchvision.models.detection import _utils

from ..adapters._conventions import misses_a_target
from ..ops.box_iou import box_iou, match_boxes
from ._devices import from_kernels, to_kernels


def match_anchors(
    matcher: _utils.Matcher, targets: Tensor, anchors: Tensor, as_stock: bool = False
) -> Tensor:
    """The index of each anchor's target, or the matcher's negative codes."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
        if as_stock and matcher.allow_low_quality_matches and misses_a_target(targets, anchors):
            return matcher(box_iou(targets, anchors))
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


def require_targets(targets: list[dict[str, Tensor]] | None) -> list[dict[str, Tensor]]:
    if targets is None:
        raise ValueError("a model in training mode needs targets")
    return targets
