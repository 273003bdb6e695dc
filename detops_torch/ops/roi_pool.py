"""RoI max pooling, with the bins of torchvision, Android NNAPI or TenfloweRS."""

import torch
from torch import Tensor, nn

from .._fx import as_leaf, is_feature_leaf
from ._argmax import argmax_backward, empty_argmax
from ._autograd import Call, backward_of
from ._fake import Checks, fake_of
from ._module import PoolingModule
from ._regions import (
    BroadcastingList2,
    as_rois,
    empty_pooled,
    size_pair,
    to_nchw,
    to_nhwc,
    with_columns,
)
from ._transforms import support_vmap

torch.fx.wrap("as_rois")


def roi_pool(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
) -> Tensor:
    """Rounds each box to whole pixels, cuts it into bins, and takes the maximum of each.

    The arguments and the result are those of `roi_align`. `input` may hold integers. A box includes
    the pixels of both its corners, and a bin with no pixel on the map gives 0.
    """
    height, width = size_pair(output_size)
    rois = as_rois("roi_pool", boxes, input)
    return torch.ops.detops.roi_pool(input, rois, spatial_scale, height, width)


def roi_pool_nhwc(
    input: Tensor,
    boxes: Tensor,
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
    zero_point: int = 0,
) -> Tensor:
    """Android NNAPI's ROI_POOLING, from [N, H, W, C] to [K, height, width, C].

    `boxes` are [K, 5], or [K, 4] for image 0. Quantized data goes in as its uint8 or int8 codes,
    and a bin with no pixel on the map gives `zero_point`.
    """
    height, width = size_pair(output_size)
    return torch.ops.detops.roi_pool_nhwc(input, boxes, spatial_scale, height, width, zero_point)


def roi_pool_normalized(
    input: Tensor,
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scale: float = 1.0,
) -> Tensor:
    """TenfloweRS' RoI pooling: corners are fractions of the map, and bins do not overlap.

    A batch index outside the batch gives zeros.
    """
    height, width = size_pair(output_size)
    rois = as_rois("roi_pool_normalized", boxes, input)
    return torch.ops.detops.roi_pool_normalized(input, rois, spatial_scale, height, width)


def _roi_pool_continuous(
    input: Tensor, rois: Tensor, output_size: list[int], spatial_scale: float
) -> Tensor:
    """`roi_pool` of boxes that are not rounded, as in mmcv. One without area gives zeros."""
    height, width = size_pair(output_size)
    return torch.ops.detops._roi_pool_continuous(input, rois, spatial_scale, height, width)


class RoIPool(PoolingModule):
    """See `roi_pool`."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
            if is_feature_leaf(self, input, RoIPool):
                return as_leaf(self, input, input, rois)
        return roi_pool(input, rois, self.output_size, self.spatial_scale)


class RoIPoolNormalized(PoolingModule):
    """See `roi_pool_normalized`."""

    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_pool_normalized(input, rois, self.output_size, self.spatial_scale)


class RoIPoolNHWC(PoolingModule):
    """See `roi_pool_nhwc`."""

    def __init__(
        self, output_size: BroadcastingList2[int], spatial_scale: float = 1.0, zero_point: int = 0
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.zero_point = zero_point

    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return roi_pool_nhwc(input, rois, self.output_size, self.spatial_scale, self.zero_point)


@fake_of("roi_pool", "roi_pool_normalized", "_roi_pool_continuous")
def _roi_pool_fake(
    check: Checks, input: Tensor, rois: Tensor, scale: float, height: int, width: int
) -> Tensor:
    check.pooling(input, rois, 5)
    return empty_pooled(input, rois, height, width)


@fake_of("roi_pool_nhwc")
def _roi_pool_nhwc_fake(
    check: Checks, input: Tensor, rois: Tensor, scale: float, height: int, width: int, *_: object
) -> Tensor:
    check.shape("input", input, "N", "H", "W", "C")
    columns = rois.size(1) if rois.dim() == 2 else 5
    check.shape("boxes", rois, "K", columns)
    check.expect((columns == 4) | (columns == 5), lambda: f"boxes of 4 or 5 columns, got {columns}")
    return to_nhwc(empty_pooled(to_nchw(input), rois, height, width))


@fake_of("_roi_pool_winners")
def _roi_pool_argmax_fake(
    check: Checks, input: Tensor, rois: Tensor, scale: float, height: int, width: int, rule: str
) -> Tensor:
    check.pooling(input, rois, 5)
    return empty_argmax(input, rois, 2, height, width)


def _input_gradient(call: Call, input: Tensor, rois: Tensor, grad: Tensor, rule: str) -> Tensor:
    options = call.spatial_scale, call.pooled_height, call.pooled_width, rule
    argmax = torch.ops.detops._roi_pool_winners(input.detach(), rois.detach(), *options)
    return argmax_backward(grad, argmax, input, rois[:, 0])


@backward_of("roi_pool")
def _roi_pool_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    return {"input": _input_gradient(call, call.input, call.rois, grad, "torchvision")}


@backward_of("roi_pool_normalized")
def _roi_pool_normalized_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    return {"input": _input_gradient(call, call.input, call.rois, grad, "normalized")}


@backward_of("roi_pool_nhwc")
def _roi_pool_nhwc_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    given = with_columns(call.rois, 5)
    rois = nn.functional.pad(given, (5 - given.shape[1], 0))
    gradient = _input_gradient(call, to_nchw(call.input), rois, to_nchw(grad), "nnapi")
    return {"input": to_nhwc(gradient)}


support_vmap("_roi_pool_continuous")
support_vmap("_roi_pool_winners")
