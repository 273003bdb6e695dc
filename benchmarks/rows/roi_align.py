from collections.abc import Callable
from functools import partial

import torch
import torchvision
from torch import Tensor

import detops_torch

from ..inputs import features, proposals
from ..measure import Call, Row, forward_or_backward, other_formats
from ..peers import onnx_runtimes

# Stride, channels, boxes, their sides, output size and sampling ratio.
HEADS = {
    "box_head": (4, 256, 1000, (24, 112), 7, 2),
    "mask_head": (8, 256, 100, (112, 224), 14, 2),
    "c4_head": (16, 512, 300, (64, 600), 7, 0),
}


def _row(head: str, backward: bool, target: float, device: str) -> Row:
    stride, channels, count, sides, size, ratio = HEADS[head]
    maps, rois = features(stride, channels).to(device), proposals(count, sides).to(device)

    def call(function: Callable[..., Tensor], maps: Tensor) -> Call:
        return forward_or_backward(
            lambda x: function(x, rois, size, 1 / stride, ratio), maps, backward
        )

    peers: dict[str, Call | None] = {"torchvision": call(torchvision.ops.roi_align, maps)}
    if not backward:
        peers |= onnx_runtimes(
            "RoiAlign",
            [maps, rois[:, 1:], rois[:, 0].long()],
            [],
            output_height=size,
            output_width=size,
            sampling_ratio=ratio,
            spatial_scale=1 / stride,
            coordinate_transformation_mode="output_half_pixel",
        )
    ours = partial(call, detops_torch.roi_align)
    read = maps.new_ones(count, channels, size, size) if backward else maps
    return Row(ours(maps), peers, [read], target, other_formats(ours, maps))


ROWS = {
    "roi_align box_head": partial(_row, "box_head", False, 15),
    "roi_align box_head backward": partial(_row, "box_head", True, 30),
    "roi_align mask_head": partial(_row, "mask_head", False, 18),
    "roi_align mask_head backward": partial(_row, "mask_head", True, 60),
    "roi_align c4_head": partial(_row, "c4_head", False, 28),
    "roi_align c4_head backward": partial(_row, "c4_head", True, 70),
}
