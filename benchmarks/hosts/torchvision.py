"""The detectors of torchvision, with score thresholds that let them find many objects."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.ops import FrozenBatchNorm2d

import detops_torch

from .scene import LARGE, SMALL, Size, scene

_LOW: dict[str, Any] = {"box_score_thresh": 0.0115}
_MASK_RCNN = functools.partial(detection.maskrcnn_resnet50_fpn, **_LOW)
MODELS: dict[str, Callable[..., nn.Module]] = {
    "Mask R-CNN": _MASK_RCNN,
    "Mask R-CNN, frozen norms": _MASK_RCNN,
    "RetinaNet": detection.retinanet_resnet50_fpn,
    "RetinaNet, frozen norms": detection.retinanet_resnet50_fpn,
    "Faster R-CNN MobileNet": functools.partial(
        detection.fasterrcnn_mobilenet_v3_large_fpn, **_LOW
    ),
    "SSDlite": detection.ssdlite320_mobilenet_v3_large,
}
TRAINED = [*MODELS][:4]


def sizes(name: str) -> list[Size]:
    return [LARGE] if name == "SSDlite" or "frozen" in name else [LARGE, SMALL]


@functools.cache
def _inputs(size: Size, device: torch.device) -> tuple[Tensor, dict[str, Tensor]]:
    image, boxes, labels, masks = (tensor.to(device) for tensor in scene(size))
    return image / 255, {"boxes": boxes, "labels": labels + 1, "masks": masks.byte()}


@torch.no_grad()
def calibrate(model: nn.Module, image: Tensor, least: int) -> None:
    """Without statistics in its batch norms, a random backbone's features explode or vanish."""
    backbone = model.get_submodule("backbone")
    for module in backbone.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
    batch = model.eval().get_submodule("transform")([image, image.flip(2)])[0].tensors
    backbone.train()(batch)
    if isinstance(model, detection.RetinaNet):  # as when trained, few of its scores should pass
        logits = model.eval().head([*backbone(batch).values()])["cls_logits"]
        model.score_thresh = logits.flatten().topk(5000).values[-1].sigmoid().item()
    found = len(model.eval()([image])[0]["boxes"])
    assert found >= least, f"only {found} detections, which would flatter the steps"


def _freeze(model: nn.Module) -> None:
    """As torchvision does for a pretrained ResNet: its norms, its stem and its first stage."""
    body = model.get_submodule("backbone.body")
    for name, module in [*body.named_modules()]:
        if isinstance(module, nn.BatchNorm2d):
            frozen = FrozenBatchNorm2d(module.num_features)
            frozen.load_state_dict(module.state_dict())
            body.set_submodule(name, frozen)
    for name, weight in body.named_parameters():
        weight.requires_grad_(name.startswith(("layer2", "layer3", "layer4")))


def build(name: str, size: Size) -> nn.Module:
    torch.manual_seed(0)
    resizing = {} if name == "SSDlite" else {"min_size": min(size)}
    model = MODELS[name](weights_backbone=None, **resizing)
    calibrate(model, scene(size).image / 255, least=100)
    if "frozen" in name:
        _freeze(model)
    return model


@torch.no_grad()
def predict(model: nn.Module, size: Size) -> Any:
    return model.eval()([_inputs(size, next(model.parameters()).device)[0]])


def train(model: nn.Module, size: Size) -> None:
    image, target = _inputs(size, next(model.parameters()).device)
    torch.manual_seed(0)
    model.zero_grad()
    torch.stack([*model.train()([image], [target]).values()]).sum().backward()


def script(model: nn.Module, size: Size) -> Callable[[], Any]:
    return functools.partial(predict, detops_torch.jit.script(model.eval()), size)
