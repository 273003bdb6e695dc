"""Greedy non-maximum suppression."""

import torch
from torch import Tensor

from .._tracing import variable, variable_or_none
from ._fake import Checks, fake_of, fake_selection, is_empty
from ._module import OperatorModule
from ._transforms import support_vmap


def nms(
    boxes: Tensor, scores: Tensor, iou_threshold: float, max_output: int | None = None
) -> Tensor:
    """Drops every box that overlaps a better, kept box by more than `iou_threshold`.

    Args:
        boxes: [N, 4] as (x1, y1, x2, y2).
        scores: [N]. NaN ranks first, and the lower index wins a tie.
        iou_threshold: the largest intersection over union that two kept boxes may have.
        max_output: stop after this many boxes.

    Returns:
        The int64 indices of the kept boxes, best first.

    Examples:
        >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [6, 6, 8, 8]])
        >>> scores = torch.tensor([0.5, 0.75, 0.25])
        >>> nms(boxes, scores, 0.5)
        tensor([1, 2])
    """
    return torch.ops.detops.nms(boxes, scores, iou_threshold, variable_or_none(max_output))


def batched_nms(
    boxes: Tensor, scores: Tensor, idxs: Tensor, iou_threshold: float, max_output: int | None = None
) -> Tensor:
    """`nms` within each group of boxes that share a value of `idxs` [N], merged by score.

    Examples:
        >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [6, 6, 8, 8]])
        >>> scores = torch.tensor([0.5, 0.75, 0.25])
        >>> batched_nms(boxes, scores, torch.tensor([0, 1, 1]), 0.5)
        tensor([1, 0, 2])
    """
    return torch.ops.detops.batched_nms(
        boxes, scores, idxs, iou_threshold, variable_or_none(max_output)
    )


def nms_rotated(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    idxs: Tensor | None = None,
    max_output: int | None = None,
) -> Tensor:
    """`nms`, or with `idxs` `batched_nms`, of [N, 5] boxes as `box_iou_rotated` takes them.

    Examples:
        >>> boxes = torch.tensor([[0.0, 0, 9, 2, 0], [0, 0, 9, 2, 5], [0, 0, 9, 2, 90]])
        >>> nms_rotated(boxes, torch.tensor([0.9, 0.8, 0.7]), 0.5)
        tensor([0, 2])
    """
    return torch.ops.detops.nms_rotated(
        boxes, scores, iou_threshold, idxs, variable_or_none(max_output)
    )


def nms_3d(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    idxs: Tensor | None = None,
    max_output: int | None = None,
) -> Tensor:
    """`nms`, or with `idxs` `batched_nms`, of [N, 6] boxes as (x1, y1, z1, x2, y2, z2).

    Examples:
        >>> boxes = torch.tensor([[0.0, 0, 0, 4, 4, 4], [0, 0, 1, 4, 4, 4], [0, 0, 3, 4, 4, 7]])
        >>> nms_3d(boxes, torch.tensor([0.9, 0.8, 0.7]), 0.5)
        tensor([0, 2])
    """
    return torch.ops.detops.nms_3d(boxes, scores, iou_threshold, idxs, variable_or_none(max_output))


def soft_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float = 0.3,
    sigma: float = 0.5,
    score_threshold: float = 0.001,
    method: str = "gaussian",
    idxs: Tensor | None = None,
    max_output: int | None = None,
) -> tuple[Tensor, Tensor]:
    """Selects the best box in turn, and lowers the scores of those that overlap it.

    Args:
        boxes: [N, 4] as (x1, y1, x2, y2).
        scores: [N], floating-point.
        score_threshold: a box drops out once its score is not above this.
        method: "gaussian" multiplies a score by exp(-IoU ** 2 / `sigma`). "linear" multiplies it by
            1 - IoU where the IoU is above `iou_threshold`.
        idxs: [N]; only boxes with equal values lower each other's scores.
        max_output: stop after this many boxes.

    Returns:
        The int64 indices in the order of selection, and their lowered scores, without gradients.

    Examples:
        >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [6, 6, 8, 8]])
        >>> scores = torch.tensor([0.5, 0.75, 0.25])
        >>> soft_nms(boxes, scores, method="linear")
        (tensor([1, 2, 0]), tensor([0.7500, 0.2500, 0.1250]))
    """
    return torch.ops.detops.soft_nms(
        boxes,
        scores,
        iou_threshold,
        sigma,
        score_threshold,
        method,
        idxs,
        variable_or_none(max_output),
    )


