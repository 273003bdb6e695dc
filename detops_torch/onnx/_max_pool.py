"""Max pooling. Runtimes disagree on ceil_mode, SAME and large pads, so those become a Pad."""

import math
from types import SimpleNamespace
from typing import Any

from ..ops._windows import window_axes
from . import _graph as g
from ._graph import Value, op

__all__ = ["max_pool", "max_pool_with_indices", "spatial_pyramid_pool"]

_ARITHMETIC = SimpleNamespace(quotient=op.Div, most=op.Max, least=op.Min)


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
        self.is_plain = (
            not (ceil_mode or auto_pad.startswith("SAME"))
            and set(self.attributes["dilations"]) == {1}
            and all(pad < kernel for pad, kernel in zip(self.pads, kernel_shape * 2))
        )
        self.options = kernel_shape, strides, pads, dilations, auto_pad, ceil_mode

    def padded(self, tensor: Value, fill: float) -> Value:
        """To exactly the pixels that the windows span."""
        sizes = [g.size_of(self.input, axis) for axis in range(2, len(self.input.shape))]
        axes = window_axes(sizes, *self.options, arithmetic=_ARITHMETIC)
        ends = [
            (a.windows - 1) * a.stride + a.extent - a.pad - size for a, size in zip(axes, sizes)
        ]
        return op.Pad(tensor, g.shape_of(0, 0, *(axis.pad for axis in axes), 0, 0, *ends), fill)

    def pool(self) -> tuple[Value, Value]:
        """Values, and row-major indices into the padded input."""
        dtype = self.input.dtype
        maps = self.input if dtype.name == "DOUBLE" else g.exactly_real(self.input)
        padded = self.padded(maps, op.CastLike(-math.inf, maps))
        values, indices = op.MaxPool(padded, **self.attributes)
        if dtype.is_integer():
            values = op.Max(values, float(dtype.min))
        return op.Cast(values, to=dtype), indices


def max_pool(input: Value, *options: Any) -> Value:
    window = _Window(input, *options)
    if window.is_plain and input.dtype.name in ("FLOAT", "DOUBLE", "FLOAT16", "INT8", "UINT8"):
        return op.MaxPool(input, pads=window.pads, **window.attributes)[0]
    return window.pool()[0]


def max_pool_with_indices(input: Value, *options: Any) -> tuple[Value, Value]:
    window, column_major = _Window(input, *options[:6]), options[6:] == (1,)
    spatial = list(range(2, len(input.shape)))
    order = [0, 1, *(reversed(spatial) if column_major else spatial)]
    numbering = op.Reshape(
        g.count_to(op.Size(input)), op.Gather(op.Shape(input), order), allowzero=1
    )
    numbering = window.padded(op.Transpose(numbering, perm=order), -1)
    values, indices = window.pool()
    return values, op.Gather(op.Reshape(numbering, [-1]), indices)


def spatial_pyramid_pool(input: Value, kernel_sizes: list[int]) -> Value:
    pools = [max_pool(input, [size] * 2, None, [size // 2] * 4) for size in kernel_sizes]
    return op.Concat(input, *pools, axis=1)
