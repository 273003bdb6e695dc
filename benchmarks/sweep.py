"""Looks for cliffs: sizes and scenes where detops is slower than torchvision, or stops scaling.

    python -m benchmarks.sweep [regular expression]

Each line varies one thing. A cell is our time in ms, and in brackets torchvision's over ours.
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

from .inputs import aerial_detections, at_random_angles, generator, proposals
from .measure import Call, figure, median_milliseconds

Case = dict[str, Call]
_Pool = Callable[[Tensor], Tensor]
Line = tuple[str, Sequence[Any], Callable[[Any], Case]]
DTYPES = [torch.float32, torch.float64, torch.float16, torch.bfloat16, torch.uint8]


def _maps(batch: int, channels: int, dtype: torch.dtype, channels_last: bool) -> Tensor:
    maps = (torch.rand(batch, channels, 50, 68, generator=generator()) * 9).to(dtype)
    return maps.contiguous(memory_format=torch.channels_last) if channels_last else maps


def _case(ours: _Pool, theirs: _Pool, maps: Tensor, backward: bool) -> Case:
    """Backward is timed with its forward, because only we put off locating maxima until then."""

    def step(pool: _Pool) -> Any:
        source = maps.detach().requires_grad_(backward)
        output = pool(source)
        return torch.autograd.grad(output, source, output) if backward else output

    return {"ours": partial(step, ours), "theirs": partial(step, theirs)}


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
    boxes, scores = _scene(scene, count), torch.rand(count, generator=generator())
    scores[0] = 2
    inputs = [at_random_angles(boxes) if name == "nms_rotated" else boxes, scores]
    if name == "batched_nms":
        inputs.append(torch.randint(1200, (count,), generator=generator()))
    case: Case = {"ours": partial(getattr(detops_torch, name), *inputs, 0.5)}
    if hasattr(torchvision.ops, name) and count <= 10_000:
        case["theirs"] = partial(getattr(torchvision.ops, name), *inputs, 0.5)
    return case


def _varying(make: Callable[..., Case], key: str) -> Callable[[Any], Case]:
    return lambda value: make(**{key: value})


def lines() -> Iterator[Line]:
    axes: dict[str, Sequence[Any]] = {
        "channels": [1, 3, 10, 100, 1024],
        "boxes": [1, 10, 100, 1000, 10_000],
        "batch": [1, 4, 16],
    }
    for name in ("roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool", "max_pool"):
        for backward in (False, True):
            for last in (False, True):
                title = name + " and backward" * backward + " channels_last" * last
                make = (
                    partial(_max_pool, backward, last)
                    if name == "max_pool"
                    else partial(_pooling, name, backward, last)
                )
                dtypes = DTYPES[:4] if backward or name.startswith("ps_") else DTYPES
                for key, values in (axes | {"dtype": dtypes}).items():
                    if (name, key) != ("max_pool", "boxes"):
                        yield f"{title}, {key}", values, _varying(make, key)
    for name in ("nms", "batched_nms", "nms_rotated", "soft_nms"):
        for scene in ("aerial", "identical", "disjoint", "one giant", "one speck"):
            yield (
                f"{name}, {scene}",
                [10**n for n in range(1, 7)],
                partial(_suppression, name, scene),
            )


def main() -> None:
    for title, values, make in lines():
        if not re.search("".join(sys.argv[1:]), title):
            continue
        cells = []
        for value in values:
            times = median_milliseconds(make(value), "cpu", 3, 0.5, turn_seconds=0.005)
            ratio = times["theirs"] / times["ours"] if "theirs" in times else None
            verdict = "" if ratio is None else f" ({figure(ratio, 'x')}{' SLOWER' * (ratio < 1)})"
            cells.append(f"{str(value).removeprefix('torch.')}: {figure(times['ours'])}{verdict}")
        print(f"{title} |", " | ".join(cells), flush=True)


if __name__ == "__main__":
    main()
