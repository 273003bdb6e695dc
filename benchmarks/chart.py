"""Draws the manual's chart, for `benchmarks.page`."""

from collections import defaultdict
from pathlib import Path

from matplotlib import pyplot

from .results import Result, has_peer, ratio

SETTINGS = {"2 threads": ("two threads each", 0.17), "1 thread": ("one thread each", -0.17)}


def draw(results: list[Result], destination: Path) -> None:
    """A line per operator and a dot per row, for every row that is set beside another library."""
    by_operator = defaultdict(list)
    for result in filter(has_peer, results):
        by_operator[result["row"].split()[0].rstrip(",")].append(result)
    names = sorted(
        by_operator, key=lambda name: max(ratio(r, "1 thread") for r in by_operator[name])
    )

    chart, axes = pyplot.subplots(figsize=(7.5, 0.19 * len(names) + 1), layout="constrained")
    for setting, (label, shift) in SETTINGS.items():
        dots = [(ratio(r, setting), i + shift) for i, n in enumerate(names) for r in by_operator[n]]
        axes.scatter([x for x, _ in dots], [y for _, y in dots], 16, label=label, zorder=2)
    axes.set(xscale="log", ylim=(-1, len(names)))
    axes.set_yticks(range(len(names)), names, fontsize=8)
    axes.set_xlabel("Times as fast as the usual library, on the CPU. A dot is a shape")
    axes.xaxis.set_major_formatter("{x:,g}")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.grid(color="0.92")
    axes.legend(loc="lower right")
    axes.spines[["top", "right"]].set_visible(False)
    chart.savefig(destination, dpi=110)
