"""Times a library's whole models: stock, under install(), converted, and then in TorchScript.

    python -m benchmarks.models [regular expression] [--host mmdet] [--device cuda]

Stock mmdet needs a compiled mmcv. Without one, its side gets detops' operators, but neither the
convolution nor any step.
"""

import argparse
import importlib
import os
import re
import sys
import tempfile
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import torch

import detops_torch

from .hosts.scene import Size
from .measure import figure, in_new_process, median_milliseconds, seconds, switch_for
from .results import Report

HOSTS = ["torchvision", "transformers", "mmdet", "detectron2", "ultralytics"]
WORK = {"prediction": "predict", "training step": "train"}


def _module_of(host: str) -> Any:
    return importlib.import_module(f".hosts.{host}", __package__)


def _switch(model: Any, side: str) -> None:
    (detops_torch.convert if side == "converted" else detops_torch.revert)(model)
    has_mmcv_lite = "mmcv._ext" in sys.modules and not hasattr(sys.modules["mmcv._ext"], "__file__")
    if has_mmcv_lite and side != "installed":
        detops_torch.install(exclude=["torch", "torchvision", "mmdet", "conv2d"])
    else:
        switch_for(side)


def _repeated(host: Any, model: Any, work: str, size: Size, device: str) -> dict[str, float]:
    step = partial(getattr(host, WORK[work]), model, size)
    calls = dict.fromkeys(["stock", "installed", "converted"], step)
    if work == "prediction" and hasattr(host, "script"):
        _switch(model, "converted")
        calls["scripted"] = host.script(model, size)
        calls["scripted"]()  # TorchScript optimises during the second call
    for side in [*calls][:: 1 if device == "cuda" else -2]:  # one side loads kernels for the next
        _switch(model, side)
        once = seconds(calls[side], device)

    def prepare(side: str) -> None:
        _switch(model, side)
        if side == "installed":  # it follows the stock model, which leaves the free pages cold
            step()

    rounds, turn = (5, min(0.4, 3 * once)) if device == "cpu" else (15, 0.08)
    return median_milliseconds(calls, device, rounds, 6, turn, prepare)


def _in_its_own_process(host: str, path: Path, work: str, size: Size, side: str) -> list[float]:
    """The ms of the first call and of the third, and the peak MB."""
    if side == "no recycling":
        os.environ["DETOPS_RECYCLE_MB"] = "0"
    step = partial(
        getattr(_module_of(host), WORK[work]), torch.load(path, weights_only=False), size
    )
    switch_for("stock" if side == "stock" else "installed")
    first, _, third = (1000 * seconds(step, "cpu") for _ in range(3))
    # ru_maxrss would include the parent's peak.
    peak = Path("/proc/self/status").read_text().partition("VmHWM:")[2].split()[0]
    return [first, third, int(peak) / 1000]


def _fresh(host: str, model: Any, work: str, size: Size) -> tuple[dict[str, Any], dict[str, float]]:
    with tempfile.NamedTemporaryFile() as file:
        torch.save(model, file.name)
        found = {
            side: in_new_process(_in_its_own_process, host, Path(file.name), work, size, side)
            for side in ("stock", "installed", "no recycling")
        }
    first, third, peak = ({side: found[side][i] for side in found} for i in range(3))
    return {"first call": first, "third call": third}, {k: round(mb) for k, mb in peak.items()}


def _cases(host: Any, pattern: str) -> Iterator[tuple[str, Any, str, Size]]:
    for name in filter(re.compile(pattern).search, host.MODELS):
        for size in host.sizes(name):
            detops_torch.install()  # which some hosts need for their imports
            model = host.build(name, size)
            yield name, model, "prediction", size
            if name in host.TRAINED and size == host.sizes(name)[0]:
                yield name, model, "training step", size


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.models", description="Times detectors.")
    parser.add_argument("models", nargs="?", default="", help="a regular expression; default: all")
    parser.add_argument("--host", choices=HOSTS, default=HOSTS[0])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu", help="for torchvision")
    parser.add_argument(
        "--fresh",
        metavar="MODELS",
        help="for these, also find the first call, one without recycling, and the peak memory",
    )
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    if options.device == "cuda" and options.host != "torchvision":
        parser.error("only torchvision's models are timed on a GPU")
    for category in torch.jit.TracerWarning, FutureWarning:
        warnings.filterwarnings("ignore", category=category)

    host, report = _module_of(options.host), Report(options.json, options.device)
    for name, model, work, size in _cases(host, options.models):
        model = model.cuda() if options.device == "cuda" else model
        times = _repeated(host, model, work, size, options.device)
        is_chosen = options.fresh and re.search(options.fresh, name) and size == host.sizes(name)[0]
        fresh, peak = _fresh(options.host, model, work, size) if is_chosen else ({}, {})
        report.add(name, {"repeated": times, **fresh}, work=work, size=size, peak_mb=peak)
        stock = times.pop("stock")
        gains = ", ".join(f"{side} {figure(stock / time, 'x')}" for side, time in times.items())
        print(f"{name}, {work} at {size}: stock {figure(stock)} ms, {gains}", flush=True)


if __name__ == "__main__":
    main()
