"""Binary masks. Counts are float32, and so exact up to 2^24 pixels a mask."""

from . import _graph as g
from ._graph import Value, op

__all__ = ["assemble_masks", "mask_overlap", "masks_to_boxes"]


def _flags(masks: Value) -> Value:
    return g.to_float32(op.Cast(masks, to=g.BOOL))


def masks_to_boxes(masks: Value) -> Value:
    flags, firsts, lasts = _flags(masks), [], []
    for axis, other in ((2, 1), (1, 2)):
        used = op.ReduceMax(flags, [other], keepdims=0)
        # An empty mask has both at 0.
        firsts.append(g.to_float32(op.ArgMax(used, axis=1, keepdims=0)))
        lasts.append(op.ReduceMax(used * g.float_range(g.size_of(flags, axis)), [1], keepdims=0))
    return g.stacked(*firsts, *lasts)


def mask_overlap(masks1: Value, masks2: Value, metric: str = "iou") -> Value:
    a, b = op.Flatten(_flags(masks1)), op.Transpose(op.Flatten(_flags(masks2)), perm=[1, 0])
    shared, first, second = op.MatMul(a, b), op.ReduceSum(a, [1]), op.ReduceSum(b, [0])
    if metric == "iou":
        return shared / op.Max(first + second - shared, 1.0)
    return shared / op.Max(op.Min(first, second) if metric == "ios" else first, 1.0)


def assemble_masks(
    prototypes: Value, coefficients: Value, boxes: Value, height: Value, width: Value
) -> Value:
    maps, weights = g.geometry(prototypes), g.geometry(coefficients)
    # Resize takes no empty batch, so there is one mask more.
    mixed = op.MatMul(op.Pad(weights, [0, 0, 1, 0]), op.Flatten(maps))
    mixed = op.Reshape(mixed, g.shape_of(1, -1, g.size_of(maps, 1), g.size_of(maps, 2)))
    size = g.shape_of(1, g.size_of(mixed, 1), height, width)
    resized = op.Squeeze(op.Resize(mixed, None, None, size, mode="linear"), [0])
    x1, y1, x2, y2 = g.columns(op.Unsqueeze(g.geometry(boxes), [1, 2]))
    x, y = g.float_range(width), op.Unsqueeze(g.float_range(height), [1])
    inside = op.And(op.And(x1 <= x, x < x2), op.And(y1 <= y, y < y2))
    return op.And(op.Slice(resized, [0], [-1], [0]) > 0.0, inside)
