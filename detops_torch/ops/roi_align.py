"""RoIAlign."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._autograd import Call, backward_of
from ._module import OperatorModule
from ._regions import BroadcastingList2, as_rois, empty_maps, empty_pooled, pair

torch.fx.wrap("as_rois")


def roi_align(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
    aligned: bool = False,
    mode: str = "avg",
) -> Tensor:
    """Cuts each box into bins, and averages a grid of bilinear samples in each.

    Args:
        input: [N, C, H, W] features.
        boxes: [K, 5] rows of (batch index, x1, y1, x2, y2), or a [k, 4] tensor per image. A batch
            index of -1 marks a padding row, which gives zeros.
        output_size: the bins, as one number or (height, width).
        spatial_scale: takes box coordinates to pixels of `input`.
        sampling_ratio: samples per bin and axis. If not positive, about one per pixel.
        aligned: if true, pixel i covers [i, i + 1). If false it is centred on i, and a box is at
            least one pixel wide, as in the first Mask R-CNN.
        mode: "avg".

    Returns:
        [K, C, height, width], in the dtype and memory format of `input`.
    """
    height, width = pair(output_size)
    rois = as_rois("roi_align", boxes, input)
    return torch.ops.detops.roi_align(
        input, rois, spatial_scale, height, width, sampling_ratio, aligned, mode
    )


class RoIAlign(OperatorModule):
    """See `roi_align`."""

    def __init__(
        self,
        output_size: BroadcastingList2[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = -1,
        aligned: bool = False,
        mode: str = "avg",
    ) -> None:
        super().__init__()
        self.output_size = pair(output_size)
        self.spatial_scale = float(spatial_scale)
        self.sampling_ratio = sampling_ratio
        self.aligned = aligned
        self.mode = mode

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_align(
            input,
            rois,
            self.output_size,
            self.spatial_scale,
            self.sampling_ratio,
            self.aligned,
            self.mode,
        )


@torch.library.register_fake("detops::roi_align")
def _(input: Tensor, rois: Tensor, scale: float, height: int, width: int, *_: object) -> Tensor:
    return empty_pooled(input, rois, height, width)


@torch.library.register_fake("detops::_roi_align_backward")
def _(grad: Tensor, rois: Tensor, size: Sequence[int], channels_last: bool, *_: object) -> Tensor:
    return empty_maps(grad, size, channels_last)


@backward_of("roi_align", layout_only=["input"])
def _(call: Call, grad: Tensor) -> dict[str, Tensor]:
    options = call.spatial_scale, call.sampling_ratio, call.aligned
    layout = call.input.shape, call.input.channels_last
    return {"input": torch.ops.detops._roi_align_backward(grad, call.rois, *layout, *options)}


@backward_of("_roi_align_backward", layout_only=["grad"])
def _(call: Call, grad: Tensor) -> dict[str, Tensor]:
    options = call.spatial_scale, *call.grad.shape[2:], call.sampling_ratio, call.aligned
    return {"grad": torch.ops.detops.roi_align(grad, call.rois, *options)}
