"""A picture with its objects, and random weights that give about the load of trained ones."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ..inputs import generator

Size = tuple[int, int]
LARGE, SMALL = (800, 1088), (256, 320)
OBJECTS = 20


class Scene(NamedTuple):
    image: Tensor  # uint8 [3, H, W]
    boxes: Tensor
    labels: Tensor
    masks: Tensor


@functools.cache
def scene(size: Size) -> Scene:
    random, extent = generator(), torch.tensor(size[::-1])
    corners = torch.rand(OBJECTS, 2, generator=random) * 0.6
    sides = 0.05 + 0.35 * torch.rand(OBJECTS, 2, generator=random)
    boxes = torch.cat([corners * extent, (corners + sides) * extent], 1)
    image = torch.randint(64, (3, *size), generator=random, dtype=torch.uint8)
    masks = torch.zeros(OBJECTS, *size, dtype=torch.bool)
    for mask, (x1, y1, x2, y2) in zip(masks, boxes.int().tolist()):
        mask[y1:y2, x1:x2] = True
        image[:, y1:y2, x1:x2] ^= torch.randint(256, (3, 1, 1), generator=random).byte()
    return Scene(image, boxes, torch.arange(OBJECTS) % 3, masks)


def calibrate(
    model: nn.Module, run: Callable[[], object], outputs: Mapping[str, tuple[float, float]]
) -> None:
    """Scales each layer, in the order in which `run` calls them, to outputs of unit deviation.

    Layers whose name matches a key of `outputs` get its mean and deviation instead.
    """

    def hook_for(name: str) -> Callable[..., Tensor]:
        mean, deviation = next((v for k, v in outputs.items() if re.search(k, name)), (0.0, 1.0))

        def hook(layer: nn.Conv2d, _: object, output: Tensor) -> Tensor:
            hooks.pop(name).remove()
            factor = deviation / output.square().mean().sqrt().clamp(min=1e-9)
            layer.weight.data *= factor
            if mean and layer.bias is not None:
                layer.bias.data += mean
            return output * factor + mean

        return hook

    hooks = {}
    for name, layer in model.named_modules():
        if isinstance(layer, nn.Conv2d | nn.ConvTranspose2d | nn.Linear):
            nn.init.normal_(layer.weight, std=0.02)
            if layer.bias is not None:
                nn.init.zeros_(layer.bias)
            hooks[name] = layer.register_forward_hook(hook_for(name))
    run()
    for unused in hooks.values():
        unused.remove()
