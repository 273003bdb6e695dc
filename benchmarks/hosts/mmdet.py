"""Models of mmdetection and mmrotate, from the configs in their packages."""

import importlib.util
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .scene import LARGE, SMALL, Size, calibrate, scene

MODELS = {
    "Mask R-CNN": "mmdet::mask_rcnn/mask-rcnn_r50_fpn_1x_coco.py",
    "RetinaNet": "mmdet::retinanet/retinanet_r50_fpn_1x_coco.py",
    "RTMDet-s": "mmdet::rtmdet/rtmdet_s_8xb32-300e_coco.py",
    "Faster R-CNN, DCNv2": "mmdet::dcnv2/faster-rcnn_r50-mdconv-c3-c5_fpn_1x_coco.py",
    "DyHead": "mmdet::dyhead/atss_r50_fpn_dyhead_1x_coco.py",
    "DINO": "mmdet::dino/dino-4scale_r50_8xb2-12e_coco.py",
}
if importlib.util.find_spec("mmrotate"):
    MODELS["Oriented R-CNN"] = "mmrotate::oriented_rcnn/oriented-rcnn-le90_r50_fpn_1x_dota.py"
TRAINED = [*MODELS][:4]
_OUTPUTS = {
    r"retina_cls": (-6.5, 1.0),
    r"atss_cls|cls_branches": (-5.5, 1.0),
    r"rtm_cls": (-10.0, 1.5),
    r"rtm_reg": (3.0, 1.0),
    r"(rpn|fc|retina|atss)_reg|reg_branches\.\d\.4": (0.0, 0.2),
}


def config_of(path: str) -> Any:
    package, _, relative = path.partition("::")
    folder = Path(importlib.import_module(package).__path__[0], ".mim", "configs")
    return importlib.import_module("mmengine").Config.fromfile(folder / relative)


def sizes(name: str) -> list[Size]:
    return [LARGE, SMALL]


def build(name: str, size: Size) -> Any:
    path = MODELS.get(name, name)
    package = path.partition("::")[0]
    importlib.import_module(f"{package}.utils").register_all_modules()
    torch.manual_seed(0)
    config = config_of(path).model
    config.backbone.init_cfg = None  # which names weights to download
    model = importlib.import_module(f"{package}.registry").MODELS.build(config)
    importlib.import_module("mmengine").MMLogger.get_current_instance().setLevel("ERROR")
    model.init_weights()
    calibrate(model, lambda: predict(model, size), _OUTPUTS)
    return model


def _batch(model: Any, size: Size, training: bool) -> Any:
    from mmdet.structures import DetDataSample
    from mmdet.structures.bbox import HorizontalBoxes
    from mmdet.structures.mask import BitmapMasks
    from mmengine.structures import InstanceData

    image, corners, labels, masks = scene(size)
    boxes = HorizontalBoxes(corners.clone())
    if "RBbox" in repr(model.train_cfg):  # an overlap of rotated boxes
        boxes = boxes.convert_to("rbox")
    sample = DetDataSample(metainfo={"img_shape": size, "ori_shape": size, "scale_factor": (1, 1)})
    sample.gt_instances = InstanceData(bboxes=boxes, labels=labels)
    if getattr(model, "with_mask", False):
        sample.gt_instances.masks = BitmapMasks(masks.numpy(), *size)
    return model.data_preprocessor({"inputs": [image], "data_samples": [sample]}, training)


@torch.no_grad()
def predict(model: Any, size: Size) -> dict[str, Tensor]:
    (sample,) = model.eval()(**_batch(model, size, False), mode="predict")
    return {key: getattr(value, "tensor", value) for key, value in sample.pred_instances.items()}


def train(model: Any, size: Size) -> Tensor:
    torch.manual_seed(0)
    model.zero_grad()
    loss = model.parse_losses(model.train()(**_batch(model, size, True), mode="loss"))[0]
    loss.backward()
    return loss.detach()