def nms_padded(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None = None,
    labels: Tensor | None = None,
) -> tuple[Tensor, Tensor]:
    """`batched_nms` on each image, with static shapes and no synchronisation.

    Args:
        boxes: [B, N, 4] as (x1, y1, x2, y2), or [B, N, 5] as (cx, cy, w, h, degrees).
        scores: [B, N].
        score_threshold: only scores strictly above it are candidates.
        labels: [B, N]; only boxes with equal labels suppress each other.

    Returns:
        indices [B, max_output], padded with -1, and counts [B].

    Examples:
        >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [6, 6, 8, 8]])
        >>> scores = torch.tensor([0.5, 0.75, 0.25])
        >>> nms_padded(boxes[None], scores[None], 0.5, max_output=4)
        (tensor([[ 1,  2, -1, -1]]), tensor([2]))
    """
    return torch.ops.detops.nms_padded(
        boxes, scores, iou_threshold, variable(max_output), score_threshold, labels
    )


def multiclass_nms(
    boxes: Tensor,
    scores: Tensor,
    iou_threshold: float,
    max_output: int,
    score_threshold: float | None = None,
    best_class: bool = False,
) -> tuple[Tensor, Tensor, Tensor]:
    """`nms_padded` over every (box, class): the whole post-processing of a YOLO or SSD head.

    Args:
        boxes: [B, N, 4], or [B, N, C, 4] for a box per class. Rotated ones have 5 columns.
        scores: [B, N, C].
        best_class: whether only each box's highest score competes, as when YOLO predicts.

    Returns:
        indices [B, max_output] into N and labels [B, max_output] into C, both padded with -1, and
        counts [B].

    Examples:
        >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [6, 6, 8, 8]])
        >>> scores = torch.tensor([[0.9, 0.0], [0.8, 0.7], [0.0, 0.1]])
        >>> multiclass_nms(boxes[None], scores[None], 0.5, 3, score_threshold=0.25)
        (tensor([[ 0,  1, -1]]), tensor([[ 0,  1, -1]]), tensor([2]))
    """
    return torch.ops.detops.multiclass_nms(
        boxes, scores, iou_threshold, variable(max_output), score_threshold, best_class
    )


def non_max_suppression(
    boxes: Tensor,
    scores: Tensor,
    max_output_boxes_per_class: int = 0,
    iou_threshold: float = 0.0,
    score_threshold: float | None = None,
    center_point_box: bool = False,
) -> Tensor:
    """ONNX's NonMaxSuppression.

    Args:
        boxes: [B, N, 4] as (y1, x1, y2, x2) with the corners in either order, or with
            `center_point_box` as (cx, cy, w, h).
        scores: [B, C, N].
        max_output_boxes_per_class: 0 means no limit, as in tract. In ONNX it means no output.
        iou_threshold: from 0 to 1. Both thresholds are rounded to the dtype of the data.
        score_threshold: only scores strictly above it are candidates.

    Returns:
        int64 [M, 3] rows of (batch, class, box), by batch, then class, then score.

    Examples:
        >>> boxes = torch.tensor([[0.0, 0, 4, 4], [0, 0, 4, 3], [6, 6, 8, 8]])
        >>> scores = torch.tensor([0.5, 0.75, 0.25])
        >>> non_max_suppression(boxes[None], scores[None, None], 10, 0.5).tolist()
        [[0, 0, 1], [0, 0, 2]]
    """
    limit = variable(max_output_boxes_per_class)
    return torch.ops.detops.non_max_suppression(
        boxes, scores, limit, iou_threshold, score_threshold, center_point_box
    )


