"""Draws the README's chart: python -m benchmarks.chart out/benchmark.json docs/images/speed.png"""

import json
import sys
from pathlib import Path

from matplotlib import pyplot

from .measure import figure


def main(source: str, destination: str) -> None:
    """Every row that has another library to compare with, the weak ones included."""
    report = json.loads(Path(source).read_text())
    ratios: dict[str, dict[int, float]] = {}
    for row in report["results"]:
        if row["ratio"] and not row["baseline"].startswith("our "):
            other = "" if row["baseline"] == "torchvision" else f" ({row['baseline']})"
            ratios.setdefault(row["row"] + other, {})[row["threads"]] = row["ratio"]
    names = sorted(ratios, key=lambda name: ratios[name][1])

    chart, axes = pyplot.subplots(figsize=(8.5, 0.27 * len(names) + 1), layout="constrained")
    for threads, shift, label in ((2, 0.21, "two threads"), (1, -0.21, "one thread")):
        values = [ratios[name][threads] for name in names]
        places = [i + shift for i in range(len(names))]
        bars = axes.barh(places, [value - 1 for value in values], 0.42, left=1, label=label)
        axes.bar_label(bars, [figure(value, "x") for value in values], padding=2, fontsize=7)
    every = [ratio for row in ratios.values() for ratio in row.values()]
    axes.set(xscale="log", xlim=(min(1, *every) / 1.5, 2 * max(every)), ylim=(-1, len(names)))
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set_xlabel("Times as fast as torchvision, or the library named, on the CPU")
    axes.xaxis.set_major_formatter("{x:,.0f}")
    axes.legend(title="Both sides may use", loc="lower right", frameon=False)
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(destination, dpi=100)


if __name__ == "__main__":
    main(*sys.argv[1:])
