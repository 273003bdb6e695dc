"""RoIAlign of rotated boxes."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._autograd import Call, backward_of
from ._fake import Checks, fake_of
from ._module import SamplingModule
from ._regions import BroadcastingList2, as_rois, empty_maps, empty_pooled, size_pair

torch.fx.wrap("as_rois")


def roi_align_rotated(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """`roi_align` with `aligned=True`, on a grid that turns with each box, as in detectron2.

    `boxes` are [K, 6] rows of (batch index, cx, cy, w, h, degrees counter-clockwise), or a [k, 5]
    tensor per image.

    Examples:
        >>> maps = torch.arange(16.0).view(1, 1, 4, 4)
        >>> roi_align_rotated(maps, [torch.tensor([[2.0, 2, 4, 4, 90]])], 2).tolist()
        [[[[10.5, 2.5], [12.5, 4.5]]]]
    """
    height, width = size_pair(output_size)
    rois = as_rois("roi_align_rotated", boxes, input, 5)
    return torch.ops.detops.roi_align_rotated(
        input, rois, spatial_scale, height, width, sampling_ratio
    )


class RoIAlignRotated(SamplingModule):
    """See `roi_align_rotated`."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_align_rotated(
            input, rois, self.output_size, self.spatial_scale, self.sampling_ratio
        )


@fake_of("roi_align_rotated")
def _roi_align_rotated_fake(
    check: Checks, input: Tensor, rois: Tensor, scale: float, height: int, width: int, ratio: int
) -> Tensor:
    check.pooling(input, rois, 6)
    return empty_pooled(input, rois, height, width)


@fake_of("_roi_align_rotated_backward")
def _roi_align_rotated_backward_fake(
    check: Checks, grad: Tensor, rois: Tensor, size: Sequence[int], channels_last: bool, *_: object
) -> Tensor:
    check.pooled_gradient(grad, rois, 6)
    return empty_maps(grad, size, channels_last)


@backward_of("roi_align_rotated", layout_only=["input"])
def _roi_align_rotated_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    options = call.input.shape, call.input.channels_last, call.spatial_scale, call.sampling_ratio
    return {"input": torch.ops.detops._roi_align_rotated_backward(grad, call.rois, *options)}


@backward_of("_roi_align_rotated_backward", layout_only=["grad"])
def _roi_align_rotated_double_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    options = call.spatial_scale, *call.grad.shape[2:], call.sampling_ratio
    return {"grad": torch.ops.detops.roi_align_rotated(grad, call.rois, *options)}
