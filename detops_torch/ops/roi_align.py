"""RoIAlign."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._fx import as_leaf, is_feature_leaf
from ._argmax import argmax_backward, empty_argmax
from ._autograd import Call, backward_of
from ._fake import Checks, fake_of
from ._module import SamplingModule
from ._regions import BroadcastingList2, as_rois, empty_maps, empty_sampled, size_pair
from ._transforms import support_vmap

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
        input: [N, C, H, W] features. uint8 or bool masks are read as they are, and give float32.
            A quantized tensor gives one of the same scale and zero point.
        boxes: [K, 5] rows of (batch index, x1, y1, x2, y2), or a [k, 4] tensor per image. A batch
            index of -1 marks a padding row, which gives zeros.
        output_size: the bins, as one number or (height, width).
        spatial_scale: takes box coordinates to pixels of `input`.
        sampling_ratio: samples per bin and axis. If not positive, about one per pixel.
        aligned: if true, pixel i covers [i, i + 1). If false it is centred on i, and a box is at
            least one pixel wide, as in the first Mask R-CNN.
        mode: "avg"; "max" for the largest sample, as in OpenVINO and mmcv; or "onnx_max" for the
            largest weighted corner of any sample, which is what ONNX calls max.

    Returns:
        [K, C, height, width], in the dtype and memory format of `input`.

    Examples:
        >>> maps = torch.arange(16.0).view(1, 1, 4, 4)
        >>> roi_align(maps, [torch.tensor([[0.0, 0, 4, 4]])], 2, aligned=True).tolist()
        [[[[2.5, 4.5], [10.5, 12.5]]]]
    """
    height, width = size_pair(output_size)
    rois = as_rois("roi_align", boxes, input)
    return torch.ops.detops.roi_align(
        input, rois, spatial_scale, height, width, sampling_ratio, aligned, mode
    )


def roi_align_normalized(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    sampling_ratio: int = -1,
) -> Tensor:
    """TenfloweRS' RoIAlign: `roi_align` with corners as fractions of the map.

    There is no half-pixel shift and no least size. Pixels past the last row and column read as 0,
    and a batch index outside the batch gives zeros.

    Examples:
        >>> maps = torch.arange(16.0).view(1, 1, 4, 4)
        >>> roi_align_normalized(maps, [torch.tensor([[0, 0, 0.5, 0.5]])], 1).item()
        5.0
    """
    height, width = size_pair(output_size)
    rois = as_rois("roi_align_normalized", boxes, input)
    return torch.ops.detops.roi_align_normalized(
        input, rois, spatial_scale, height, width, sampling_ratio
    )


class RoIAlign(SamplingModule):
    """See `roi_align`."""

    def __init__(
        self,
        output_size: BroadcastingList2[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = -1,
        aligned: bool = False,
        mode: str = "avg",
    ) -> None:
        super().__init__(output_size, spatial_scale, sampling_ratio)
        self.aligned = aligned
        self.mode = mode

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
            if is_feature_leaf(self, input, RoIAlign):
                return as_leaf(self, input, input, rois)
        return roi_align(
            input,
            rois,
            self.output_size,
            self.spatial_scale,
            self.sampling_ratio,
            self.aligned,
            self.mode,
        )


class RoIAlignNormalized(SamplingModule):
    """See `roi_align_normalized`."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_align_normalized(
            input, rois, self.output_size, self.spatial_scale, self.sampling_ratio
        )


@fake_of("roi_align", "roi_align_normalized")
def _roi_align_fake(
    check: Checks, input: Tensor, rois: Tensor, scale: float, height: int, width: int, *_: object
) -> Tensor:
    check.pooling(input, rois, 5)
    return empty_sampled(input, rois, height, width)


@fake_of("_roi_align_winners")
def _roi_align_argmax_fake(
    check: Checks, input: Tensor, rois: Tensor, scale: float, height: int, width: int, *_: object
) -> Tensor:
    check.pooling(input, rois, 5)
    return empty_argmax(input, rois, 3, height, width)


@fake_of("_roi_align_backward")
def _roi_align_backward_fake(
    check: Checks, grad: Tensor, rois: Tensor, size: Sequence[int], channels_last: bool, *_: object
) -> Tensor:
    check.pooled_gradient(grad, rois, 5)
    return empty_maps(grad, size, channels_last)


def _mean_gradient(call: Call, grad: Tensor, aligned: bool, normalized: bool) -> Tensor:
    layout = call.input.shape, call.input.channels_last
    options = call.spatial_scale, call.sampling_ratio, aligned, normalized
    return torch.ops.detops._roi_align_backward(grad, call.rois, *layout, *options)


@backward_of("roi_align", layout_only=lambda call: ["input"] if call.mode == "avg" else [])
def _roi_align_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    if call.mode == "avg":
        return {"input": _mean_gradient(call, grad, call.aligned, False)}
    options = call.spatial_scale, *grad.shape[2:], call.sampling_ratio, call.aligned, call.mode
    argmax = torch.ops.detops._roi_align_winners(call.input.detach(), call.rois.detach(), *options)
    return {"input": argmax_backward(grad, argmax, call.input, call.rois[:, 0])}


@backward_of("roi_align_normalized", layout_only=["input"])
def _roi_align_normalized_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    return {"input": _mean_gradient(call, grad, False, True)}


@backward_of("_roi_align_backward", layout_only=["grad"])
def _roi_align_double_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    arguments = grad, call.rois, call.spatial_scale, *call.grad.shape[2:], call.sampling_ratio
    if call.normalized:
        return {"grad": torch.ops.detops.roi_align_normalized(*arguments)}
    return {"grad": torch.ops.detops.roi_align(*arguments, call.aligned)}


support_vmap("_roi_align_winners")
