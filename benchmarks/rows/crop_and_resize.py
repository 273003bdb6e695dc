from functools import partial

import torch
from torch import Tensor

import detops_torch

from ..inputs import HEIGHT, WIDTH, features, proposals
from ..measure import Call, Row
from ..peers import tensorflow_crop_and_resize


def _row(image: Tensor, count: int, size: int, target: float | None, device: str) -> Row:
    image = image.to(device)
    # Just inside the image, because TensorFlow's rounding can push a last sample off its edge.
    boxes = proposals(count)[:, [2, 1, 4, 3]] / torch.tensor([HEIGHT, WIDTH] * 2)
    boxes = boxes.clamp(max=0.9999).to(device)
    indices = torch.zeros(count, dtype=torch.int32, device=device)

    def ours(image: Tensor) -> Call:
        return partial(detops_torch.crop_and_resize, image, boxes, indices, size)

    variants = {"NCHW": ours(image.movedim(3, 1).contiguous().movedim(1, 3))}
    if image.is_floating_point():
        variants["bfloat16"] = ours(image.bfloat16())
    peers = {"TensorFlow": tensorflow_crop_and_resize(image, boxes, indices, size)}
    return Row(ours(image), peers, [image], target, variants, tolerance=0.05)


def _photograph() -> Tensor:
    return (features(1, 3).sigmoid() * 255).byte().movedim(1, 3).contiguous()


ROWS = {
    "crop_and_resize crops": lambda device: _row(
        features(8).movedim(1, 3).contiguous(), 300, 14, 4, device
    ),
    "crop_and_resize photograph": lambda device: _row(_photograph(), 32, 224, None, device),
}
