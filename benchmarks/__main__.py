import argparse
import importlib
import itertools
import json
import pkgutil
import platform
import re
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from . import rows
from .measure import Row, check, figure, median_milliseconds, memory_floor

COLUMNS = ["Row", "Threads", "detops, ms", "Floor, ms", "Baseline, ms", "Ratio", "Target"]
COLUMNS += ["Fastest other, ms", "detops in other formats, ms"]


def all_rows() -> dict[str, Callable[[str], Row]]:
    found: dict[str, Callable[[str], Row]] = {}
    for module in pkgutil.iter_modules(rows.__path__, f"{rows.__name__}."):
        found |= importlib.import_module(module.name).ROWS
    return found


def measure(row: Row, options: argparse.Namespace) -> dict[str, Any]:
    others = {**row.peers, **row.yardsticks}
    baseline = next(iter(others))
    if options.baseline_only:
        others = {baseline: others[baseline]}
        row.peers = {name: call for name, call in row.peers.items() if name == baseline}
    peers = {name: call for name, call in others.items() if call is not None}
    calls = {"detops": row.ours, "floor": memory_floor(row.inputs, check(row))}
    times = median_milliseconds(calls | peers | row.variants, options.device, options.rounds)
    return {
        "detops_ms": times["detops"],
        "floor_ms": times["floor"],
        "baseline": baseline,
        "ratio": times[baseline] / times["detops"] if baseline in times else None,
        "target": row.target if options.device == "cpu" else None,
        "peers_ms": {name: times[name] for name in peers},
        "variants_ms": {name: times[name] for name in row.variants},
    }


def cells(result: dict[str, Any]) -> list[str]:
    def listed(times: list[tuple[str, float]]) -> str:
        return ", ".join(f"{name} {figure(time)}" for name, time in times)

    others, baseline = dict(result["peers_ms"]), result["baseline"]
    baseline_ms = others.pop(baseline, None)
    return [
        result["row"],
        str(result["threads"]),
        figure(result["detops_ms"]),
        figure(result["floor_ms"]),
        f"{baseline} {figure(baseline_ms) or 'unavailable'}",
        figure(result["ratio"], "x"),
        figure(result["target"], "x"),
        listed(sorted(others.items(), key=lambda other: other[1])[:1]),
        listed(list(result["variants_ms"].items())),
    ]


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Times detops and peers.")
    parser.add_argument("rows", nargs="?", default="", help="a regular expression; default: all")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each call gets")
    parser.add_argument("--baseline-only", action="store_true", help="leave the other peers out")
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    chosen = {name: make for name, make in all_rows().items() if re.search(options.rows, name)}
    if not chosen:
        parser.error(f"no row matches; the rows are: {', '.join(all_rows())}")

    print("|", " | ".join(COLUMNS), "|\n" + "|---" * len(COLUMNS) + "|")
    report: dict[str, Any] = {
        "device": torch.cuda.get_device_name() if options.device == "cuda" else platform.machine(),
        "instruction_set": torch.ops.detops._instruction_set(),
        "torch": torch.__version__,
        "results": [],
    }
    failed = False
    for (name, make_row), threads in itertools.product(chosen.items(), options.threads):
        torch.set_num_threads(threads)
        try:
            result = {"row": name, "threads": threads} | measure(make_row(options.device), options)
        except (AssertionError, RuntimeError) as error:
            print(f"{name} FAILED: {error}", file=sys.stderr)
            failed = True
            continue
        print("|", " | ".join(cells(result)), "|", flush=True)
        report["results"].append(result)
        if options.json:  # after each row, so that a run that is cut short keeps them
            options.json.parent.mkdir(parents=True, exist_ok=True)
            options.json.write_text(json.dumps(report, indent=1) + "\n")
    sys.exit(failed)


if __name__ == "__main__":
    main()