class NonMaxSuppression(OperatorModule):
    """See `non_max_suppression`."""

    def __init__(
        self,
        max_output_boxes_per_class: int = 0,
        iou_threshold: float = 0.0,
        score_threshold: float | None = None,
        center_point_box: bool = False,
    ) -> None:
        super().__init__()
        self.max_output_boxes_per_class = max_output_boxes_per_class
        self.iou_threshold = float(iou_threshold)
        self.score_threshold = None if score_threshold is None else float(score_threshold)
        self.center_point_box = bool(center_point_box)

    def forward(self, boxes: Tensor, scores: Tensor) -> Tensor:
        return non_max_suppression(
            boxes,
            scores,
            self.max_output_boxes_per_class,
            self.iou_threshold,
            self.score_threshold,
            self.center_point_box,
        )


def _width(boxes: Tensor) -> int:
    """The padded forms tell rotated boxes by their fifth column."""
    return 5 if boxes.shape[-1:] == (5,) else 4


def _empty_padded(boxes: Tensor, limit: int) -> tuple[Tensor, Tensor]:
    indices = boxes.new_empty(boxes.shape[0], limit, dtype=torch.int64)
    return indices, indices.new_empty(boxes.shape[0])


@fake_of("nms_padded")
def _nms_padded_fake(
    check: Checks,
    boxes: Tensor,
    scores: Tensor,
    iou: float,
    limit: int,
    threshold: float | None = None,
    labels: Tensor | None = None,
) -> tuple[Tensor, ...]:
    check.shape("boxes", boxes, "B", "N", _width(boxes))
    check.shape("scores", scores, *boxes.shape[:2])
    if labels is not None:
        check.shape("labels", labels, *boxes.shape[:2])
    return _empty_padded(boxes, limit)


@fake_of("multiclass_nms")
def _multiclass_nms_fake(
    check: Checks, boxes: Tensor, scores: Tensor, iou: float, limit: int, *_: object
) -> tuple[Tensor, ...]:
    check.shape("scores", scores, "B", "N", "C")
    check.shape("boxes", boxes, *scores.shape[: 3 if boxes.dim() == 4 else 2], _width(boxes))
    indices, counts = _empty_padded(boxes, limit)
    return indices, torch.empty_like(indices), counts


@fake_of("non_max_suppression")
def _non_max_suppression_fake(check: Checks, boxes: Tensor, scores: Tensor, *_: object) -> Tensor:
    check.shape("boxes", boxes, "B", "N", 4)
    check.shape("scores", scores, boxes.size(0), "C", boxes.size(1))
    return boxes.new_empty(torch.library.get_ctx().new_dynamic_size(), 3, dtype=torch.int64)


@fake_of("nms", "batched_nms", "nms_rotated", "nms_3d")
def _nms_fake(check: Checks, boxes: Tensor, scores: Tensor, *options: object) -> Tensor:
    idxs = [option for option in options if isinstance(option, Tensor)]
    if check.name == "batched_nms" and all(is_empty(t) for t in (boxes, scores, *idxs)):
        boxes, scores, idxs = boxes.flatten(), scores.flatten(), []  # as torchvision allows
    check.shape("boxes", boxes, "N", {"nms_rotated": 5, "nms_3d": 6}.get(check.name, 4))
    return fake_selection(check, boxes, scores, *idxs)


@fake_of("soft_nms")
def _soft_nms_fake(
    check: Checks, boxes: Tensor, scores: Tensor, *options: object
) -> tuple[Tensor, Tensor]:
    kept = _nms_fake(check, boxes, scores, *options)
    return kept, scores.new_empty(kept.shape)


support_vmap("nms_padded")
support_vmap("multiclass_nms")
