"""Non-maximum suppression. Ranks stand in for scores, so ties fall alike in every runtime."""

import math
from collections.abc import Callable

import numpy

from . import _graph as g
from ._graph import Value, op

__all__ = ["batched_nms", "multiclass_nms", "nms", "nms_padded", "non_max_suppression"]

_NO_LIMIT = 2**63 - 1
_OUT = -math.inf  # the priority of a box that is no candidate


def _limit(most: Value | int | None) -> Value:
    return g.shape_of(_NO_LIMIT if most is None else most)


def _selected_flags(boxes: Value, priorities: Value, iou_threshold: float, most: Value) -> Value:
    """1 for each of the [B, N] boxes that some class of [B, C, N] `priorities` selects."""
    if iou_threshold < 0:
        raise g.refuse("a negative iou_threshold", "NonMaxSuppression takes one from 0 to 1")
    # detops compares with the threshold as a double, which the float32 just below it matches.
    threshold = numpy.float32(min(iou_threshold, 1))
    if float(threshold) > iou_threshold:
        threshold = numpy.nextafter(threshold, numpy.float32(0))
    # ONNX would reorder the corners of an inverted box, which here suppresses nothing.
    x1, y1, x2, y2 = g.columns(boxes)
    boxes = g.zeroed_unless(op.And(op.And(x1 < x2, y1 < y2), g.finite_rows(boxes)), boxes)
    rows = op.NonMaxSuppression(boxes, priorities, _limit(most), [float(threshold)], [-1e30])
    ones = op.Expand(1, op.Shape(rows, end=1))
    return op.ScatterND(op.Expand(0, op.Shape(boxes, end=2)), op.Gather(rows, [0, 2], axis=1), ones)


def _nan_first(values: Value) -> Value:
    """Runtimes order NaN as they like."""
    return op.Where(op.IsNaN(values), math.inf, op.Min(values, g.LARGEST))


def _ranked_flags(
    scores: Value, floor: float | None, select: Callable[[Value], Value]
) -> tuple[Value, Value]:
    """The order of [B, N] `scores`, and in that order the flags that `select(priorities)` gives.

    With a `floor`, the order is only as long as the most scores of any row that pass it.
    """
    values = g.to_float32_exactly(scores)
    if floor is None:
        count = g.size_of(scores, 1)
        keys = _nan_first(values)
    else:
        passing = values > _rounded_like(scores, floor)
        counts = op.ReduceSum(g.to_int64(passing), [1], keepdims=0)
        count = op.Cast(
            op.ReduceMax(g.to_float32(op.Concat(counts, g.shape_of(0), axis=0)), keepdims=0),
            to=g.INT64,
        )
        keys = op.Where(passing, values, -math.inf)
    order = op.TopK(keys, g.shape_of(count))[1]
    ranks = op.Expand(-g.float_range(count), op.Shape(order))
    priorities = op.ScatterElements(op.Expand(_OUT, op.Shape(values)), order, ranks, axis=1)
    if floor is not None:
        priorities = op.Where(passing, priorities, _OUT)
    return order, op.GatherElements(select(priorities), order, axis=1)


def _rounded_like(scores: Value, threshold: float) -> Value:
    return g.to_float32(op.CastLike(op.Constant(value_float=threshold), scores))


def _distinct(labels: Value) -> Value:
    """The distinct labels and 0, so never none. TensorRT has no Unique."""
    flat = op.Concat(op.Reshape(labels, [-1]), op.CastLike([0], labels), axis=0)
    ordered = op.TopK(flat, op.Shape(flat))[0]
    is_new = op.Not(op.Equal(op.Slice(ordered, [1], [_NO_LIMIT]), op.Slice(ordered, [0], [-1])))
    return op.Gather(ordered, op.Concat(g.shape_of(0), g.indices_of(is_new) + 1, axis=0))


def _comparable_labels(labels: Value | None) -> Value | None:
    """Runtimes implement few operators for the narrower types."""
    if labels is None:
        return None
    return g.to_float32_exactly(labels) if g.is_floating(labels) else g.to_int64(labels)


def _by_label(
    boxes: Value, labels: Value | None, iou_threshold: float, most: Value
) -> Callable[[Value], Value]:
    def select(priorities: Value) -> Value:
        priorities = op.Unsqueeze(priorities, [1])
        if labels is not None:
            is_member = op.Equal(op.Unsqueeze(labels, [1]), op.Unsqueeze(_distinct(labels), [1]))
            priorities = op.Where(is_member, priorities, _OUT)
        return _selected_flags(boxes, priorities, iou_threshold, most)

    return select


def _batch_of_one(value: Value) -> Value:
    batch = op.Unsqueeze(value, [0])
    batch.dtype = value.dtype
    return batch


def batched_nms(
    boxes: Value, scores: Value, idxs: Value | None, iou_threshold: float, max_output: Value = None
) -> Value:
    labels = None if idxs is None else op.Unsqueeze(_comparable_labels(idxs), [0])
    select = _by_label(_batch_of_one(g.geometry(boxes)), labels, iou_threshold, max_output)
    order, flags = _ranked_flags(_batch_of_one(scores), None, select)
    kept = op.Gather(op.Squeeze(order, [0]), g.indices_of(op.Squeeze(flags, [0])))
    return op.Slice(kept, [0], _limit(max_output))


def nms(boxes: Value, scores: Value, iou_threshold: float, max_output: Value = None) -> Value:
    return batched_nms(boxes, scores, None, iou_threshold, max_output)


