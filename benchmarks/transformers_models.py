"""Times whole transformers detectors, stock and converted, and finds their peak memory in training.

    python -m benchmarks.transformers_models

Weights are random, and perturbed so that the sampling offsets spread as trained ones do.
"""

import copy
import importlib
import os
import resource
from functools import partial
from typing import Any

import torch
from torch import nn

import detops_torch

from .inputs import generator
from .measure import figure, in_new_process, median_milliseconds, table_head, table_row

os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
SIZES = {"Deformable DETR ResNet-50": (800, 1066), "RT-DETR ResNet-50": (640, 640)}


def build(name: str) -> nn.Module:
    library: Any = importlib.import_module("transformers")
    torch.manual_seed(0)
    if name.startswith("RT-DETR"):
        model = library.RTDetrForObjectDetection(library.RTDetrConfig())
    else:
        backbone = library.ResNetConfig(out_features=["stage2", "stage3", "stage4"])
        config = library.DeformableDetrConfig(backbone_config=backbone)
        model = library.DeformableDetrForObjectDetection(config)
    for key, parameter in model.named_parameters():
        if key.endswith(("sampling_offsets.weight", "attention_weights.weight")):
            nn.init.normal_(parameter, std=0.1)
    return model


def step(model: nn.Module, size: tuple[int, int], trains: bool) -> Any:
    image = torch.rand(1, 3, *size, generator=generator())
    boxes = 0.2 + 0.3 * torch.rand(20, 4, generator=generator())
    labels = [{"class_labels": torch.arange(20) % 2, "boxes": boxes}] if trains else None
    with torch.set_grad_enabled(trains):
        output = model.train(trains)(image, labels=labels)
    if trains:
        output.loss.backward()
        model.zero_grad()
    return output


def peak_megabytes(name: str, converted: bool) -> float:
    """Of a process that does nothing else."""
    model = build(name)
    step(detops_torch.convert(model) if converted else model, SIZES[name], True)
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000


def main() -> None:
    def print_row(title: str, stock: float, converted: float) -> None:
        cells = title, figure(stock), figure(converted), figure(stock / converted, "x")
        print(table_row(*cells), flush=True)

    print(table_head("Model", "Stock", "Converted", "Ratio"))
    # First, because a new process starts with its parent's peak.
    for name in SIZES:
        peaks = [in_new_process(peak_megabytes, name, converted) for converted in (False, True)]
        print_row(f"{name}, peak memory in training, MB", *peaks)
    for name, size in SIZES.items():
        stock = build(name)
        models = {"stock": stock, "converted": detops_torch.convert(copy.deepcopy(stock))}
        boxes = [step(model, size, False).pred_boxes for model in models.values()]
        torch.testing.assert_close(*boxes, rtol=0, atol=1e-3)
        for trains in (False, True):
            runs = {side: partial(step, model, size, trains) for side, model in models.items()}
            times = median_milliseconds(runs, "cpu", 3 if trains else 7, patience_seconds=60)
            print_row(f"{name}, {'training step' if trains else 'inference'}, ms", *times.values())


if __name__ == "__main__":
    main()
