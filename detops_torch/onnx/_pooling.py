"""RoIAlign, RoI pooling, and crop and resize."""

import itertools
import math
from typing import NamedTuple

from . import _graph as g
from ._graph import Value, op
from ._roi_align import Sampling, pool_bins

__all__ = [
    "crop_and_resize",
    "multi_scale_roi_align",
    "roi_align",
    "roi_align_normalized",
    "roi_pool",
    "roi_pool_nhwc",
    "roi_pool_normalized",
]


class _Rois(NamedTuple):
    """Rows that a runtime can pool safely, and which of the results to mask."""

    images: Value
    boxes: Value
    present: Value
    finite: Value


def _rois(images: Value, boxes: Value, input: Value, out_of_range_is_padding: bool) -> _Rois:
    if out_of_range_is_padding:
        present = op.And(images >= 0, images < g.size_of(input, 0))
    else:
        present = op.Not(op.Equal(images, -1))
    finite = g.finite_rows(boxes)
    return _Rois(op.Where(present, images, 0), g.zeroed_unless(finite, boxes), present, finite)


def _split(rois: Value, input: Value, out_of_range_is_padding: bool = False) -> _Rois:
    rows = g.geometry(rois)
    if rois.shape is not None and rois.shape[1] == 4:
        rows = op.Pad(rows, [0, 1, 0, 0])
    images, boxes = g.to_int64(op.Gather(rows, 0, axis=1)), op.Slice(rows, [1], [5], [1])
    return _rois(images, boxes, input, out_of_range_is_padding)


def _static(*sizes: Value) -> None:
    if not all(isinstance(size, int) for size in sizes):
        raise g.refuse("a dynamic output size", "ONNX takes it as a fixed attribute")


def _sampled(
    maps: Value,
    rois: _Rois,
    scale: float,
    size: tuple[int, int],
    ratio: int,
    aligned: bool,
    mode: str = "avg",
) -> Value:
    _static(*size)
    x1, y1, x2, y2 = g.columns(rois.boxes)
    # Runtimes mishandle the negative sample count of an inverted box. An empty one gives 0 too.
    boxes = g.stacked(x1, y1, op.Max(x1, x2), op.Max(y1, y2)) if ratio <= 0 else rois.boxes
    return pool_bins(maps, boxes, rois.images, Sampling(size, ratio, mode), scale, aligned)


def roi_align(
    input: Value,
    rois: Value,
    scale: float,
    height: int,
    width: int,
    ratio: int,
    aligned: bool,
    mode: str = "avg",
) -> Value:
    maps, rows = g.geometry(input), _split(rois, input)
    if mode != "max":
        onnx_mode = "max" if mode == "onnx_max" else "avg"
        pooled = _sampled(maps, rows, scale, (height, width), ratio, aligned, onnx_mode)
    elif ratio > 0:
        samples = _sampled(maps, rows, scale, (height * ratio, width * ratio), 1, aligned)
        pooled = op.MaxPool(samples, kernel_shape=[ratio] * 2, strides=[ratio] * 2)[0]
    else:
        why = "ONNX's max means 'onnx_max'; pass that, or a positive sampling_ratio"
        raise g.refuse("roi_align's mode 'max' with adaptive sampling", why)
    return g.like_sampled(g.mask_invalid_rows(pooled, rows.present, rows.finite), input)


def _map_extent(input: Value) -> Value:
    return g.to_float32(op.Gather(op.Shape(input), [3, 2, 3, 2]))


def roi_align_normalized(
    input: Value, rois: Value, scale: float, height: int, width: int, ratio: int
) -> Value:
    rows = _split(rois, input, out_of_range_is_padding=True)
    # Half-pixel mode has no least size, and its shift is undone. The zeros make the border fade.
    rows = rows._replace(boxes=rows.boxes * scale * _map_extent(input) + 0.5)
    maps = op.Pad(g.geometry(input), [0, 0, 0, 0, 0, 0, 1, 1])
    pooled = _sampled(maps, rows, 1.0, (height, width), ratio, True)
    return g.like_sampled(g.mask_invalid_rows(pooled, rows.present, rows.finite), input)


