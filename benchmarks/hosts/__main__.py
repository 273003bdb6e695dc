"""Times a library's whole models: stock, with its adapter installed, and converted as well.

    python -m benchmarks.hosts mmdet | detectron2 | ultralytics [regular expression]

Stock mmdet needs a compiled mmcv.
"""

import argparse
import importlib
import re
from functools import partial

import detops_torch

from ..measure import figure, median_milliseconds, table_head, table_row


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.hosts", description=__doc__)
    parser.add_argument("host", choices=["mmdet", "detectron2", "ultralytics"])
    parser.add_argument("models", nargs="?", default="", help="a regular expression")
    parser.add_argument("--rounds", type=int, default=7)
    options = parser.parse_args()
    host = importlib.import_module(f".{options.host}", __package__)
    adapter = getattr(detops_torch.adapters, host.ADAPTER)

    def prepare(side: str) -> None:
        (adapter.uninstall if side == "stock" else adapter.install)()

    print(table_head("Model", "Stock, ms", "Installed", "Converted too"))
    for name in filter(re.compile(options.models).search, host.MODELS):
        adapter.install()
        stock = host.build(name, host.SIZE)
        converted = detops_torch.convert(host.build(name, host.SIZE))
        for title, step in ("prediction", host.predict), ("training step", host.train):
            if step is None:
                continue
            sides = {"stock": stock, "installed": stock, "converted": converted}
            calls = {side: partial(step, model, host.SIZE) for side, model in sides.items()}
            for side, call in calls.items():  # a first call pays for more
                prepare(side)
                call()
            times = median_milliseconds(calls, "cpu", options.rounds, 20, 0.5, prepare)
            before, *after = times.values()
            gains = [f"{before / time:.2f}x" for time in after]
            print(table_row(f"{name}, {title}", figure(before), *gains), flush=True)


if __name__ == "__main__":
    main()
