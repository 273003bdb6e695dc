"""Times a library's whole models: stock, and under install().

    python -m benchmarks.hosts mmdet | detectron2 | ultralytics [regular expression]

Stock mmdet needs a compiled mmcv. Without one, its side gets detops' operators, but neither the
convolution nor any step.
"""

import argparse
import importlib
import re
import sys
from functools import partial

import detops_torch

from ..measure import figure, median_milliseconds, switch_for, table_head, table_row


def _switch_with_mmcv_lite(side: str) -> None:
    left_out = [] if side == "installed" else ["torch", "torchvision", "mmdet", "conv2d"]
    detops_torch.install(exclude=left_out)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.hosts", description=__doc__)
    parser.add_argument("host", choices=["mmdet", "detectron2", "ultralytics"])
    parser.add_argument("models", nargs="?", default="", help="a regular expression")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    host = importlib.import_module(f".{options.host}", __package__)

    print(table_head("Model", "Stock, ms", "Under `install`"))
    for name in filter(re.compile(options.models).search, host.MODELS):
        detops_torch.install()
        model = host.build(name, host.SIZE)
        is_lite = options.host == "mmdet" and not hasattr(sys.modules["mmcv._ext"], "__file__")
        switch = _switch_with_mmcv_lite if is_lite else switch_for
        for title, step in ("prediction", host.predict), ("training step", host.train):
            if step is None:
                continue
            calls = dict.fromkeys(["stock", "installed"], partial(step, model, host.SIZE))
            for side, call in calls.items():  # a first call pays for more
                switch(side)
                call()
            times = median_milliseconds(calls, "cpu", options.rounds, 20, 0.5, switch)
            before, after = times.values()
            print(
                table_row(f"{name}, {title}", figure(before), f"{before / after:.2f}x"), flush=True
            )


if __name__ == "__main__":
    main()
