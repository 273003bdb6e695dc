"""The position-sensitive pooling of R-FCN and Light-Head R-CNN."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._fx import as_leaf, is_feature_leaf
from ._autograd import Call, backward_of
from ._fake import Checks, fake_of
from ._module import PoolingModule, SamplingModule
from ._regions import BroadcastingList2, as_rois, empty_maps, is_channels_last, size_pair

torch.fx.wrap("as_rois")


def ps_roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """`roi_align` with `aligned=True`, where each bin reads channels of its own.

    From [N, C * height * width, H, W] to [K, C, height, width]: bin (i, j) of channel c pools the
    input's channel (c * height + i) * width + j.

    Examples:
        >>> maps = torch.arange(4.0).view(1, 4, 1, 1).expand(1, 4, 4, 4)  # a channel per bin
        >>> ps_roi_align(maps, [torch.tensor([[0.0, 0, 4, 4]])], 2).tolist()
        [[[[0.0, 1.0], [2.0, 3.0]]]]
    """
    height, width = size_pair(output_size)
    rois = as_rois("ps_roi_align", boxes, input)
    return torch.ops.detops.ps_roi_align(input, rois, spatial_scale, height, width, sampling_ratio)


def ps_roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
) -> Tensor:
    """As `ps_roi_align`, but boxes snap to whole pixels, and a bin is the mean of its pixels.

    As in torchvision, bins are clipped before the last row and column of the map.

    Examples:
        >>> maps = torch.arange(4.0).view(1, 4, 1, 1).expand(1, 4, 4, 4)  # a channel per bin
        >>> ps_roi_pool(maps, [torch.tensor([[0.0, 0, 2, 2]])], 2).tolist()
        [[[[0.0, 1.0], [2.0, 3.0]]]]
    """
    height, width = size_pair(output_size)
    rois = as_rois("ps_roi_pool", boxes, input)
    return torch.ops.detops.ps_roi_pool(input, rois, spatial_scale, height, width)


class PSRoIAlign(SamplingModule):
    """See `ps_roi_align`."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
            if is_feature_leaf(self, input, PSRoIAlign):
                return as_leaf(self, input, input, rois)
        return ps_roi_align(input, rois, self.output_size, self.spatial_scale, self.sampling_ratio)


class PSRoIPool(PoolingModule):
    """See `ps_roi_pool`."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
            if is_feature_leaf(self, input, PSRoIPool):
                return as_leaf(self, input, input, rois)
        return ps_roi_pool(input, rois, self.output_size, self.spatial_scale)


@fake_of("ps_roi_align", "ps_roi_pool")
def _ps_roi_align_fake(
    check: Checks, input: Tensor, rois: Tensor, scale: float, height: int, width: int, *_: object
) -> Tensor:
    check.pooling(input, rois, 5)
    check.expect(
        (height > 0) & (width > 0), lambda: f"a positive output_size, got {height} x {width}"
    )
    check.expect(
        input.size(1) % (height * width) == 0,
        lambda: f"input with a multiple of {height} x {width} channels, got {input.size(1)}",
    )
    size = rois.shape[0], input.shape[1] // (height * width), height, width
    return empty_maps(input, size, is_channels_last(input))


@fake_of("_ps_roi_backward")
def _ps_roi_backward_fake(
    check: Checks, grad: Tensor, rois: Tensor, size: Sequence[int], channels_last: bool, *_: object
) -> Tensor:
    check.pooled_gradient(grad, rois, 5)
    return empty_maps(grad, size, channels_last)


@backward_of("ps_roi_align", layout_only=["input"])
@backward_of("ps_roi_pool", layout_only=["input"])
def _ps_roi_align_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    layout = call.input.shape, call.input.channels_last
    options = call.spatial_scale, getattr(call, "sampling_ratio", None)
    return {"input": torch.ops.detops._ps_roi_backward(grad, call.rois, *layout, *options)}


@backward_of("_ps_roi_backward", layout_only=["grad"])
def _ps_roi_double_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    arguments = grad, call.rois, call.spatial_scale, *call.grad.shape[2:]
    if call.sampling_ratio is None:
        return {"grad": torch.ops.detops.ps_roi_pool(*arguments)}
    return {"grad": torch.ops.detops.ps_roi_align(*arguments, call.sampling_ratio)}
