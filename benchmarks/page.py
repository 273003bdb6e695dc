"""Writes the manual's tables and charts from the results in recorded/.

    python -m benchmarks.page

A table stands between `<!-- table: KIND NAMES -->` and `<!-- end -->`. TABLES has the kinds.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from .chart import draw_models, draw_operators
from .measure import table_head, table_row
from .results import RECYCLED_BYTES, Result, has_peer, ratio, recorded

ROOT = Path(__file__).parents[1]
PAGES = ROOT / "README.md", ROOT / "docs" / "performance.md"
HEADLINES = [
    ("torchvision", "Mask R-CNN, frozen norms", "[torchvision](docs/torchvision.md)"),
    ("detectron2", "Mask R-CNN", "[detectron2](docs/detectron2.md)"),
    ("mmdet", "Mask R-CNN", "[mmdetection](docs/mmdetection.md)"),
    ("transformers", "Deformable DETR", "[transformers](docs/transformers.md)"),
    ("ultralytics", "YOLO11m", "[Ultralytics](docs/ultralytics.md)"),
]
RUNTIMES = {"installed": "PyTorch with detops", "torch": "Stock PyTorch"}


def rounded(value: float) -> str:
    """Two digits, which is as much as two runs agree on. A loss never rounds up to 1."""
    return f"{float(f'{min(value, 0.99) if value < 1 else value:.2g}'):,g}"


def _text(name: str) -> str:
    return re.sub(r"(?<=\d) x (?=\d)", " \N{MULTIPLICATION SIGN} ", name)


def _title(result: Result) -> str:
    return _text(re.sub(r"^\w+", r"`\g<0>`", result["row"]))


def _gain(result: Result, side: str = "installed", setting: str = "repeated") -> str:
    times = result["ms"][setting]
    return f"{rounded(times['stock'] / times[side])}x" if side in times else ""


def _size(result: Result) -> str:
    return _text("{:,} x {:,}".format(*result["size"]))


def _at_full_size(host: str, name: str) -> list[Result]:
    """A model's prediction, and its training step if it has one."""
    results = [result for result in recorded(host) if result["row"] == name]
    return [result for result in results if result["size"] == results[0]["size"]]


def _family(name: str) -> str:
    return name.partition(",")[0]


def _headline() -> Iterator[str]:
    yield table_head("Library", "Model", "Prediction", "Training step")
    for host, name, link in HEADLINES:
        gains = [*map(_gain, _at_full_size(host, name)), "not timed"]
        yield table_row(link, _family(name), *gains[:2])


def _models(host: str) -> Iterator[str]:
    results = recorded(host)
    ways = {"installed": "`install`", "converted": "`convert`", "scripted": "TorchScript"}
    sides = [side for side in ways if side in results[0]["ms"]["repeated"]]
    yield table_head("Model", "Work", "Image", "Stock, ms", *(ways[side] for side in sides))
    for result in results:
        time, gains = rounded(result["ms"]["repeated"]["stock"]), (_gain(result, s) for s in sides)
        yield table_row(result["row"], result["work"], _size(result), time, *gains)


def _fresh_models(*hosts: str) -> Iterator[str]:
    peaks = "Peak MB, stock", "Under `install`", "Without recycling"
    yield table_head("Model", "Work", "First call", "No recycling", *peaks)
    for result in (result for host in hosts for result in recorded(host) if result["peak_mb"]):
        gains = _gain(result, setting="first call"), _gain(result, "no recycling", "third call")
        megabytes = map(rounded, result["peak_mb"].values())
        yield table_row(result["row"], result["work"], *gains, *megabytes)


def _times_of_runtimes() -> dict[str, float]:
    times = recorded("runtimes")[0]["ms"]["repeated"]
    order = sorted(times.keys() - {"converted"}, key=times.get)
    return {RUNTIMES.get(side, side): times[side] for side in order}


def _dense_layers() -> Iterator[str]:
    times = _times_of_runtimes()
    yield table_head("Runs in", "ms", "Times as long")
    for name, time in times.items():
        yield table_row(name, rounded(time), f"{rounded(time / times[RUNTIMES['installed']])}x")


def _pairs(script: str) -> Iterator[str]:
    yield table_head("Call", "ms", "Beside", "Times as fast")
    for result in recorded(script):
        time, gain = result["ms"]["repeated"]["detops"], ratio(result, "repeated")
        yield table_row(
            _text(result["row"]), rounded(time), result["baseline"], f"{rounded(gain)}x"
        )


def _operators(*families: str) -> Iterator[str]:
    yield table_head("Call", "ms", "Beside", "Two threads", "One")
    for result in (
        r for family in families for r in recorded("operators") if r["family"] == family
    ):
        ratios = [f"{rounded(ratio(result, setting))}x" for setting in ("2 threads", "1 thread")]
        time = rounded(result["ms"]["2 threads"]["detops"])
        yield table_row(_title(result), time, _text(result["baseline"]), *ratios)


def _fresh_memory() -> Iterator[str]:
    yield table_head("Call", "Repeated", "No recycling", "First call")
    for result in filter(has_peer, recorded("operators")):
        if result["result_bytes"] >= RECYCLED_BYTES:
            settings = "2 threads", "no recycling", "first call"
            yield table_row(_title(result), *(f"{rounded(ratio(result, s))}x" for s in settings))


def _formats() -> Iterator[str]:
    yield table_head("Call", "Format", "Times as long")
    for result in recorded("operators"):
        times = result["ms"]["2 threads"]
        for name in result["variants"]:
            if (slowdown := times[name] / times["detops"]) >= 1.25:
                yield table_row(_title(result), name, rounded(slowdown))


def _runtimes() -> Iterator[str]:
    yield table_head("Call", "The faster of the two", "Two threads")
    for result in recorded("operators"):
        times = result["ms"]["2 threads"]
        if rivals := [name for name in ("onnxruntime", "OpenVINO") if name in times]:
            best = min(rivals, key=times.get)
            if best != result["baseline"]:
                yield table_row(_title(result), best, f"{rounded(times[best] / times['detops'])}x")


TABLES: dict[str, Callable[..., Iterator[str]]] = {
    "headline": _headline,
    "models": _models,
    "fresh-models": _fresh_models,
    "dense-layers": _dense_layers,
    "pairs": _pairs,
    "operators": _operators,
    "fresh-operators": _fresh_memory,
    "formats": _formats,
    "runtimes": _runtimes,
}


def with_tables(page: str) -> str:
    def fill(match: re.Match[str]) -> str:
        kind, *names = match[2].split()
        return "\n".join([match[1], "", *TABLES[kind](*names), "", match[3]])

    return re.sub(r"(<!-- table: (.*?) -->).*?(<!-- end -->)", fill, page, flags=re.DOTALL)


def main() -> None:
    for page in PAGES:
        page.write_text(with_tables(page.read_text()))
    images = ROOT / "docs" / "images"
    draw_operators(recorded("operators"), images / "speed.png")
    shown = [(host, name) for host, name, _ in HEADLINES]
    shown.insert(1, ("torchvision", "RetinaNet, frozen norms"))
    gains = {f"{_family(n)}, {host}": _gain(_at_full_size(host, n)[0]) for host, n in shown}
    times = {name: f"{rounded(time)} ms" for name, time in _times_of_runtimes().items()}
    draw_models(gains, times, images / "models.png")


if __name__ == "__main__":
    main()
