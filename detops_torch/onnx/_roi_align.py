"""ONNX's RoiAlign, with aligned boxes at every opset."""

from typing import NamedTuple

from . import _graph as g
from ._graph import Value, op

_TO_THE_END = [2**62]


class Sampling(NamedTuple):
    size: tuple[int, int]
    ratio: int  # adaptive unless positive
    mode: str


def pool_bins(
    maps: Value,
    boxes: Value,
    images: Value,
    sampling: Sampling,
    scale: float = 1.0,
    aligned: bool = False,
) -> Value:
    if aligned and g.target_opset() < 16:
        return _without_least_size(maps, boxes * scale - 0.5, images, sampling)
    return op.RoiAlign(
        maps,
        boxes,
        images,
        coordinate_transformation_mode="half_pixel" if aligned else "output_half_pixel",
        mode=sampling.mode,
        output_height=sampling.size[0],
        output_width=sampling.size[1],
        sampling_ratio=max(sampling.ratio, 0),
        spatial_scale=scale,
    )


def _without_least_size(maps: Value, boxes: Value, images: Value, sampling: Sampling) -> Value:
    """Before opset 16, RoiAlign widens a box to a pixel, so narrower ones are pooled apart."""
    x1, y1, x2, y2 = g.columns(boxes)
    narrow = g.indices_of(op.Min(x2 - x1, y2 - y1) < 1.0)
    # A spare box leads them, since before opset 14 Reshape cannot give an empty axis.
    some_boxes = op.Pad(op.Gather(boxes, narrow), [1, 0, 0, 0])
    some_images = op.Concat(g.shape_of(0), op.Gather(images, narrow), axis=0)
    mended = op.Slice(_cell_by_cell(maps, some_boxes, some_images, sampling), [1], _TO_THE_END, [0])
    return op.ScatterND(pool_bins(maps, boxes, images, sampling), op.Unsqueeze(narrow, [1]), mended)


def _cells(low: Value, high: Value, count: int, is_adaptive: bool) -> list[Value]:
    """Cuts [K] sides into `count` cells, and gives both ends of a box for each, as [K, count].

    A cell with one sample becomes an empty box half a pixel before its centre. RoiAlign widens
    that to a pixel, and so samples the centre.
    """
    step = op.Unsqueeze(high - low, [1]) / float(count)
    start = op.Unsqueeze(low, [1]) + g.float_range(count) * step
    point = start + step * 0.5 - 0.5
    if not is_adaptive:
        return [point, point]
    return [op.Where(step > 1.0, end, point) for end in (start, start + step)]


def _cell_by_cell(maps: Value, boxes: Value, images: Value, sampling: Sampling) -> Value:
    """A cell is a sample, or under adaptive sampling a bin."""
    (size, ratio, mode), (x1, y1, x2, y2) = sampling, g.columns(boxes)
    rows, columns = (side * max(ratio, 1) for side in size)
    top, bottom = (op.Unsqueeze(end, [2]) for end in _cells(y1, y2, rows, ratio <= 0))
    left, right = (op.Unsqueeze(end, [1]) for end in _cells(x1, x2, columns, ratio <= 0))
    grid = g.shape_of(g.size_of(boxes, 0), rows, columns)
    cells = g.stacked(*(op.Expand(edge, grid) for edge in (left, top, right, bottom)))
    owners = op.Reshape(op.Expand(op.Unsqueeze(images, [1, 2]), grid), [-1])
    pooled = pool_bins(
        maps, op.Flatten(cells, axis=3), owners, Sampling((1, 1), min(ratio, 1), mode)
    )
    pooled = op.Reshape(pooled, op.Concat(grid, g.shape_of(-1), axis=0))
    pooled = op.Transpose(pooled, perm=[0, 3, 1, 2])
    if ratio <= 0:  # where a side of 0 has no samples
        return op.Where(g.per_box(op.Min(x2 - x1, y2 - y1) > 0.0), pooled, 0.0)
    window = {"kernel_shape": [ratio] * 2, "strides": [ratio] * 2}
    return op.MaxPool(pooled, **window)[0] if mode == "max" else op.AveragePool(pooled, **window)
