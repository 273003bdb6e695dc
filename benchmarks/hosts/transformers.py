"""Detectors of transformers. Only DETR has trained weights, which come from the Hub."""

import functools
import importlib
from collections.abc import Callable
from typing import Any

import skimage
import torch
from torch import Tensor, nn

import detops_torch

from ..inputs import generator
from .scene import LARGE, OBJECTS, SMALL, Size

MODELS = ["DETR, trained", "Deformable DETR", "RT-DETR"]
TRAINED = MODELS[1:]


def sizes(name: str) -> list[Size]:
    return [(640, 640) if name == "RT-DETR" else LARGE, SMALL]


def build(name: str, size: Size) -> nn.Module:
    library: Any = importlib.import_module("transformers")
    torch.manual_seed(0)
    if name == "DETR, trained":
        return library.DetrForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    if name == "RT-DETR":
        model = library.RTDetrForObjectDetection(library.RTDetrConfig())
    else:
        backbone = library.ResNetConfig(out_features=["stage2", "stage3", "stage4"])
        config = library.DeformableDetrConfig(backbone_config=backbone)
        model = library.DeformableDetrForObjectDetection(config)
    for key, parameter in model.named_parameters():
        if key.endswith(("sampling_offsets.weight", "attention_weights.weight")):
            nn.init.normal_(parameter, std=0.1)  # so that samples spread as trained ones do
    return model


@functools.cache
def _photograph(size: Size) -> Tensor:
    pixels = torch.from_numpy(skimage.data.astronaut()).permute(2, 0, 1)[None].contiguous()
    return nn.functional.interpolate(pixels / 58.0 - 2, size, mode="bilinear")


class _Boxes(nn.Module):
    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model.eval()

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor]:
        output = self.model(image)
        return output.logits, output.pred_boxes


@torch.no_grad()
def predict(model: nn.Module, size: Size) -> Any:
    return _Boxes(model)(_photograph(size))


def train(model: nn.Module, size: Size) -> None:
    boxes = 0.2 + 0.3 * torch.rand(OBJECTS, 4, generator=generator())
    labels = [{"class_labels": torch.arange(OBJECTS) % 2, "boxes": boxes}]
    model.zero_grad()
    model.train()(_photograph(size), labels=labels).loss.backward()


@torch.no_grad()
def script(model: nn.Module, size: Size) -> Callable[[], Any]:
    traced = detops_torch.jit.trace(_Boxes(model), _photograph(size), check_trace=False)
    return torch.no_grad()(lambda: traced(_photograph(size)))
