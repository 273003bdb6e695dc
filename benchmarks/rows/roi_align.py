from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor

import detops_torch

from ..inputs import HEIGHT, WIDTH, at_random_angles, features, proposals
from ..measure import FORMATS, Call, Load, Row, forward_or_backward, other_formats
from ..peers import onnx_runtimes

# The box and mask heads of an FPN, and the head of a C4 model: stride, channels, boxes, their
# sides, output size and sampling ratio.
_HEADS = {
    "1,000 to 7 x 7, on 256 x 200 x 272": (4, 256, 1000, (24, 112), 7, 2),
    "100 to 14 x 14, on 256 x 100 x 136": (8, 256, 100, (112, 224), 14, 2),
    "300 to 7 x 7, on 512 x 50 x 68": (16, 512, 300, (64, 600), 7, 0),
}


def _row(head: str, backward: bool, load: Load) -> Row:
    stride, channels, usual, sides, size, ratio = _HEADS[head]
    maps = features(stride, channels).to(load.device)
    rois = proposals(load.count(usual), sides).to(load.device)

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
    read = maps.new_ones(len(rois), channels, size, size) if backward else maps
    return Row(ours(maps), peers, [read], other_formats(ours, maps))


def _pyramid(backward: bool, load: Load) -> Row:
    names = ["0", "1", "2", "3"]
    boxes = [proposals(load.count(1000), (24, 600))[:, 1:].contiguous().to(load.device)]
    levels = [features(4 << i, seed=i).to(load.device) for i in range(4)]

    def call(ops: Any, change: Callable[[Tensor], Tensor] = torch.clone) -> Call:
        pooler = ops.MultiScaleRoIAlign(names, 7, 2)
        finest, *rest = (change(level).requires_grad_(backward) for level in levels)

        def pool(maps: Tensor) -> Tensor:
            return pooler(dict(zip(names, [maps, *rest])), boxes, [(HEIGHT, WIDTH)])

        return forward_or_backward(pool, finest, backward, rest)

    variants = {name: call(detops_torch, change) for name, change in FORMATS.items()}
    read = [levels[0].new_ones(len(boxes[0]), 256, 7, 7)] if backward else levels
    return Row(call(detops_torch), {"torchvision": call(torchvision.ops)}, read, variants)


def _variant(name: str, backward: bool, load: Load) -> Row:
    """Against our own roi_align, on the box head."""
    maps, rois = features(4).to(load.device), proposals(load.count(1000), (24, 112))
    fractions = rois / torch.tensor([1, WIDTH, HEIGHT, WIDTH, HEIGHT])
    function, boxes, scale = {
        "rotated": (detops_torch.roi_align_rotated, at_random_angles(rois), 1 / 4),
        "normalized": (detops_torch.roi_align_normalized, fractions, 1),
        "max": (partial(detops_torch.roi_align, mode="max"), rois, 1 / 4),
    }[name]

    def call(function: Any, boxes: Tensor, scale: float, maps: Tensor) -> Call:
        boxes = boxes.to(load.device)
        return forward_or_backward(lambda x: function(x, boxes, 7, scale, 2), maps, backward)

    ours = partial(call, function, boxes, scale)
    plain = call(detops_torch.roi_align, rois, 1 / 4, maps)
    return Row(
        ours(maps),
        {},
        [maps],
        other_formats(ours, maps),
        yardsticks={"our roi_align": plain},
    )


ROWS = {
    f"{name}{' backward' * backward}, {shape}": partial(build, backward)
    for name, shape, build in [
        *(("roi_align", head, partial(_row, head)) for head in _HEADS),
        ("multi_scale_roi_align", "1,000 to 7 x 7, on four levels", partial(_pyramid)),
        ("roi_align_rotated", "1,000 to 7 x 7", partial(_variant, "rotated")),
    ]
    for backward in (False, True)
} | {
    "roi_align_normalized, 1,000 to 7 x 7": partial(_variant, "normalized", False),
    "roi_align with maxima, 1,000 to 7 x 7": partial(_variant, "max", False),
}