def _levels_by_area(
    rows: _Rois, scales: list[float], canonical_scale: float, canonical_level: int
) -> Value:
    x1, y1, x2, y2 = g.columns(rows.boxes)
    # In units of the canonical box, which a graph converted to float16 can still hold.
    area = (x2 - x1) / float(canonical_scale) * ((y2 - y1) / float(canonical_scale))
    levels = rows.images * 0
    first, last = (int(-math.log2(scale)) for scale in (scales[0], scales[-1]))
    for level in range(first + 1, min(last + 1, first + len(scales))):
        levels += g.to_int64(area >= 4 ** (level - canonical_level - 1e-6))
    return levels


def multi_scale_roi_align(
    features: list[Value],
    rois: Value,
    scales: list[float],
    height: int,
    width: int,
    ratio: int,
    aligned: bool,
    canonical_scale: float,
    canonical_level: int,
    levels: Value | None = None,
) -> Value:
    rows = _split(rois, features[0])
    if levels is None:
        levels = _levels_by_area(rows, scales, canonical_scale, canonical_level)
    else:
        given = g.to_int64(levels)
        levels = g.checked_index(op.Where(op.Equal(given, -1), 0, given), len(scales))
        rows = rows._replace(present=op.And(rows.present, given >= 0))

    members, pooled = [], []
    for level, (maps, scale) in enumerate(zip(features, scales)):
        members.append(g.indices_of(op.Equal(levels, level)))
        some = _Rois(*(op.Gather(field, members[-1]) for field in rows))
        pooled.append(_sampled(g.geometry(maps), some, scale, (height, width), ratio, aligned))
    places = op.ScatterElements(levels, op.Concat(*members, axis=0), g.count_to(g.size_of(rois, 0)))
    merged = op.Gather(op.Concat(*pooled, axis=0), places)
    return g.like_sampled(g.mask_invalid_rows(merged, rows.present, rows.finite), features[0])


def _maxima_like(input: Value, pooled: Value, rows: _Rois) -> Value:
    lost = math.nan if g.is_floating(input) else 0.0
    return op.Cast(g.mask_invalid_rows(pooled, rows.present, rows.finite, lost), to=input.dtype)


def roi_pool(input: Value, rois: Value, scale: float, height: int, width: int) -> Value:
    _static(height, width)
    rows = _split(rois, input)
    table = g.stacked(g.to_float32(rows.images), *g.columns(rows.boxes))
    maps = g.to_float32_exactly(input)
    pooled = op.MaxRoiPool(maps, table, pooled_shape=[height, width], spatial_scale=scale)
    return _maxima_like(input, pooled, rows)


def _bin_edges(low: Value, high: Value, bins: int, size: Value, nnapi: bool) -> list[Value]:
    """The first pixel of each bin, and the one after its last, as [K, bins]."""
    low, high, size = op.Unsqueeze(low, [1]), op.Unsqueeze(high, [1]), g.to_float32(size)
    if nnapi:
        first, length = g.rounded_away(low), g.rounded_away(high) - g.rounded_away(low) + 1.0
    else:
        first = g.truncated(low * size)
        length = g.truncated(high * size) - first
    step, index = op.Max(length, 1.0) / g.to_float32(g.scalar(bins)), g.float_range(bins)
    if nnapi:
        edges = op.Floor(index * step + first), op.Ceil((index + 1.0) * step + first)
    else:
        edges = first + op.Floor(index * step), first + op.Floor((index + 1.0) * step)
    return [op.Clip(edge, 0.0, size) for edge in edges]


