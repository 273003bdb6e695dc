"""InternImage's DCNv3, as attention with one level.

Each output pixel is a query, each group of channels a head, and each tap a point. Maps are NHWC.
"""

import contextlib
import functools
import math
from types import ModuleType
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ... import ops
from ..._after_import import after_import
from ..._switch.extensions import module_of_kernels, put
from ..._switch.install import Piece, declare
from ...ops._fake import Checks, acc_dtype
from .._attention import attention_gradients, past_centre


class _Axis(NamedTuple):
    size: int
    kernel: int
    stride: int
    padding: int
    dilation: int

    def outputs(self) -> int:
        return (
            self.size + 2 * self.padding - self.dilation * (self.kernel - 1) - 1
        ) // self.stride + 1

    def locations(self, taps: Tensor, scale: float) -> Tensor:
        """[outputs, taps], without the offsets. The window grows from its centre by `scale`."""
        centre = self.dilation * (self.kernel - 1) // 2
        first = torch.arange(self.outputs()).to(taps)[:, None] * self.stride - self.padding + centre
        return (first + (taps * self.dilation - centre) * scale + 0.5) / self.size


class _Samples:
    """The arguments of attention, from those of one call."""

    def __init__(
        self,
        input: Tensor,
        offset: Tensor,
        mask: Tensor,
        options: tuple[Any, ...],
        remove_center: int = 0,
    ) -> None:
        check = Checks("DCNv3")
        *window, groups, channels, scale = options
        check.expect(
            len(window) == 8 and min(window[:4] + window[6:]) > 0,
            lambda: f"a positive kernel, stride and dilation, got {window}",
        )
        check.shape("input", input, "N", "H", "W", groups * channels)
        y, x = _Axis(input.size(1), *window[0::2]), _Axis(input.size(2), *window[1::2])
        taps = [(i, j) for i in range(x.kernel) for j in range(y.kernel)]
        if remove_center:
            taps.remove((x.kernel // 2, y.kernel // 2))
        self.size = len(input), y.outputs(), x.outputs()
        check.shape("offset", offset, *self.size, groups * len(taps) * 2)
        check.shape("mask", mask, *self.size, groups * len(taps))

        # Whole rows of offsets at a time, since torch is slow to broadcast over pairs.
        columns, rows = offset.new_tensor(taps * groups, dtype=acc_dtype(input, offset)).T
        across, down = x.locations(columns, scale), y.locations(rows, scale)
        self.sides = columns.new_tensor([x.size, y.size]).repeat(len(columns))
        self.slope = scale / self.sides
        locations = torch.addcmul(
            torch.stack([across, across * 0], 2).flatten(1), offset, self.slope
        )
        locations.add_(torch.stack([down * 0, down], 2).flatten(1)[:, None])
        self.by_pixel = locations.nan_to_num_(-math.inf, math.inf, -math.inf).contiguous()

        points = len(input), y.outputs() * x.outputs(), groups, 1, len(taps)
        value = input.flatten(1, 2).unflatten(2, (groups, channels))
        self.arguments = (
            value,
            [(y.size, x.size)],
            self.by_pixel.view(*points, 2),
            mask.reshape(points),
        )


def dcnv3_forward(input: Tensor, offset: Tensor, mask: Tensor, *rest: Any) -> Tensor:
    """`rest` is eleven options, im2col_step and perhaps remove_center."""
    samples = _Samples(input, offset, mask, rest[:11], *rest[12:])
    output = ops.multi_scale_deformable_attention(*samples.arguments)
    return output.view(*samples.size, input.size(3)).data  # a view could not be changed in place


def dcnv3_backward(input: Tensor, offset: Tensor, mask: Tensor, *rest: Any) -> list[Tensor]:
    """`rest` is as in `dcnv3_forward`, with the output's gradient after the eleven options."""
    samples = _Samples(input, offset, mask, rest[:11], *rest[13:])
    nudge = past_centre(samples.by_pixel)
    samples.by_pixel.add_(offset == 0, alpha=nudge)
    by_input, by_location, by_mask = attention_gradients(rest[11].flatten(1, 2), *samples.arguments)
    by_offset = by_location.view(offset.shape).mul_(samples.slope)
    by_offset.masked_fill_(
        samples.by_pixel <= 2 * nudge - 0.5 / samples.sides, 0
    )  # row or column -1
    return [by_input.view(input.shape), by_offset.to(offset.dtype), by_mask.view(mask.shape)]


@functools.cache  # one instance
class _Distribution(Piece):
    """One of InternImage's wrappers asks pkg_resources which version of DCNv3 is installed."""

    def install(self, undo: contextlib.ExitStack) -> None:
        def register(home: Any) -> None:
            if "dcnv3" not in home.working_set.by_key:
                ours = home.Distribution(project_name=self.name, version="1.1")
                put(undo, home.working_set.by_key, "dcnv3", ours)

        undo.callback(after_import("pkg_resources", register))


def stand_in(host: str, name: str) -> ModuleType:
    declare(_Distribution(host, name))
    return module_of_kernels(
        host, name, "multi_scale_deformable_attention", dcnv3_forward, dcnv3_backward
    )
