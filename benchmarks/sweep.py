"""Looks for cliffs: shapes where detops is slower than what it replaces, or stops scaling.

    python -m benchmarks.sweep [regular expression]

Each line varies one thing. A cell is our time in ms, and in brackets the other's over ours.
`benchmarks.growth` varies the size of every operator's usual call.
"""

import re
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch
import torchvision.ops
from torch import Tensor, nn

import detops_torch

from .inputs import aerial_detections, at_random_angles, ellipses, generator, proposals, uniform
from .measure import Call, both_ways, table_row, verdict
from .peers import coco
from .rows.deformable import by_grid_sample
from .rows.masks import assemble_in_torch, for_pycocotools

Case = tuple[Call, Call | None]  # ours, and theirs
_Pool = Callable[[Tensor], Tensor]
Line = tuple[str, dict[Any, Callable[[], Case]]]
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.uint8]


def _maps(batch: int, channels: int, dtype: torch.dtype, channels_last: bool) -> Tensor:
    maps = (uniform(batch, channels, 50, 68) * 9).to(dtype)
    return maps.contiguous(memory_format=torch.channels_last) if channels_last else maps


def _case(ours: _Pool, theirs: _Pool, maps: Tensor, backward: bool) -> Case:
    """Backward is timed with its forward, because only we put off locating maxima until then."""
    timed = both_ways if backward else partial
    return timed(ours, maps), timed(theirs, maps)


