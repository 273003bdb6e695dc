"""The size of a resized image, in the float64 arithmetic of eager mode."""

from . import _graph as g
from ._graph import Value, op


def resized_side(image: Value, axis: int, least: float, most: float) -> Value:
    height, width = (op.Cast(g.size_of(image, i), to=g.DOUBLE) for i in (1, 2))
    short, long = (op.Cast(op.Constant(value_float=float(x)), to=g.DOUBLE) for x in (least, most))
    scale = op.Min(short / op.Min(height, width), long / op.Max(height, width))
    return g.to_int64((height if axis == 1 else width) * scale)
