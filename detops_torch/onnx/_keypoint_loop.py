# mypy: ignore-errors
"""The Loop of heatmaps_to_keypoints for the default exporter, which takes one only as source."""

import onnxscript
from onnxscript import FLOAT, INT64
from onnxscript import opset18 as op


@onnxscript.script()
def peaks(maps: FLOAT[...], grids: INT64[...], found: FLOAT[...]) -> FLOAT[...]:
    """Appends `_peak` of _heads.py to `found`, for each box."""
    for box in range(op.Gather(op.Shape(maps), 0)):
        one = op.Unsqueeze(op.Gather(maps, box), [0])
        size = op.Concat(op.Shape(one, end=2), op.Gather(grids, box), axis=0)
        resized = op.Resize(one, None, None, size, mode="cubic", cubic_coeff_a=-0.75)
        flat = op.Reshape(resized, [0, 0, -1])
        place = op.ArgMax(flat, axis=2)
        width = op.Gather(size, 3)
        cell = op.CastLike(op.Concat(op.Div(place, width), op.Mod(place, width), axis=2), flat)
        found = op.Concat(found, op.Concat(op.ReduceMax(flat, [2]), cell, axis=2), axis=0)
    return found