def _pooling(
    name: str,
    backward: bool,
    channels_last: bool,
    channels: int = 64,
    boxes: int = 100,
    batch: int = 1,
    dtype: torch.dtype = torch.float32,
) -> Case:
    channels = -(-channels // 9) * 9 if name.startswith("ps_") else channels
    maps, rois = _maps(batch, channels, dtype, channels_last), proposals(boxes)
    rois[:, 0] = torch.arange(boxes) % batch
    size = 3 if name.startswith("ps_") else 7
    # torchvision has CPU kernels for these alone, so its users convert.
    wide = dtype if dtype in DTYPES[:3] else torch.float32

    def ours(x: Tensor) -> Tensor:
        return getattr(detops_torch, name)(x, rois, size, 1 / 16)

    def theirs(x: Tensor) -> Tensor:
        return getattr(torchvision.ops, name)(x.to(wide), rois.to(wide), size, 1 / 16)

    return _case(ours, theirs, maps, backward)


def _max_pool(
    backward: bool,
    channels_last: bool,
    channels: int = 64,
    batch: int = 1,
    dtype: torch.dtype = torch.float32,
) -> Case:
    maps, pool = _maps(batch, channels, dtype, channels_last), nn.MaxPool2d(3, 2, 1)

    def theirs(x: Tensor) -> Tensor:
        return pool(x.contiguous() if dtype == torch.uint8 else x)  # else it refuses so large a map

    return _case(detops_torch.MaxPool2d(3, 2, 1), theirs, maps, backward)


def _scene(name: str, count: int) -> Tensor:
    boxes = aerial_detections(count)[0]
    if name == "identical":
        return boxes[:1].repeat(count, 1)
    if name == "disjoint":
        index, side = torch.arange(count), int(count**0.5)
        corners = 10.0 * torch.stack([index % side, index // side], 1)
        return torch.hstack([corners, corners + 9])
    if name == "one speck":
        boxes[0] = torch.tensor([0, 0, 1e-16, 1e-16])
    if name == "one giant":
        boxes[0] = torch.tensor([0, 0, 1e6, 1e6])
    return boxes


def _suppression(name: str, scene: str, count: int) -> Case:
    boxes, scores = _scene(scene, count), uniform(count)
    scores[0] = 2
    inputs = [at_random_angles(boxes) if name == "nms_rotated" else boxes, scores]
    if name == "batched_nms":
        inputs.append(torch.randint(1200, (count,), generator=generator()))
    ours, theirs = partial(getattr(detops_torch, name), *inputs, 0.5), None
    if hasattr(torchvision.ops, name) and count <= 10_000:
        theirs = partial(getattr(torchvision.ops, name), *inputs, 0.5)
    return ours, theirs


def _mixed_sizes(name: str, count: int) -> Case:
    """Sides from 3 to 768, or for quadrilaterals a few giants, in a scene of constant density."""
    axes = 3 if name == "nms_3d" else 2
    scores, draws = uniform(count), uniform(count, 1 + 2 * axes)
    size, stretch, centres = draws.split([1, axes, axes], 1)
    sides = (10 + 3000 * (size < 0.01) if name == "quadrilaterals" else 3 * 256**size) * (
        1 + stretch / 3
    )
    lows = 60 * count ** (1 / axes) * centres
    boxes = torch.hstack([lows, lows + sides])
    if name == "quadrilaterals":
        quads = boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]]
        return partial(detops_torch.group_boxes, quads, scores, 0.5, fmt="xyxyxyxy"), None
    return partial(getattr(detops_torch, name), boxes, scores, 0.5), None


def _attention(
    backward: bool,
    channels: int = 32,
    heads: int = 8,
    points: int = 4,
    batch: int = 1,
    dtype: torch.dtype = torch.float32,
) -> Case:
    shapes, lead = [(40, 40), (20, 20)], (batch, 300, heads, 2, points)
    others = shapes, uniform(*lead, 2).to(dtype), uniform(*lead).to(dtype)
    return _case(
        lambda x: detops_torch.multi_scale_deformable_attention(x, *others),
        lambda x: by_grid_sample(x, *others),
        uniform(batch, 2000, heads, channels).to(dtype),
        backward,
    )


def _convolution(
    backward: bool,
    channels: int = 32,
    groups: int = 1,
    offset_groups: int = 1,
    kernel: int = 3,
    batch: int = 1,
    side: int = 24,
) -> Case:
    offset = 4 * uniform(batch, 2 * offset_groups * kernel**2, side, side) - 2
    weight = uniform(channels, channels // groups, kernel, kernel)
    others = [tensor.requires_grad_(backward) for tensor in (offset, weight)]
    ours, theirs = (
        lambda x, ops=ops: ops.deform_conv2d(x, *others, padding=kernel // 2)
        for ops in (detops_torch, torchvision.ops)
    )
    return _case(ours, theirs, uniform(batch, channels, side, side), backward)


def _focal_loss(backward: bool, classes: int = 80, dtype: torch.dtype = torch.float32) -> Case:
    targets = (uniform(1000, classes) < 0.1).to(dtype)
    ours, theirs = (
        partial(ops.sigmoid_focal_loss, targets=targets) for ops in (detops_torch, torchvision.ops)
    )
    return _case(ours, theirs, uniform(1000, classes).to(dtype), backward)


def _masks(name: str, side: int) -> Case:
    masks = ellipses(20, side, side)
    array = for_pycocotools(masks)
    rles = detops_torch.encode_rle(masks)
    calls: dict[str, tuple[list[Any], Call]] = {
        "masks_to_boxes": ([masks], lambda: torchvision.ops.masks_to_boxes(masks)),
        "encode_rle": ([masks], lambda: coco.encode(array)),
        "decode_rle": ([rles], lambda: coco.decode(rles)),
        "mask_overlap": (
            [masks, masks],
            lambda: coco.iou(*map(coco.encode, [array] * 2), [0] * 20),
        ),
    }
    arguments, theirs = calls[name]
    has_peer = coco or name == "masks_to_boxes"
    return partial(getattr(detops_torch, name), *arguments), theirs if has_peer else None


def _assembly(prototypes: int = 32, side: int = 160, covered: float = 1) -> Case:
    boxes = torch.tensor([[0, 0, covered * side, side]]).repeat(50, 1)
    arguments = uniform(prototypes, 160, 160) - 0.5, uniform(50, prototypes) - 0.5, boxes
    ours = partial(detops_torch.assemble_masks, *arguments, (side, side))
    return ours, partial(assemble_in_torch, *arguments, side)


def _varying(title: str, make: Callable[..., Case], **axes: Sequence[Any]) -> Iterator[Line]:
    for key, values in axes.items():
        yield f"{title}, {key}", {value: partial(make, **{key: value}) for value in values}


def lines() -> Iterator[Line]:
    channels, batch, floats = [1, 3, 10, 100, 1024], [1, 4, 16], DTYPES[:4]
    for backward in (False, True):
        ways, dtype = " both ways" * backward, floats if backward else DTYPES
        for last in (False, True):
            form = ways + " channels_last" * last
            make = partial(_max_pool, backward, last)
            yield from _varying(
                f"max_pool{form}", make, channels=channels, batch=batch, dtype=dtype
            )
            for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"):
                yield from _varying(
                    name + form,
                    partial(_pooling, name, backward, last),
                    channels=channels,
                    boxes=[1, 10, 100, 1000, 10_000],
                    batch=batch,
                    dtype=floats if name.startswith("ps_") else dtype,
                )
        yield from _varying(
            f"attention{ways}",
            partial(_attention, backward),
            channels=[1, 3, 10, 100, 256],
            heads=[1, 32],
            points=[1, 16],
            batch=batch,
            dtype=[torch.float64, torch.bfloat16],
        )
        yield from _varying(
            f"deform_conv2d{ways}",
            partial(_convolution, backward),
            channels=[1, 3, 10, 100, 512],
            groups=[2, 8, 32],
            offset_groups=[2, 8, 32],
            kernel=[1, 7],
            batch=batch,
            side=[1, 4, 100],
        )
        make = partial(_focal_loss, backward)
        yield from _varying(f"sigmoid_focal_loss{ways}", make, classes=channels, dtype=floats)
    for name in ("masks_to_boxes", "encode_rle", "decode_rle", "mask_overlap"):
        yield from _varying(name, partial(_masks, name), side=[8, 28, 100, 1000, 3000])
    yield from _varying(
        "assemble_masks", _assembly, prototypes=[1, 8, 32, 256], side=[40, 640], covered=[0.1]
    )
    for name in ("nms", "batched_nms", "nms_rotated", "soft_nms"):
        for scene in ("aerial", "identical", "disjoint", "one giant", "one speck"):
            make = partial(_suppression, name, scene)
            yield from _varying(f"{name}, {scene}", make, count=[10**n for n in range(1, 7)])
    for name in ("nms", "nms_3d", "quadrilaterals", "merge_boxes"):
        make = partial(_mixed_sizes, name)
        yield from _varying(f"{name}, mixed sizes", make, count=[10**4, 10**5, 10**6])


def main() -> None:
    for title, cases in lines():
        if re.search("".join(sys.argv[1:]), title):
            cells = [f"{value}: {verdict(*make())}" for value, make in cases.items()]
            print(table_row(title, *cells).replace("torch.", ""), flush=True)


if __name__ == "__main__":
    main()
