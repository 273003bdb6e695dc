from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

import detops_torch

from ..inputs import HEIGHT, WIDTH, at_random_angles, features, proposals
from ..measure import FORMATS, Call, Row, forward_or_backward, other_formats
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


def _pyramid(backward: bool, target: float | None, device: str) -> Row:
    names = ["0", "1", "2", "3"]
    boxes = [proposals(1000, (24, 600))[:, 1:].contiguous().to(device)]
    levels = [features(4 << i, seed=i).to(device) for i in range(4)]

    def call(ops: Any, change: Callable[[Tensor], Tensor] = torch.clone) -> Call:
        pooler = ops.MultiScaleRoIAlign(names, 7, 2)
        finest, *rest = (change(level).requires_grad_(backward) for level in levels)

        def pool(maps: Tensor) -> Tensor:
            return pooler(dict(zip(names, [maps, *rest])), boxes, [(HEIGHT, WIDTH)])

        return forward_or_backward(pool, finest, backward, rest)

    variants = {name: call(detops_torch, change) for name, change in FORMATS.items()}
    read = [levels[0].new_ones(1000, 256, 7, 7)] if backward else levels
    return Row(call(detops_torch), {"torchvision": call(torchvision.ops)}, read, target, variants)


def _variant(name: str, backward: bool, target: float | None, device: str) -> Row:
    """Against our own roi_align, on box_head."""
    maps, rois = features(4).to(device), proposals(1000, (24, 112))
    fractions = rois / torch.tensor([1, WIDTH, HEIGHT, WIDTH, HEIGHT])
    function, boxes, scale = {
        "rotated": (detops_torch.roi_align_rotated, at_random_angles(rois), 1 / 4),
        "normalized": (detops_torch.roi_align_normalized, fractions, 1),
        "max": (partial(detops_torch.roi_align, mode="max"), rois, 1 / 4),
    }[name]

    def call(function: Any, boxes: Tensor, scale: float, maps: Tensor) -> Call:
        boxes = boxes.to(device)
        return forward_or_backward(lambda x: function(x, boxes, 7, scale, 2), maps, backward)

    ours = partial(call, function, boxes, scale)
    plain = call(detops_torch.roi_align, rois, 1 / 4, maps)
    return Row(
        ours(maps),
        {},
        [maps],
        target,
        other_formats(ours, maps),
        yardsticks={"our roi_align": plain},
    )


ROWS = {
    "roi_align box_head": partial(_row, "box_head", False, 15),
    "roi_align box_head backward": partial(_row, "box_head", True, 30),
    "roi_align mask_head": partial(_row, "mask_head", False, 18),
    "roi_align mask_head backward": partial(_row, "mask_head", True, 60),
    "roi_align c4_head": partial(_row, "c4_head", False, 28),
    "roi_align c4_head backward": partial(_row, "c4_head", True, 70),
    "multi_scale_roi_align pyramid": partial(_pyramid, False, 12),
    "multi_scale_roi_align pyramid backward": partial(_pyramid, True, None),
    "roi_align_rotated box_head": partial(_variant, "rotated", False, 1 / 3),
    "roi_align_rotated box_head backward": partial(_variant, "rotated", True, None),
    "roi_align_normalized box_head": partial(_variant, "normalized", False, None),
    "roi_align max box_head": partial(_variant, "max", False, None),
}
