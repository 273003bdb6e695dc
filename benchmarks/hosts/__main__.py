"""Times a library's whole models: stock, and under install().

    python -m benchmarks.hosts mmdet | detectron2 | ultralytics [regular expression]

Stock mmdet needs a compiled mmcv.
"""

import argparse
import importlib
import re
from functools import partial

import detops_torch

from ..measure import figure, median_milliseconds, switch_for, table_head, table_row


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
        for title, step in ("prediction", host.predict), ("training step", host.train):
            if step is None:
                continue
            calls = dict.fromkeys(["stock", "installed"], partial(step, model, host.SIZE))
            for side, call in calls.items():  # a first call pays for more
                switch_for(side)
                call()
            times = median_milliseconds(calls, "cpu", options.rounds, 20, 0.5, switch_for)
            before, after = times.values()
            print(
                table_row(f"{name}, {title}", figure(before), f"{before / after:.2f}x"), flush=True
            )


if __name__ == "__main__":
    main()