def _padded(order: Value, flags: Value, most: Value) -> tuple[Value, Value]:
    # Whatever is not kept lands in one spare column.
    limit = g.scalar(most)
    places = op.Where(flags > 0, op.Min(op.CumSum(flags, 1, exclusive=1), limit), limit)
    rows = op.Expand(-1, g.shape_of(g.size_of(order, 0), limit + 1))
    indices = op.Slice(op.ScatterElements(rows, places, order, axis=1), [0], [-1], [1])
    return indices, op.ReduceSum(g.to_int64(indices >= 0), [1], keepdims=0)


def _upright(name: str, boxes: Value) -> Value:
    if boxes.shape[-1] == 5:
        raise g.refuse(f"{name} of boxes with 5 columns", g.NO_ROTATION)
    return g.geometry(boxes)


def _best_class(scores: Value) -> tuple[Value, Value]:
    """The highest of [B, N, C] scores, and its class."""
    values = g.to_float32_exactly(scores)
    labels = op.ArgMax(_nan_first(values), axis=2)
    best = op.CastLike(op.Squeeze(op.GatherElements(values, labels, axis=2), [2]), scores)
    best.dtype = scores.dtype
    return best, op.Squeeze(labels, [2])


def nms_padded(
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    max_output: Value,
    score_threshold: float | None = None,
    labels: Value | None = None,
) -> tuple[Value, Value]:
    select = _by_label(
        _upright("nms_padded", boxes), _comparable_labels(labels), iou_threshold, max_output
    )
    return _padded(*_ranked_flags(scores, score_threshold, select), max_output)


def _best_class_nms(
    boxes: Value, scores: Value, iou_threshold: float, most: Value, floor: float | None
) -> tuple[Value, Value, Value]:
    corners, (best, labels) = _upright("multiclass_nms", boxes), _best_class(scores)
    if len(boxes.shape) == 4:
        own = op.Expand(op.Unsqueeze(labels, [2, 3]), [1, 1, 1, 4])
        corners = op.Squeeze(op.GatherElements(corners, own, axis=2), [2])
    select = _by_label(corners, labels, iou_threshold, most)
    kept, counts = _padded(*_ranked_flags(best, floor, select), most)
    # The -1 of the padding picks a last column of -1.
    padded = op.Concat(labels, op.Expand(-1, g.shape_of(g.size_of(labels, 0), 1)), axis=1)
    return kept, op.GatherElements(padded, kept, axis=1), counts


def multiclass_nms(
    boxes: Value,
    scores: Value,
    iou_threshold: float,
    max_output: Value,
    score_threshold: float | None = None,
    best_class: bool = False,
) -> tuple[Value, Value, Value]:
    if best_class:
        return _best_class_nms(boxes, scores, iou_threshold, max_output, score_threshold)
    corners = (
        _upright("multiclass_nms", boxes)
        if len(boxes.shape) == 4
        else op.Unsqueeze(_upright("multiclass_nms", boxes), [2])
    )
    dtype, rows = scores.dtype, g.count_to(g.size_of(scores, 1))
    if score_threshold is not None:
        # Few boxes have a score that passes, and all else is done on those alone.
        passing = g.to_float32(
            g.to_float32_exactly(scores) > _rounded_like(scores, score_threshold)
        )
        by_box = op.ReduceSum(op.ReduceSum(passing, [2], keepdims=0), [0], keepdims=0)
        # The first stays too, since before opset 14 Reshape cannot give an empty axis.
        rows = g.indices_of(by_box + g.to_float32(op.Equal(rows, 0)))
        corners, scores = op.Gather(corners, rows, axis=1), op.Gather(scores, rows, axis=1)
    batch, count, classes = (g.size_of(scores, axis) for axis in range(3))
    corners = op.Transpose(op.Expand(corners, g.shape_of(1, 1, classes, 1)), perm=[0, 2, 1, 3])

    def select(priorities: Value) -> Value:
        # Each class becomes an image of its own, since it may have boxes of its own.
        by_class = op.Transpose(g.reshaped(priorities, batch, count, classes), perm=[0, 2, 1])
        images = g.reshaped(corners, batch * classes, count, 4)
        by_image = g.reshaped(by_class, batch * classes, 1, count)
        flags = _selected_flags(images, by_image, iou_threshold, max_output)
        return op.Flatten(op.Transpose(g.reshaped(flags, batch, classes, count), perm=[0, 2, 1]))

    flat = op.Flatten(scores)
    flat.dtype = dtype
    kept, counts = _padded(*_ranked_flags(flat, score_threshold, select), max_output)
    indices = op.Gather(
        op.Concat(rows, g.shape_of(-1), axis=0), op.Where(kept < 0, -1, kept / classes)
    )
    return indices, op.Where(kept < 0, -1, kept % classes), counts


def non_max_suppression(
    boxes: Value,
    scores: Value,
    max_output_boxes_per_class: Value = 0,
    iou_threshold: float = 0.0,
    score_threshold: float | None = None,
    center_point_box: bool = False,
) -> Value:
    limit, corners = g.shape_of(max_output_boxes_per_class), g.geometry(boxes)
    floor = (
        None if score_threshold is None else op.Reshape(_rounded_like(scores, score_threshold), [1])
    )
    return op.NonMaxSuppression(
        g.zeroed_unless(g.finite_rows(corners), corners),
        g.to_float32_exactly(scores),
        op.Where(limit > 0, limit, _NO_LIMIT),  # in ONNX, 0 means no output
        [float(iou_threshold)],
        floor,
        center_point_box=int(center_point_box),
    )
