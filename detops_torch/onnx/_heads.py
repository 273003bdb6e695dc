"""Matching, pasting and keypoints."""

import math

from . import _graph as g
from ._graph import Value, op
from ._overlap import box_iou

__all__ = ["heatmaps_to_keypoints", "match_boxes", "paste_masks"]


def match_boxes(
    targets: Value, anchors: Value, high: float, low: float, allow_low_quality: bool = False
) -> Value:
    # NaN, which two boxes without area give, wins every maximum and equals nothing. Runtimes treat
    # it as they like, so 2 stands for it. A last row that never wins stands in for no targets.
    overlaps = box_iou(targets, anchors)
    overlaps = op.Pad(op.Where(op.IsNaN(overlaps), 2.0, overlaps), [0, 0, 1, 0], -2.0)
    best, argmax = op.ReduceMax(overlaps, [0], keepdims=0), op.ArgMax(overlaps, keepdims=0)
    low, high = (min(max(float(threshold), -1.0), 1.5) for threshold in (low, high))
    matches = op.Where(best < low, -1, op.Where(best < high, -2, argmax))
    if not allow_low_quality:
        return matches
    touches = op.And(overlaps > 0.0, overlaps < 2.0)
    is_best = op.And(op.Equal(overlaps, op.ReduceMax(overlaps, [1])), touches)
    return op.Where(op.ReduceSum(g.to_int64(is_best), [0], keepdims=0) > 0, argmax, matches)


def _paste_weights(
    low: Value, high: Value, growth: Value, size: Value, padding: int, image_size: Value
) -> Value:
    """[K, 1, image_size, size]: the weight of each pixel of the mask in each pixel of the image."""
    half, middle = g.per_box((high - low) * 0.5 * growth), g.per_box((high + low) * 0.5)
    first, last = g.truncated(middle - half), g.truncated(middle + half)
    pixel, padded = (
        op.Unsqueeze(g.float_range(image_size), [1]),
        g.to_float32(size + 2 * padding),
    )
    source = padded / op.Max(last - first + 1.0, 1.0) * (pixel - first + 0.5) - 0.5
    distance = op.Abs(op.Clip(source, 0.0, padded - 1.0) - g.to_float32(g.count_to(size) + padding))
    return op.Relu(1.0 - distance) * g.to_float32(op.And(pixel >= first, pixel <= last))


def paste_masks(
    masks: Value,
    boxes: Value,
    height: Value,
    width: Value,
    padding: int = 1,
    threshold: float | None = None,
) -> Value:
    corners, mask_height, mask_width = g.geometry(boxes), g.size_of(masks, 2), g.size_of(masks, 3)
    x1, y1, x2, y2 = g.columns(corners)
    growth = g.to_float32(mask_width + 2 * padding) / g.to_float32(mask_width)
    down = _paste_weights(y1, y2, growth, mask_height, padding, height)
    across = op.Transpose(
        _paste_weights(x1, x2, growth, mask_width, padding, width), perm=[0, 1, 3, 2]
    )
    maps = op.Where(g.per_box(g.finite_rows(corners)), g.geometry(masks), math.nan)
    images = op.MatMul(op.MatMul(down, maps), across)
    return g.like_sampled(images, masks) if threshold is None else images > float(threshold)


def _peak(maps: Value, grids: Value, box: Value) -> Value:
    """[1, P, 3]: the score, the row and the column of each peak."""
    one = op.Unsqueeze(op.Gather(maps, box), [0])
    size = op.Concat(op.Shape(one, end=2), op.Gather(grids, box), axis=0)
    resized = op.Resize(one, None, None, size, mode="cubic", cubic_coeff_a=-0.75)
    flat = op.Reshape(resized, [0, 0, -1])
    place, width = op.ArgMax(flat, axis=2), op.Gather(size, 3)
    cell = g.to_float32(op.Concat(place / width, place % width, axis=2))
    return op.Concat(op.ReduceMax(flat, [2]), cell, axis=2)


def _peaks(maps: Value, grids: Value) -> Value:
    """Each box has a grid of its own, which takes a Loop."""
    empty = op.Expand(0.0, g.shape_of(0, g.size_of(maps, 1), 3))
    if hasattr(op, "concatenate_each"):
        return op.concatenate_each(g.size_of(maps, 0), empty, lambda box: _peak(maps, grids, box))
    from ._keypoint_loop import peaks

    return peaks(maps, grids, empty)


def heatmaps_to_keypoints(maps: Value, boxes: Value) -> tuple[Value, Value]:
    corners = g.geometry(boxes)
    finite = g.finite_rows(corners)
    x1, y1, x2, y2 = g.columns(op.Unsqueeze(g.zeroed_unless(finite, corners), [1]))
    width, height = op.Max(x2 - x1, 1.0), op.Max(y2 - y1, 1.0)
    across, down = op.Ceil(width), op.Ceil(height)
    grids = g.to_int64(op.Concat(down, across, axis=1))
    scores, row, column = g.columns(_peaks(g.geometry(maps), grids), 3)
    x, y = (column + 0.5) * (width / across) + x1, (row + 0.5) * (height / down) + y1
    keypoints = op.Where(op.Unsqueeze(finite, [1, 2]), g.stacked(x, y, x * 0.0 + 1.0), math.nan)
    return keypoints, op.Where(op.Unsqueeze(finite, [1]), scores, math.nan)
