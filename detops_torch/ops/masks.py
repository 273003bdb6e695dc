"""Binary masks: [N, H, W] of bool or uint8, where any value but 0 is set."""

import torch
from torch import Tensor

from .._tracing import variable_or_none
from ._fake import Checks, fake_of, fake_selection, is_empty
from ._transforms import support_vmap


def masks_to_boxes(masks: Tensor) -> Tensor:
    """The first and last pixel of each mask, as float32 [N, 4] (x1, y1, x2, y2).

    As in torchvision, masks may have any dtype, and an empty one gives zeros.

    Examples:
        >>> masks = torch.tensor([[[1, 1], [0, 0]], [[1, 1], [1, 1]]], dtype=torch.uint8)
        >>> masks_to_boxes(masks).tolist()
        [[0.0, 0.0, 1.0, 0.0], [0.0, 0.0, 1.0, 1.0]]
    """
    return torch.ops.detops.masks_to_boxes(masks)


def mask_overlap(masks1: Tensor, masks2: Tensor, metric: str = "iou") -> Tensor:
    """The overlaps of [N, H, W] with [M, H, W] masks, as float32 [N, M], from exact counts.

    The shared pixels are divided by those of the union for "iou", of the first mask for "iof", and
    of the smaller one for "ios". Where that has none, the overlap is 0.

    Examples:
        >>> masks = torch.tensor([[[1, 1], [0, 0]], [[1, 1], [1, 1]]], dtype=torch.uint8)
        >>> mask_overlap(masks, masks).tolist()
        [[1.0, 0.5], [0.5, 1.0]]
    """
    return torch.ops.detops.mask_overlap(masks1, masks2, metric)


def mask_nms(
    masks: Tensor,
    scores: Tensor,
    threshold: float,
    metric: str = "iou",
    idxs: Tensor | None = None,
    max_output: int | None = None,
) -> Tensor:
    """`batched_nms` on the `mask_overlap` of [N, H, W] masks, with the better mask first.

    Returns:
        The int64 indices of the kept masks, best first.

    Examples:
        >>> masks = torch.tensor([[[1, 1], [0, 0]], [[1, 1], [1, 1]]], dtype=torch.uint8)
        >>> mask_nms(masks, torch.tensor([0.2, 0.9]), 0.4)
        tensor([1])
    """
    return torch.ops.detops.mask_nms(
        masks, scores, threshold, metric, idxs, variable_or_none(max_output)
    )


@fake_of("masks_to_boxes")
def _masks_to_boxes_fake(check: Checks, masks: Tensor) -> Tensor:
    if is_empty(masks):
        return masks.new_empty(0, 4, dtype=torch.float32)
    check.shape("masks", masks, "N", "H", "W")
    return masks.new_empty(masks.size(0), 4, dtype=torch.float32)


@fake_of("mask_overlap")
def _mask_overlap_fake(check: Checks, masks1: Tensor, masks2: Tensor, *_: object) -> Tensor:
    check.shape("masks1", masks1, "N", "H", "W")
    either_is_empty = any(
        isinstance(m.size(0), int) and m.size(0) == 0 for m in (masks1, masks2) if m.dim()
    )
    check.shape("masks2", masks2, "M", *(("H", "W") if either_is_empty else masks1.shape[1:]))
    return masks1.new_empty(masks1.size(0), masks2.size(0), dtype=torch.float32)


@fake_of("mask_nms")
def _mask_nms_fake(check: Checks, masks: Tensor, scores: Tensor, *options: object) -> Tensor:
    check.shape("masks", masks, "N", "H", "W")
    return fake_selection(check, masks, scores, *options)


support_vmap("masks_to_boxes")
support_vmap("mask_overlap")
