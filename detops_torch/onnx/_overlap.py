"""The overlaps of boxes, and the losses."""

from collections.abc import Callable

from ..ops import _overlap_formula as formula
from ..ops._overlap_formula import DEFAULT_EPS, Options
from . import _graph as g
from ._graph import Value, op

__all__ = [
    "box_iou",
    "box_overlap",
    "complete_box_iou",
    "complete_box_iou_loss",
    "distance_box_iou",
    "distance_box_iou_loss",
    "generalized_box_iou",
    "generalized_box_iou_loss",
    "sigmoid_focal_loss",
]


def _overlap(boxes1: Value, boxes2: Value, options: Options) -> Value:
    if options.fmt in formula.ROTATED:
        name = "box_overlap" if options.metric else "box_iou"
        raise g.refuse(f"{name} in the format {options.fmt!r}", g.NO_ROTATION)
    a, b = g.geometry(boxes1), g.geometry(boxes2)
    if not options.paired:
        a, b = op.Unsqueeze(a, [-2]), op.Unsqueeze(b, [-3])
    width = formula.VALUES_PER_BOX.get(options.fmt, 4)
    functions = formula.Functions(op.Min, op.Max, op.Relu, op.Atan, op.Where, lambda value: value)
    return formula.overlap(functions, g.columns(a, width), g.columns(b, width), options)


def box_overlap(
    boxes1: Value, boxes2: Value, metric: str = "iou", paired: bool = False, fmt: str = "xyxy"
) -> Value:
    return _overlap(boxes1, boxes2, Options(metric, paired, fmt))


def box_iou(boxes1: Value, boxes2: Value, fmt: str = "xyxy") -> Value:
    return _overlap(boxes1, boxes2, Options(None, fmt=fmt))


def _matrix(metric: str) -> Callable[..., Value]:
    def translation(boxes1: Value, boxes2: Value, eps: float = DEFAULT_EPS) -> Value:
        return _overlap(boxes1, boxes2, Options(metric, eps=float(eps)))

    return translation


def _reduced(losses: Value, reduction: str, least_count: float) -> Value:
    if reduction == "none":
        return losses
    total = op.ReduceSum(op.Reshape(losses, [-1]), [0], keepdims=0)
    count = op.Max(g.to_float32(op.Size(losses)), least_count)
    return total / count if reduction == "mean" else total


def _loss(metric: str) -> Callable[..., Value]:
    def translation(
        boxes1: Value, boxes2: Value, reduction: str = "none", eps: float = DEFAULT_EPS
    ) -> Value:
        losses = _overlap(boxes1, boxes2, Options(metric, True, "xyxy", float(eps), True))
        return _reduced(losses, reduction, 1.0)

    return translation


generalized_box_iou, generalized_box_iou_loss = _matrix("giou"), _loss("giou")
distance_box_iou, distance_box_iou_loss = _matrix("diou"), _loss("diou")
complete_box_iou, complete_box_iou_loss = _matrix("ciou"), _loss("ciou")


def sigmoid_focal_loss(
    inputs: Value,
    targets: Value,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
    ignore_index: int | None = None,
) -> Value:
    logits = g.geometry(inputs)
    if len(targets.shape) < len(inputs.shape):
        labels = op.Unsqueeze(g.to_int64(targets), [-1])
        classes = g.size_of(logits, -1)
        counted = (
            labels if ignore_index is None else op.Where(op.Equal(labels, ignore_index), 0, labels)
        )
        positive = g.to_float32(
            op.Equal(g.checked_index(counted, classes + 1), g.count_to(classes))
        )
    else:
        positive = g.geometry(targets)
    negative = 1.0 - positive
    miss = op.Sigmoid(logits) * negative + op.Sigmoid(-logits) * positive
    entropy = op.Softplus(logits) * negative + op.Softplus(-logits) * positive
    losses = entropy * op.Pow(miss, op.Constant(value_float=float(gamma)))
    if alpha >= 0:
        losses = losses * (positive * float(alpha) + negative * (1.0 - alpha))
    if ignore_index is not None:
        losses = op.Where(op.Equal(labels, ignore_index), 0.0, losses)
    return _reduced(losses, reduction, 0.0)
