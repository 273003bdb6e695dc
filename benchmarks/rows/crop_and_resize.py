from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

import detops_torch

from ..inputs import HEIGHT, WIDTH, features, proposals
from ..measure import Call, Load, Row
from ..peers import tensorflow_crop_and_resize


def _row(make: Callable[[], Tensor], usual: int, size: int, load: Load) -> Row:
    image, count = make().movedim(1, 3).contiguous().to(load.device), load.count(usual)
    # Just inside the image, because TensorFlow's rounding can push a last sample off its edge.
    boxes = proposals(count)[:, [2, 1, 4, 3]] / torch.tensor([HEIGHT, WIDTH] * 2)
    boxes = boxes.clamp(max=0.9999).to(load.device)
    indices = torch.zeros(count, dtype=torch.int32, device=load.device)

    def ours(image: Tensor) -> Call:
        return partial(detops_torch.crop_and_resize, image, boxes, indices, size)

    variants = {"NCHW": ours(image.movedim(3, 1).contiguous().movedim(1, 3))}
    if image.is_floating_point():
        variants["bfloat16"] = ours(image.bfloat16())
    peers = {"TensorFlow": tensorflow_crop_and_resize(image, boxes, indices, size)}
    return Row(ours(image), peers, [image], variants, tolerance=0.05)


def _photograph() -> Tensor:
    return (features(1, 3).sigmoid() * 255).byte()


ROWS = {
    "crop_and_resize, 300 to 14 x 14, on 100 x 136 x 256": partial(
        _row, partial(features, 8), 300, 14
    ),
    "crop_and_resize, 32 to 224 x 224, on a photograph": partial(_row, _photograph, 32, 224),
}