def _pool_each_bin(
    maps: Value, rows: _Rois, scale: float, height: int, width: int, nnapi: bool, empty: float
) -> Value:
    """Each bin becomes a box of its own, pooled to 1 x 1. Returns [K, height, width, C]."""
    x1, y1, x2, y2 = g.columns(rows.boxes * scale)
    top, bottom = (
        op.Unsqueeze(e, [2]) for e in _bin_edges(y1, y2, height, g.size_of(maps, 2), nnapi)
    )
    left, right = (
        op.Unsqueeze(e, [1]) for e in _bin_edges(x1, x2, width, g.size_of(maps, 3), nnapi)
    )
    count = g.size_of(rows.boxes, 0)
    fields = op.Unsqueeze(g.to_float32(rows.images), [1, 2]), left, top, right - 1.0, bottom - 1.0
    table = g.stacked(*(op.Expand(field, g.shape_of(count, height, width)) for field in fields))
    pooled = op.MaxRoiPool(maps, op.Flatten(table, axis=3), pooled_shape=[1, 1])
    pooled = g.reshaped(pooled, count, height, width, g.size_of(maps, 1))
    return op.Where(op.Unsqueeze(op.And(top < bottom, left < right), [3]), pooled, empty)


def roi_pool_nhwc(
    input: Value, rois: Value, scale: float, height: int, width: int, zero_point: int = 0
) -> Value:
    maps, rows = op.Transpose(g.to_float32_exactly(input), perm=[0, 3, 1, 2]), _split(rois, input)
    pooled = _pool_each_bin(maps, rows, scale, height, width, True, float(zero_point))
    return _maxima_like(input, pooled, rows)


def roi_pool_normalized(input: Value, rois: Value, scale: float, height: int, width: int) -> Value:
    rows = _split(rois, input, out_of_range_is_padding=True)
    pooled = _pool_each_bin(g.to_float32_exactly(input), rows, scale, height, width, False, 0.0)
    return _maxima_like(input, op.Transpose(pooled, perm=[0, 3, 1, 2]), rows)


def _crop_taps(
    low: Value, high: Value, samples: int, size: Value, nearest: bool, axes: list[int]
) -> tuple[list[tuple[Value, Value]], Value]:
    """(pixel, weight) taps, and whether each sample is on the image, unsqueezed at `axes`."""
    low, high, last = op.Unsqueeze(low, [1]), op.Unsqueeze(high, [1]), g.to_float32(size - 1)
    if samples > 1:
        steps = g.float_range(samples - 1) * ((high - low) * last / float(samples - 1))
        at = op.Concat(low * last + steps, high * last, axis=1)
    else:
        at = (low + high) * 0.5 * last
    at = op.Unsqueeze(at, axes)
    inside, at = op.And(at >= 0.0, at <= last), op.Clip(at, 0.0, last)
    if nearest:
        return [(g.to_int64(g.rounded_away(at)), at * 0.0 + 1.0)], inside
    fraction = at - op.Floor(at)
    return [(g.to_int64(at), 1.0 - fraction), (g.to_int64(op.Ceil(at)), fraction)], inside


def crop_and_resize(
    image: Value,
    boxes: Value,
    box_indices: Value,
    height: int,
    width: int,
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Value:
    # GridSample would round ties of "nearest" to even.
    _static(height, width)
    rows = _rois(g.to_int64(box_indices), g.geometry(boxes), image, out_of_range_is_padding=True)
    y1, x1, y2, x2 = g.columns(rows.boxes)
    image_height = g.size_of(image, 1)
    image_width = g.size_of(image, 2)
    nearest = method == "nearest"
    down, inside_y = _crop_taps(y1, y2, height, image_height, nearest, [2, 3])
    across, inside_x = _crop_taps(x1, x2, width, image_width, nearest, [1, 3])
    pixels, first_row = op.Flatten(g.geometry(image), axis=3), g.per_box(rows.images * image_height)
    terms = [
        op.GatherND(pixels, (first_row + y) * image_width + x) * (y_weight * x_weight)
        for (y, y_weight), (x, x_weight) in itertools.product(down, across)
    ]
    crops = op.Where(op.And(inside_y, inside_x), op.Sum(*terms), float(extrapolation_value))
    return g.like_sampled(g.mask_invalid_rows(crops, rows.present, rows.finite), image)
