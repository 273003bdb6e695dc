"""Times unusual calls beside what they should not be much slower than.

python -m benchmarks.cliffs [regular expression]
"""

import re
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision.ops
from torch import Tensor

import detops_torch

from .inputs import aerial_detections, generator, proposals
from .measure import Call, figure, median_milliseconds

Pair = tuple[Call, str, Call]  # ours, and a yardstick with its name


def _random(*shape: int) -> Tensor:
    return torch.rand(shape, generator=generator())


def _trained(pool: Callable[[Tensor], Tensor], maps: Tensor) -> Call:
    def step() -> Any:
        output = pool(maps.requires_grad_())
        return torch.autograd.grad(output, maps, output)

    return step


def _far_from_the_origin(name: str) -> Pair:
    x = torch.arange(100_000, dtype=torch.float64)[:, None] * 0.15
    boxes = x * torch.tensor([1, 0, 1, 0]) + torch.tensor([0, 0, 0.2, 0.2])
    shift, scores = torch.tensor([1.7e9, 0, 1.7e9, 0], dtype=torch.float64), _random(len(x))
    far, near = (
        partial(getattr(detops_torch, name), b, scores, 0.5) for b in (boxes + shift, boxes)
    )
    return far, "the same at the origin", near


def _many_classes() -> Pair:
    boxes, scores = proposals(8400)[:, 1:], _random(8400, 1200)

    def shortlisted() -> Tensor:
        best, places = scores.flatten().topk(1000)
        return torchvision.ops.batched_nms(boxes[places // 1200], best, places % 1200, 0.5)[:100]

    ours = partial(detops_torch.multiclass_nms, boxes[None], scores[None], 0.5, 100)
    return ours, "topk and torchvision", shortlisted


def _one_window(function: Callable[[Tensor], Tensor]) -> Pair:
    maps = _random(8, 256, 56, 56)
    return _trained(function, maps), "torch", _trained(torch.nn.MaxPool2d(56), maps)


def _wide_padding() -> Pair:
    maps = _random(1, 8, 256, 256)
    wide, less = (
        partial(detops_torch.max_pool, maps, [k, k], None, [k // 2] * 4) for k in (835, 833)
    )
    return wide, "a kernel of 833", less


def _pooling(name: str, maps: tuple[int, ...], count: int, size: int, trains: bool) -> Pair:
    features, rois = _random(*maps), proposals(count, (8, 32))
    rois[:, 0] = torch.arange(count) % maps[0]

    def call(ops: Any) -> Call:
        def pool(x: Tensor) -> Tensor:
            return getattr(ops, name)(x, rois, size, maps[2] / 800)

        return _trained(pool, features) if trains else partial(pool, features)

    return call(detops_torch), "torchvision", call(torchvision.ops)


def _growth(name: str, giants: float = 0) -> Pair:
    def call(count: int) -> Call:
        boxes, scores = aerial_detections(count)
        if giants:
            chosen = boxes[:: int(1 / giants)]
            chosen[:] = boxes.max() * (
                torch.tensor([0, 0, 0.9, 0.9]) + _random(len(chosen), 4) / 10
            )
        labels = [torch.randint(1200, (count,), generator=generator())] * (name == "batched_nms")
        return partial(getattr(detops_torch, name), boxes, scores, *labels, 0.5)

    count = 200_000 if giants else 1_000_000
    tenth = call(count // 10)
    return call(count), "ten calls on a tenth", lambda: [tenth() for _ in range(10)]


CASES: dict[str, Callable[[], Pair]] = {
    "nms of 100,000 boxes from x = 1.7e9": partial(_far_from_the_origin, "nms"),
    "soft_nms of the same": partial(_far_from_the_origin, "soft_nms"),
    "multiclass_nms of 8,400 x 1,200, keeping 100": _many_classes,
    "MaxPool2d(56) on 56 x 56, both ways": partial(_one_window, detops_torch.MaxPool2d(56)),
    "max_pool of the same": partial(_one_window, detops_torch.MaxPool([56, 56])),
    "max_pool of 256 x 256 with a kernel of 835": _wide_padding,
    "roi_align of a million boxes to 1 x 1": partial(
        _pooling, "roi_align", (1, 1, 50, 68), 1_000_000, 1, False
    ),
    "roi_pool in a batch of 20,000, both ways": partial(
        _pooling, "roi_pool", (20_000, 4, 8, 8), 20_000, 2, True
    ),
    "roi_align of one box, both ways": partial(_pooling, "roi_align", (1, 8, 50, 68), 1, 7, True),
    "roi_pool of one box, both ways": partial(_pooling, "roi_pool", (1, 8, 50, 68), 1, 7, True),
    "batched_nms of a million boxes": partial(_growth, "batched_nms"),
    "soft_nms of a million boxes": partial(_growth, "soft_nms"),
    "soft_nms of 200,000 boxes, 2% of which span the scene": partial(_growth, "soft_nms", 0.02),
}


def main() -> None:
    print("| Call | detops, ms | Beside, ms | Ratio |\n" + "|---" * 4 + "|")
    for title in filter(re.compile("".join(sys.argv[1:])).search, CASES):
        ours, name, other = CASES[title]()
        time, beside = median_milliseconds({"ours": ours, name: other}, "cpu", 5).values()
        cells = title, figure(time), f"{name} {figure(beside)}", figure(beside / time, "x")
        print("|", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
