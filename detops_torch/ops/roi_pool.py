"""RoI max pooling, with the bins of torchvision, Android NNAPI or TenfloweRS."""

import torch
from torch import Tensor, nn

from .._fx import as_leaf, is_feature_leaf
from ._argmax import empty_argmax, gather_at_argmax
from ._autograd import Call, backward_of
from ._fake import Checks, fake_of
from ._module import PoolingModule
from ._regions import (
    BroadcastingList2,
    as_rois,
    empty_maps,
    empty_pooled,
    is_channels_last,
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

    Its arguments mean what those of `roi_align` do, and `input` may hold integers. A box includes
    the pixels of both its corners, and a bin with no pixel on the map gives 0.

    Examples:
        >>> maps = torch.arange(16.0).view(1, 1, 4, 4)
        >>> roi_pool(maps, [torch.tensor([[0.0, 0, 3, 3]])], 2).tolist()
        [[[[5.0, 7.0], [13.0, 15.0]]]]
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

    Examples:
        >>> codes = torch.arange(16, dtype=torch.uint8).view(1, 4, 4, 1)
        >>> roi_pool_nhwc(codes, torch.tensor([[0.0, 0, 3, 3]]), 2).flatten().tolist()
        [5, 7, 13, 15]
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

    Examples:
        >>> maps = torch.arange(16.0).view(1, 1, 4, 4)
        >>> roi_pool_normalized(maps, [torch.tensor([[0, 0, 0.5, 0.5]])], 1).item()
        5.0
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


def _roi_pool_argmax(
    input: Tensor, rois: Tensor, output_size: list[int], spatial_scale: float, rule: str
) -> Tensor:
    """Where each maximum comes from. See Note [Argmax] in the C++ source."""
    height, width = size_pair(output_size)
    return torch.ops.detops._roi_pool_winners(input, rois, spatial_scale, height, width, rule)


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
    return torch.ops.detops._roi_pool_backward(grad, input, rois, call.spatial_scale, rule)


@fake_of("_roi_pool_backward")
def _roi_pool_backward_fake(
    check: Checks, grad: Tensor, input: Tensor, rois: Tensor, *_: object
) -> Tensor:
    check.maps("input", input)
    check.pooled_gradient(grad, rois, 5)
    return empty_maps(grad, input.shape, is_channels_last(input))


@backward_of("_roi_pool_backward", layout_only=["grad"])
def _roi_pool_double_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    input, rois, size = call.input.detach(), call.rois.detach(), call.grad.shape
    argmax = _roi_pool_argmax(input, rois, [*size[2:]], call.spatial_scale, call.rule)
    return {"grad": gather_at_argmax(grad, argmax, rois[:, 0], size)}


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
