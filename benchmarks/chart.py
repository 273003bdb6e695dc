"""Draws the README's chart: python -m benchmarks.chart out/benchmark.json docs/images/speed.png"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

from .measure import figure


def main(source: str, destination: str) -> None:
    report = json.loads(Path(source).read_text())
    rows = [
        row
        for row in report["results"]
        if row["threads"] == 2 and row["target"] and row["baseline"] == "torchvision"
    ]
    rows.sort(key=lambda row: row["ratio"])
    chart, axes = pyplot.subplots(figsize=(7.5, 4.6), layout="constrained")
    bars = axes.barh([row["row"] for row in rows], [row["ratio"] - 1 for row in rows], left=1)
    axes.bar_label(bars, [figure(row["ratio"], "x") for row in rows], padding=3)
    axes.set(xscale="log", xlim=(1, 3 * rows[-1]["ratio"]))
    axes.set_xlabel(
        f"Times faster than torchvision, on two CPU threads ({report['instruction_set']})"
    )
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(destination, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
