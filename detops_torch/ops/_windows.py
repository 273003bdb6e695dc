"""The geometry of ONNX's MaxPool, for sizes that may be symbolic. It mirrors the C++."""

import operator
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch


class Axis(NamedTuple):
    kernel: int
    stride: int
    dilation: int
    pad: Any  # before the first pixel
    windows: Any

    @property
    def extent(self) -> int:
        return self.dilation * (self.kernel - 1) + 1


class SizeArithmetic:
    """What the geometry needs beyond +, - and *. The ONNX translation has its own."""

    quotient, most, least = operator.floordiv, torch.sym_max, torch.sym_min


def window_axes(
    sizes: Sequence[Any],
    kernel_shape: Sequence[int],
    strides: Sequence[int] | None = None,
    pads: Sequence[int] | None = None,
    dilations: Sequence[int] | None = None,
    auto_pad: str = "NOTSET",
    ceil_mode: bool = False,
    arithmetic: Any = SizeArithmetic,
) -> list[Axis]:
    """One for each of the spatial `sizes`."""
    rank = len(kernel_shape)
    if len(sizes) != rank:
        raise RuntimeError(f"detops::max_pool: expected {rank} spatial axes, got {len(sizes)}")
    strides = strides or [1] * rank
    dilations = dilations or [1] * rank
    pads = pads or [0] * 2 * rank
    if [len(strides), len(dilations), len(pads)] != [rank, rank, 2 * rank] or min(strides) < 1:
        raise RuntimeError(
            f"detops::max_pool: expected {rank} positive strides, {rank} dilations and "
            f"{2 * rank} pads, got {strides}, {dilations} and {pads}"
        )
    quotient, most, least = arithmetic.quotient, arithmetic.most, arithmetic.least
    axes = []
    for i, size in enumerate(sizes):
        axis = Axis(kernel_shape[i], strides[i], dilations[i], pads[i], 0)
        stride, pad = axis.stride, axis.pad
        room = size + pad + pads[rank + i] - axis.extent
        if auto_pad.startswith("SAME"):
            windows = quotient(size + stride - 1, stride)
            total = most((windows - 1) * stride + axis.extent - size, 0)
            pad = quotient(total + int(auto_pad == "SAME_LOWER"), 2)
        elif ceil_mode and auto_pad == "NOTSET":
            last = quotient(room + stride - 1, stride)
            windows = most(last, least(last + 1, quotient(size + pad + stride - 1, stride)))
        else:
            windows = quotient(room, stride) + 1
        axes.append(
            axis._replace(pad=pad, windows=max(windows, 0) if isinstance(windows, int) else windows)
        )
    return axes
