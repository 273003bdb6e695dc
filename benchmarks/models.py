"""Times whole detectors, stock and converted, and the share of the steps that detops replaces.

    python -m benchmarks.models [regular expression] [--device cuda]

Weights are random. Score thresholds are lowered until every model reports its most detections.
"""

import argparse
import contextlib
import copy
import re
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torchvision.models import detection

import detops_torch

from .inputs import HEIGHT, WIDTH, generator, proposals
from .measure import figure, median_milliseconds, table_head, table_row

UNTRAINED = {"weights": None, "weights_backbone": None}
MODELS: dict[str, Callable[[], nn.Module]] = {
    "Mask R-CNN ResNet-50": partial(
        detection.maskrcnn_resnet50_fpn, box_score_thresh=0.0115, **UNTRAINED
    ),
    "Faster R-CNN MobileNet": partial(
        detection.fasterrcnn_mobilenet_v3_large_fpn, box_score_thresh=0.0115, **UNTRAINED
    ),
    "SSDlite": partial(detection.ssdlite320_mobilenet_v3_large, **UNTRAINED),
}
# Pooling, NMS with the filtering around it, matching, mask targets and pasting.
STEPS = [
    "rpn.filter_proposals",
    "rpn.assign_targets_to_anchors",
    "roi_heads.assign_targets_to_proposals",
    "roi_heads.box_roi_pool.forward",
    "roi_heads.mask_roi_pool.forward",
    "roi_heads.postprocess_detections",
    "postprocess_detections",
    "transform.postprocess",
]


@contextlib.contextmanager
def labelled_steps(model: nn.Module) -> Iterator[None]:
    with contextlib.ExitStack() as patches:
        for step in STEPS:
            path, _, method = step.rpartition(".")
            with contextlib.suppress(AttributeError):
                owner = model.get_submodule(path)
                labelled = torch.profiler.record_function("step")(getattr(owner, method))
                patches.enter_context(mock.patch.object(owner, method, labelled))
        yield


def share_of_steps(model: nn.Module, run: Callable[[], Any]) -> float:
    """The labelled steps, and any RoIAlign outside them: its backward, and the mask targets."""

    def counts(event: Any) -> bool:
        return event.name == "step" or ("::" in event.name and "roi_align" in event.name)

    def within_counted(event: Any) -> bool:
        return event is not None and (counts(event) or within_counted(event.cpu_parent))

    with labelled_steps(model), torch.profiler.profile() as profile:
        start = time.perf_counter()
        run()
        seconds = time.perf_counter() - start
    events = [e for e in profile.events() if counts(e) and not within_counted(e.cpu_parent)]
    return sum(event.cpu_time_total for event in events) / 1e6 / seconds


@torch.no_grad()
def calibrate(model: nn.Module, image: Tensor, least: int = 100) -> None:
    """Without statistics in its batch norms, a random backbone's features explode or vanish."""
    backbone = model.get_submodule("backbone")
    for module in backbone.modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = None
    batch = model.eval().get_submodule("transform")([image, image.flip(2)])[0].tensors
    backbone.train()(batch)
    found = len(model.eval()([image])[0]["boxes"])
    assert found >= least, f"only {found} detections, which would flatter the steps"


def step(model: nn.Module, image: Tensor, target: dict[str, Tensor] | None) -> None:
    torch.manual_seed(0)
    with torch.set_grad_enabled(target is not None):
        output = model.train(target is not None)([image], target and [target])
    if target is not None:
        torch.stack([*output.values()]).sum().backward()


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.models", description="Times detectors.")
    parser.add_argument("models", nargs="?", default="", help="a regular expression; default: all")
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    options = parser.parse_args()
    device = options.device
    torch.manual_seed(0)
    image, count = torch.rand(3, HEIGHT, WIDTH, generator=generator()), 20
    target = {
        "boxes": proposals(10 * count)[:count, 1:],
        "labels": torch.randint(1, 81, (count,)),
        "masks": torch.randint(2, (count, HEIGHT, WIDTH), dtype=torch.uint8),
    }
    image, target = image.to(device), {key: value.to(device) for key, value in target.items()}
    cases: list[tuple[str, dict[str, Tensor] | None]] = [(name, None) for name in MODELS]
    cases.insert(1, ("Mask R-CNN ResNet-50", target))
    print(table_head("Model", "Stock, ms", "Converted, ms", "Ratio", "Steps, stock", "Converted"))
    for name, wanted in cases:
        if not re.search(options.models, name):
            continue
        stock = MODELS[name]().to(device)
        calibrate(stock, image)
        models = {"stock": stock, "converted": detops_torch.convert(copy.deepcopy(stock))}
        runs = {side: partial(step, model, image, wanted) for side, model in models.items()}
        if device == "cuda":  # the first steps load kernels and choose convolutions
            median_milliseconds(runs, device, rounds=2, patience_seconds=60)
        times = median_milliseconds(runs, device, 3 if device == "cpu" else 15, patience_seconds=15)
        cells = [f"{name}, {'training step' if wanted else 'inference'}"]
        cells += [figure(times[side]) for side in models]
        cells.append(figure(times["stock"] / times["converted"], "x"))
        for side in models:  # the profile has the time of the CPU alone
            cells.append(
                f"{share_of_steps(models[side], runs[side]):.1%}" if device == "cpu" else ""
            )
        print(table_row(*cells), flush=True)


if __name__ == "__main__":
    main()
