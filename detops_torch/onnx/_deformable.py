"""Deformable attention and convolution."""

from collections.abc import Sequence

from . import _graph as g
from ._graph import Value, op

__all__ = ["deform_conv2d", "multi_scale_deformable_attention"]


def _fixed(value: Value, axis: int, what: str) -> int:
    size = value.shape[axis] if value.shape is not None else None
    if not isinstance(size, int):
        raise g.refuse(f"a variable number of {what}", "the graph's structure depends on it")
    return size


def deform_conv2d(
    input: Value,
    offset: Value,
    weight: Value,
    bias: Value | None,
    stride: Sequence[int],
    padding: Sequence[int],
    dilation: Sequence[int],
    mask: Value | None,
    autocasts: bool = True,
) -> Value:
    kernel = [_fixed(weight, axis, "taps") for axis in (2, 3)]
    tensors = [t if t is None else g.geometry(t) for t in (input, weight, offset, bias, mask)]
    output = g.of_opset(19, "DeformConv")(
        *tensors,
        kernel_shape=kernel,
        strides=list(stride),
        pads=list(padding) * 2,
        dilations=list(dilation),
        group=_fixed(input, 1, "channels") // _fixed(weight, 1, "channels"),
        offset_group=_fixed(offset, 1, "offsets") // (2 * kernel[0] * kernel[1]),
    )
    return g.like_sampled(output, input)


def multi_scale_deformable_attention(
    value: Value,
    spatial_shapes: Value | None,
    listed_shapes: Sequence[Value | int],
    sampling_locations: Value,
    attention_weights: Value,
    points_per_level: Sequence[int] | None = None,
    method: str = "bilinear",
) -> Value:
    sides = list(listed_shapes)
    if spatial_shapes is not None:
        flat = op.Reshape(g.to_int64(spatial_shapes), [-1])
        sides = [op.Gather(flat, i) for i in range(2 * _fixed(spatial_shapes, 0, "levels"))]
    batch, pixels, heads, channels = (g.size_of(value, axis) for axis in range(4))
    planes, queries = batch * heads, g.size_of(sampling_locations, 1)
    counts = points_per_level or [g.size_of(attention_weights, 4)] * (len(sides) // 2)
    ends = [g.scalar(0)]
    for count in counts:
        ends.append(ends[-1] + g.scalar(count))

    def by_head(tensor: Value, width: int) -> Value:
        rows = g.reshaped(g.geometry(tensor), batch, queries, heads, ends[-1], width)
        return g.reshaped(
            op.Transpose(rows, perm=[0, 2, 1, 3, 4]), planes, queries, ends[-1], width
        )

    def part(tensor: Value, begin: Value, end: Value) -> Value:
        return op.Slice(tensor, g.shape_of(begin), g.shape_of(end), [2])

    maps = g.reshaped(op.Transpose(g.geometry(value), perm=[0, 2, 3, 1]), planes, channels, pixels)
    locations, first, samples = by_head(sampling_locations, 2), g.scalar(0), []
    for height, width, begin, end in zip(sides[::2], sides[1::2], ends, ends[1:]):
        last = first + g.scalar(height) * g.scalar(width)
        level = g.reshaped(part(maps, first, last), planes, channels, height, width)
        place, first = part(locations, begin, end), last
        if method == "discrete":
            size = g.to_float32(g.shape_of(width, height))
            place = (op.Min(op.Relu(op.Floor(place * size + 0.5)), size - 1.0) + 0.5) / size
        else:  # far enough to be outside, and near enough for a runtime's integers
            place = op.Clip(place, -2.0, 3.0)
        mode = {"mode": "nearest"} if method == "discrete" else {}
        samples.append(g.of_opset(16, "GridSample")(level, place * 2.0 - 1.0, **mode))

    weights = g.reshaped(by_head(attention_weights, 1), planes, 1, queries, ends[-1])
    sums = op.ReduceSum(op.Concat(*samples, axis=3) * weights, [3], keepdims=0)
    output = op.Transpose(g.reshaped(sums, batch, heads * channels, queries), perm=[0, 2, 1])
    return g.like_sampled(output, value)
