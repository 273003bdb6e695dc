"""Segments a photograph with a Mask R-CNN that runs on detops.

By default it trains a small model on generated discs, and finds the coins in a photograph.
With --image it runs torchvision's COCO-trained model instead.
"""

import argparse
import copy
import os
import sys
import warnings
from pathlib import Path

import discs
import numpy
import skimage.data
import torch
import torchvision
from PIL import Image, ImageOps
from torch import Tensor, nn
from torchvision.models.detection import MaskRCNN_ResNet50_FPN_Weights, maskrcnn_resnet50_fpn
from torchvision.transforms.functional import pil_to_tensor, to_pil_image

import detops_torch

CONFIDENT = 0.7
COCO = MaskRCNN_ResNet50_FPN_Weights.COCO_V1


def disc_detector(steps: int, image_side: int) -> nn.Module:
    """A stock model, with weights that were trained on detops."""
    torch.manual_seed(0)
    trained = detops_torch.convert(discs.small_mask_rcnn())
    discs.train(trained, steps)
    stock = discs.small_mask_rcnn(image_side)
    stock.load_state_dict(trained.state_dict())
    return stock


def coco_detector(weights: Path | None) -> nn.Module:
    try:
        if weights is None:
            return maskrcnn_resnet50_fpn(weights=COCO)
        model = maskrcnn_resnet50_fpn(weights_backbone=None)
        model.load_state_dict(torch.load(weights, map_location="cpu"))
    except Exception as error:
        source = weights or f"{COCO.url} (download them elsewhere and pass --weights)"
        sys.exit(f"Cannot load the weights from {source}: {str(error).partition(chr(10))[0]}")
    for module in model.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.eps = 1e-12  # the COCO weights were trained with none
    return model


def read_photograph(path: Path | None) -> Tensor:
    try:
        image = Image.open(path) if path else Image.fromarray(numpy.asarray(skimage.data.coins()))
        return pil_to_tensor(ImageOps.exif_transpose(image).convert("RGB"))
    except OSError as error:
        sys.exit(f"Cannot read the image: {error}")


def detect(model: nn.Module, photograph: Tensor) -> dict[str, Tensor]:
    with torch.no_grad():
        output = model([photograph / 255])
    found = (output[1] if isinstance(model, torch.jit.ScriptModule) else output)[0]
    return {key: values[found["scores"] > CONFIDENT] for key, values in found.items()}


def operator_milliseconds(model: nn.Module, photograph: Tensor, library: str) -> float:
    """The time that one image spends in the library's RoIAlign and NMS."""
    runs = 3
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        for _ in range(runs):
            detect(model, photograph)
    total = 0.0
    for event in profile.events():
        ours = event.name.startswith(library) and event.name.endswith(("roi_align", "nms"))
        nested = event.cpu_parent is not None and event.cpu_parent.name.startswith(library)
        total += event.cpu_time_total if ours and not nested else 0
    return total / runs / 1000


def agreement(ours: dict[str, Tensor], stock: dict[str, Tensor]) -> str:
    if len(ours["boxes"]) != len(stock["boxes"]) or len(ours["boxes"]) == 0:
        return f"it finds {len(stock['boxes'])}"
    shift = (ours["boxes"] - stock["boxes"]).abs().max()
    same = ((ours["masks"] > 0.5) == (stock["masks"] > 0.5)).double().mean()
    return f"the same count, boxes within {shift:.1g} pixels, {same:.3%} of mask pixels equal"


def draw(photograph: Tensor, found: dict[str, Tensor], names: list[str] | None) -> Image.Image:
    picture = photograph
    if len(found["boxes"]) > 0:
        hues = [
            Image.new("HSV", (1, 1), (97 * i % 256, 220, 255)) for i in range(len(found["boxes"]))
        ]
        colours = [hue.convert("RGB").getpixel((0, 0)) for hue in hues]
        labels = names and [names[label] for label in found["labels"].tolist()]
        masks = found["masks"][:, 0] > 0.5
        picture = torchvision.utils.draw_segmentation_masks(picture, masks, 0.4, colours)
        picture = torchvision.utils.draw_bounding_boxes(picture, found["boxes"], labels, colours)
    return to_pil_image(picture)


def report(stock: nn.Module, photograph: Tensor, names: list[str] | None, folder: Path) -> None:
    converted = detops_torch.convert(copy.deepcopy(stock.eval()))
    archive, picture = folder / "mask_rcnn.pt", folder / "mask_rcnn.png"
    folder.mkdir(parents=True, exist_ok=True)
    detops_torch.jit.script(converted).save(archive)
    torch.save(photograph / 255, folder / "photograph.pt")  # for examples/cpp
    found = detect(detops_torch.jit.load(archive), photograph)
    draw(photograph, found, names).save(picture)

    print(f"Found {len(found['boxes'])} objects with the scripted model {archive}; see {picture}")
    print(f"Stock torchvision on the same weights: {agreement(found, detect(stock, photograph))}")
    ours = operator_milliseconds(converted, photograph, "detops::")
    theirs = operator_milliseconds(stock, photograph, "torchvision::")
    print(f"Time in RoIAlign and NMS: detops {ours:.2f} ms, torchvision {theirs:.2f} ms")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--image", type=Path, help="a photograph for the COCO-trained model")
    parser.add_argument("--weights", type=Path, help="its state_dict; by default, downloaded")
    parser.add_argument("--steps", type=int, default=300, help="of training on discs")
    parser.add_argument("--output", type=Path, default=Path("out"), help="a folder")
    options = parser.parse_args()
    if options.weights and not options.image:
        parser.error("--weights needs --image")
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    warnings.filterwarnings("ignore", ".*(torch.jit.* is deprecated|RCNN always returns)")
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")

    photograph = read_photograph(options.image)
    if options.image:
        report(coco_detector(options.weights), photograph, COCO.meta["categories"], options.output)
        return
    if distributed := torch.distributed.is_torchelastic_launched():
        torch.distributed.init_process_group("gloo")
    model = disc_detector(options.steps, min(photograph.shape[1:]))
    if distributed:
        torch.distributed.destroy_process_group()
    if os.environ.get("RANK", "0") == "0":
        report(model, photograph, None, options.output)


if __name__ == "__main__":
    main()
