"""Models of detectron2, from the configs of its model zoo."""

import importlib
from typing import Any

import torch
from torch import Tensor

from .scene import LARGE, SMALL, Size, calibrate, scene

MODELS = {
    "Mask R-CNN": "COCO-InstanceSegmentation/mask_rcnn_R_50_FPN_1x.yaml",
    "RetinaNet": "COCO-Detection/retinanet_R_50_FPN_1x.yaml",
}
TRAINED = [*MODELS]
_OUTPUTS = {r"head\.cls_score": (-6.5, 1.0), r"deltas|bbox_pred": (0.0, 0.2)}


def sizes(name: str) -> list[Size]:
    return [LARGE, SMALL]


def build(name: str, size: Size, *options: object) -> Any:
    config = importlib.import_module("detectron2.model_zoo").get_config(MODELS.get(name, name))
    config.merge_from_list(["MODEL.DEVICE", "cpu", *options])
    torch.manual_seed(0)
    model = importlib.import_module("detectron2.modeling").build_model(config)
    calibrate(model, lambda: predict(model, size), _OUTPUTS)
    return model


@torch.no_grad()
def predict(model: Any, size: Size) -> dict[str, Tensor]:
    fields = model.eval()([{"image": scene(size).image}])[0]["instances"].get_fields()
    return {key: getattr(value, "tensor", value) for key, value in fields.items()}


def train(model: Any, size: Size) -> Tensor:
    from detectron2.structures import BitMasks, Boxes, Instances, RotatedBoxes
    from detectron2.utils.events import EventStorage

    image, corners, labels, masks = scene(size)
    boxes = Boxes(corners)
    if type(getattr(model, "proposal_generator", None)).__name__ == "RRPN":
        sides = corners[:, 2:] - corners[:, :2]
        boxes = RotatedBoxes(torch.cat([boxes.get_centers(), sides, 20.0 * labels[:, None]], 1))
    objects = Instances(size, gt_boxes=boxes, gt_classes=labels, gt_masks=BitMasks(masks))
    torch.manual_seed(0)
    model.zero_grad()
    with EventStorage():
        loss: Any = sum(model.train()([{"image": image, "instances": objects}]).values())
    loss.backward()
    return loss.detach()
