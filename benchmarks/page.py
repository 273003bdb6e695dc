"""Writes the tables and the charts of docs/performance.md from the benchmark's JSON.

    python -m benchmarks.page

A table stands between `<!-- table: NAMES -->` and `<!-- end -->`. NAMES are modules of `rows`, or
one of the tables in SPECIAL.
"""

import re
from collections.abc import Callable, Iterator
from pathlib import Path

from .chart import draw, draw_models
from .measure import table_head, table_row
from .results import Result, has_peer, load_results, ratio

ROOT = Path(__file__).parents[1]
PAGE = ROOT / "docs" / "performance.md"
RECYCLED_BYTES = 4 << 20  # the least that a recycled block has


def rounded(value: float) -> str:
    """Two digits, which is as much as two runs agree on."""
    return f"{float(f'{value:.2g}'):,g}"


def _title(result: Result) -> str:
    name = re.sub(r"^\w+", r"`\g<0>`", result["row"])
    return re.sub(r"(?<=\d) x (?=\d)", " \N{MULTIPLICATION SIGN} ", name)


def _speeds(results: list[Result]) -> Iterator[str]:
    yield table_head("Call", "ms", "Beside", "Two threads", "One")
    for result in results:
        ratios = [f"{rounded(ratio(result, setting))}x" for setting in ("2 threads", "1 thread")]
        time = rounded(result["ms"]["2 threads"]["detops"])
        yield table_row(_title(result), time, result["baseline"], *ratios)


def _fresh_memory(results: list[Result]) -> Iterator[str]:
    yield table_head("Call", "Repeated", "No recycling", "First call")
    for result in filter(has_peer, results):
        if result["result_bytes"] >= RECYCLED_BYTES:
            settings = "2 threads", "no recycling", "first call"
            yield table_row(_title(result), *(f"{rounded(ratio(result, s))}x" for s in settings))


def _formats(results: list[Result]) -> Iterator[str]:
    yield table_head("Call", "Format", "Times as long")
    for result in results:
        times = result["ms"]["2 threads"]
        for name in result["variants"]:
            if (slowdown := times[name] / times["detops"]) >= 1.25:
                yield table_row(_title(result), name, rounded(slowdown))


def _runtimes(results: list[Result]) -> Iterator[str]:
    yield table_head("Call", "The faster of the two", "Two threads")
    for result in results:
        times = result["ms"]["2 threads"]
        if rivals := [name for name in ("onnxruntime", "OpenVINO") if name in times]:
            best = min(rivals, key=times.get)
            if best != result["baseline"]:
                yield table_row(_title(result), best, f"{rounded(times[best] / times['detops'])}x")


SPECIAL: dict[str, Callable[[list[Result]], Iterator[str]]] = {
    "fresh memory": _fresh_memory,
    "formats": _formats,
    "runtimes": _runtimes,
}


def with_tables(page: str, results: list[Result]) -> str:
    def fill(match: re.Match[str]) -> str:
        if match[2] in SPECIAL:
            lines = SPECIAL[match[2]](results)
        else:
            lines = _speeds(
                [r for name in match[2].split() for r in results if r["family"] == name]
            )
        return "\n".join([match[1], "", *lines, "", match[3]])

    return re.sub(r"(<!-- table: (.*?) -->).*?(<!-- end -->)", fill, page, flags=re.DOTALL)


if __name__ == "__main__":
    PAGE.write_text(with_tables(PAGE.read_text(), load_results()))
    draw(load_results(), ROOT / "docs" / "images" / "speed.png")
    draw_models(PAGE.read_text(), ROOT / "docs" / "images" / "models.png")
