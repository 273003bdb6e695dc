"""Draws the manual's charts, for `benchmarks.page`."""

from collections import defaultdict
from pathlib import Path

from matplotlib import pyplot

from .results import Result, has_peer, ratio

SETTINGS = {"2 threads": ("two threads each", 0.17), "1 thread": ("one thread each", -0.17)}


def draw_operators(results: list[Result], destination: Path) -> None:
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


def draw_models(gains: dict[str, str], times: dict[str, str], destination: Path) -> None:
    """Each value is a figure as the tables print it, with its unit."""
    chart, (left, right) = pyplot.subplots(1, 2, figsize=(9.5, 2.4), layout="constrained")
    left.axvline(1, color="black", linewidth=0.8)
    left.set_title("Prediction, times as fast", fontsize=10)
    right.set_title("Mask R-CNN's backbone, pyramid and RPN head", fontsize=10, loc="right")
    for axes, figures in (left, gains), (right, times):
        lengths = [float(text.rstrip("x ms").replace(",", "")) for text in figures.values()]
        colours = ["C0" if axes is left or "detops" in name else "0.7" for name in figures]
        axes.bar_label(axes.barh([*figures], lengths, color=colours), figures.values(), padding=3)
        axes.invert_yaxis()
        axes.set(xticks=[], xmargin=0.2)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    chart.savefig(destination, dpi=110)
