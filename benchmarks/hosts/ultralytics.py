"""Models of Ultralytics, through its predictor."""

import importlib
from typing import Any

import torch
from torch import Tensor

from .scene import SMALL, Size, calibrate, scene

MODELS = {
    "YOLO11n": ("yolo11n.yaml", {}),
    "YOLO11n, at validation's threshold": ("yolo11n.yaml", {"conf": 0.001}),
    "YOLO11m": ("yolo11m.yaml", {}),
    "YOLOv8m": ("yolov8m.yaml", {}),
    "YOLO11n-seg, 10 masks": ("yolo11n-seg.yaml", {"max_det": 10}),
    "YOLO11n-seg, 100 masks": ("yolo11n-seg.yaml", {"max_det": 100}),
    "YOLO11n-seg, 100 retina masks": ("yolo11n-seg.yaml", {"max_det": 100, "retina_masks": True}),
}
TRAINED = ()


def sizes(name: str) -> list[Size]:
    return [(480, 640)] if MODELS[name][1] else [(480, 640), SMALL]


def build(name: str, size: Size) -> Any:
    path, options = MODELS.get(name, (name, {}))
    torch.manual_seed(0)
    model = importlib.import_module("ultralytics").YOLO(path)
    model.overrides.update(options, verbose=False, device="cpu", imgsz=max(size))
    network = model.model.eval()
    fixed = {key: value.clone() for key, value in network.state_dict().items() if "dfl" in key}
    with torch.no_grad():
        image = scene(size).image[None] / 255
        calibrate(network, lambda: network(image), {r"cv3\.\d\.2$": (-20.0, 5.0)})
    network.load_state_dict(fixed, strict=False)
    return model


def predict(model: Any, size: Size) -> dict[str, Tensor]:
    (result,) = model.predict(scene(size).image.permute(1, 2, 0).contiguous().numpy())
    parts = {key: getattr(result, key) for key in ("boxes", "masks", "keypoints", "obb")}
    return {key: part.data for key, part in parts.items() if part is not None}
