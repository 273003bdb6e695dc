"""Times whole detectors, stock, under install() and converted.

    python -m benchmarks.models [regular expression] [--device cuda]

Weights are random. Score thresholds are lowered until every model reports its most detections.
"""

import argparse
import copy
import re
import resource
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn
from torchvision.models import detection
from torchvision.ops import FrozenBatchNorm2d

import detops_torch

from .inputs import HEIGHT, WIDTH, generator, proposals
from .measure import figure, in_new_process, median_milliseconds, switch_for, table_head, table_row

UNTRAINED = {"weights": None, "weights_backbone": None}
MODELS: dict[str, Callable[[], nn.Module]] = {
    "Mask R-CNN ResNet-50": partial(
        detection.maskrcnn_resnet50_fpn, box_score_thresh=0.0115, **UNTRAINED
    ),
    "RetinaNet ResNet-50": partial(detection.retinanet_resnet50_fpn, **UNTRAINED),
    "Faster R-CNN MobileNet": partial(
        detection.fasterrcnn_mobilenet_v3_large_fpn, box_score_thresh=0.0115, **UNTRAINED
    ),
    "SSDlite": partial(detection.ssdlite320_mobilenet_v3_large, **UNTRAINED),
}
TRAINED = [*MODELS][:2]


@torch.no_grad()
def calibrate(model: nn.Module, image: Tensor, least: int = 100) -> None:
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


def freeze(model: nn.Module) -> None:
    """As torchvision does for a pretrained ResNet: its norms, its stem and its first stage."""
    body = model.get_submodule("backbone.body")
    for name, module in [*body.named_modules()]:
        if isinstance(module, nn.BatchNorm2d):
            frozen = FrozenBatchNorm2d(module.num_features).to(module.weight.device)
            frozen.load_state_dict(module.state_dict())
            body.set_submodule(name, frozen)
    for name, weight in body.named_parameters():
        weight.requires_grad_(name.startswith(("layer2", "layer3", "layer4")))


def step(model: nn.Module, image: Tensor, target: dict[str, Tensor] | None) -> None:
    torch.manual_seed(0)
    with torch.set_grad_enabled(target is not None):
        output = model.train(target is not None)([image], target and [target])
    if target is not None:
        torch.stack([*output.values()]).sum().backward()
        model.zero_grad()


def inputs() -> tuple[Tensor, dict[str, Tensor]]:
    torch.manual_seed(0)
    count = 20
    return torch.rand(3, HEIGHT, WIDTH, generator=generator()), {
        "boxes": proposals(10 * count)[:count, 1:],
        "labels": torch.randint(1, 81, (count,)),
        "masks": torch.randint(2, (count, HEIGHT, WIDTH), dtype=torch.uint8),
    }


def peak_megabytes(name: str, side: str) -> float:
    """Of a process that does nothing but three steps of fine-tuning."""
    (image, target), model = inputs(), MODELS[name]()
    freeze(model)
    for key, weight in model.state_dict().items():
        if key.endswith("bn3.weight"):  # or the features would grow with each block
            weight.fill_(0.2)
    switch_for(side)
    for _ in range(3):
        step(model, image, target)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.models", description="Times detectors.")
    parser.add_argument("models", nargs="?", default="", help="a regular expression; default: all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    device = options.device
    # First, because a new process starts with its parent's peak.
    for name in TRAINED if device == "cpu" else ():
        if re.search(options.models, name):
            stock_peak, peak = (
                in_new_process(peak_megabytes, name, side) for side in ("stock", "installed")
            )
            print(f"{name}, peak MB in fine-tuning: {stock_peak:,.0f} stock, {peak:,.0f} installed")
    image, target = inputs()
    image, target = image.to(device), {key: value.to(device) for key, value in target.items()}
    cases = [(name, "inference") for name in MODELS]
    cases += [(name, work) for work in ("fine-tuning step", "training step") for name in TRAINED]
    print(table_head("Model", "Stock, ms", "Under `install`", "Converted"))
    for name, work in cases:
        if not re.search(options.models, name):
            continue
        stock = MODELS[name]().to(device)
        calibrate(stock, image)
        wanted = None if work == "inference" else target
        if work == "fine-tuning step":
            freeze(stock)
        converted = detops_torch.convert(copy.deepcopy(stock))
        models = {"stock": stock, "installed": stock, "converted": converted}
        runs = {side: partial(step, model, image, wanted) for side, model in models.items()}
        if device == "cuda":  # the first steps load kernels and choose convolutions
            median_milliseconds(runs, device, 2, 60, prepare=switch_for)
        # Long turns, since the first call after the stock model finds the system's free pages cold.
        rounds, turn = (5, 2.0) if device == "cpu" else (15, 0.08)
        before, *after = median_milliseconds(runs, device, rounds, 15, turn, switch_for).values()
        title = f"{name}, {work}"
        print(
            table_row(title, figure(before), *(figure(before / t, "x") for t in after)), flush=True
        )


if __name__ == "__main__":
    main()
