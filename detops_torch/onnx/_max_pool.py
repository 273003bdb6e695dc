"""Max pooling. Runtimes disagree on SAME, large pads and some of ceil_mode, which become a Pad."""

import math
from types import SimpleNamespace
from typing import Any

import numpy

from ..ops._windows import window_axes
from . import _graph as g
from ._graph import Value, op

__all__ = ["_max_pool_beats_torch", "max_pool", "max_pool_with_indices", "spatial_pyramid_pool"]

_ARITHMETIC = SimpleNamespace(
    quotient=lambda a, b: op.Div(a, b),
    most=lambda a, b: op.Max(a, b),
    least=lambda a, b: op.Min(a, b),
)


class _Window:
    def __init__(
        self,
        input: Value,
        kernel_shape: list[int],
        strides: list[int] | None = None,
        pads: list[int] | None = None,
        dilations: list[int] | None = None,
        auto_pad: str = "NOTSET",
        ceil_mode: bool = False,
    ) -> None:
        rank = len(kernel_shape)
        self.input = input
        self.attributes = {
            "kernel_shape": kernel_shape,
            "strides": strides or [1] * rank,
            "dilations": dilations or [1] * rank,
        }
        self.pads = pads or [0] * 2 * rank
        self.ceil_mode = ceil_mode and auto_pad == "NOTSET"
        self.may_be_empty = False  # whether some window can hold no pixel
        self.is_plain = not auto_pad.startswith("SAME")
        for i, (kernel, stride, dilation) in enumerate(zip(*self.attributes.values())):
            extent, pads_of_axis = dilation * (kernel - 1) + 1, self.pads[i::rank]
            size = input.shape[2 + i]
            may_be_tiny = dilation > 1 and (max(pads_of_axis) > 0 or auto_pad.startswith("SAME"))
            straddled = may_be_tiny and not (isinstance(size, int) and size >= dilation)
            self.may_be_empty |= max(pads_of_axis) >= extent or straddled
            # Runtimes differ on a last window that would start in the padding.
            may_drop = self.ceil_mode and stride + pads_of_axis[1] > extent
            self.is_plain &= max(pads_of_axis) < kernel and not may_drop and not straddled
        self.options = kernel_shape, strides, pads, dilations, auto_pad, ceil_mode

    def padded(self, tensor: Value, fill: Value) -> Value:
        """To exactly the pixels that the windows span."""
        sizes = [g.size_of(self.input, axis) for axis in range(2, len(self.input.shape))]
        axes = window_axes(sizes, *self.options, arithmetic=_ARITHMETIC)
        ends = [
            (a.windows - 1) * a.stride + a.extent - a.pad - size for a, size in zip(axes, sizes)
        ]
        return op.Pad(tensor, g.shape_of(0, 0, *(axis.pad for axis in axes), 0, 0, *ends), fill)

    def maps(self) -> Value:
        return self.input if self.input.dtype == g.DOUBLE else g.to_float32_exactly(self.input)

    def fill(self, maps: Value) -> Value:
        """Below every pixel. Infinity would ruin the range that a quantizer measures."""
        if self.may_be_empty:
            return op.CastLike(-math.inf, maps)
        zero, one = op.CastLike(0.0, maps), op.CastLike(1.0, maps)
        least = op.ReduceMin(op.Where(op.Equal(maps, maps), maps, zero), keepdims=0)
        return least - op.Max(op.Abs(least), one) / op.CastLike(1024.0, maps)

    def like_input(self, values: Value) -> Value:
        if not g.is_floating(self.input):
            values = op.Max(values, float(numpy.iinfo(g.array_of(0, self.input.dtype).dtype).min))
        elif self.may_be_empty:  # onnxruntime starts from the lowest finite number
            values = op.Where(
                g.to_float32(values) <= -g.LARGEST, op.CastLike(-math.inf, values), values
            )
        return op.Cast(values, to=self.input.dtype)


def max_pool(input: Value, *options: Any) -> Value:
    window = _Window(input, *options)
    is_native = g.dtype_name(input) in ("FLOAT", "DOUBLE", "FLOAT16")
    maps = input if is_native and window.is_plain else window.maps()
    if window.is_plain:
        options_of_onnx = {"pads": window.pads, "ceil_mode": int(window.ceil_mode)}
        values = op.MaxPool(maps, **options_of_onnx, **window.attributes)[0]
        return values if is_native else window.like_input(values)
    padded = window.padded(maps, window.fill(maps))
    return window.like_input(op.MaxPool(padded, **window.attributes)[0])


def max_pool_with_indices(input: Value, *options: Any) -> tuple[Value, Value]:
    window, column_major = _Window(input, *options[:6]), options[6:] == (1,)
    spatial = list(range(2, len(input.shape)))
    order = [0, 1, *(reversed(spatial) if column_major else spatial)]
    numbering = op.Reshape(
        g.count_to(op.Size(input)), op.Gather(op.Shape(input), order), allowzero=1
    )
    numbering = window.padded(op.Transpose(numbering, perm=order), -1)
    maps = window.maps()
    padded = window.padded(maps, window.fill(maps))
    values, indices = op.MaxPool(padded, **window.attributes)
    return window.like_input(values), op.Gather(op.Reshape(numbering, [-1]), indices)


def _max_pool_beats_torch(*arguments: Any) -> Value:
    """A scripted MaxPool2d asks this. The exporter then keeps only the branch with torch's pool."""
    return op.Constant(value_bool=False)


def spatial_pyramid_pool(input: Value, kernel_sizes: list[int]) -> Value:
    pools = [max_pool(input, [size] * 2, None, [size // 2] * 4) for size in kernel_sizes]
    return op.Concat(input, *pools, axis=1)
