"""Times each row beside its peers. `benchmarks.page` turns the JSON into the manual's tables."""

import argparse
import sys
from pathlib import Path
from typing import Any

import torch

from .fresh import time_fresh_calls
from .measure import (
    Load,
    Row,
    check,
    figure,
    in_new_process,
    median_milliseconds,
    memory_floor,
    table_head,
    table_row,
)
from .results import RECYCLED_BYTES, Report
from .rows import rows_matching


def _repeated(row: Row, options: argparse.Namespace) -> dict[str, Any]:
    baseline = row.baseline()[0]
    if options.baseline_only:
        row.peers = {name: call for name, call in row.peers.items() if name == baseline}
        row.yardsticks = {name: call for name, call in row.yardsticks.items() if name == baseline}
    others = {name: call for name, call in {**row.peers, **row.yardsticks}.items() if call}
    result = check(row)
    calls = {"detops": row.ours, "floor": memory_floor(row.inputs, result)}
    return {
        "baseline": baseline,
        "result_bytes": result.nbytes,
        "ms": median_milliseconds(calls | others | row.variants, options.device, options.rounds),
        "variants": list(row.variants),
    }


def _measure(name: str, options: argparse.Namespace) -> dict[str, Any]:
    family, build = rows_matching()[name]
    result: dict[str, Any] = {"family": family}
    times: dict[str, dict[str, float]] = {}
    for threads in options.threads:
        torch.set_num_threads(threads)
        result |= _repeated(build(Load(options.device)), options)
        times[f"{threads} thread{'s' * (threads > 1)}"] = result["ms"]
    if options.fresh and result["result_bytes"] >= RECYCLED_BYTES:
        times |= in_new_process(time_fresh_calls, name, threads, options.rounds)
    return result | {"row": name, "ms": times}


def _print(result: dict[str, Any]) -> None:
    for setting, times in result["ms"].items():
        ours, baseline = times["detops"], times.get(result["baseline"])
        rest = [f"{side} {figure(time)}" for side, time in times.items() if side != "detops"]
        ratio = figure(baseline and baseline / ours, "x")
        print(table_row(result["row"], setting, figure(ours), ratio, ", ".join(rest)), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description="Times detops and peers.")
    parser.add_argument("rows", nargs="?", default="", help="a regular expression; default: all")
    parser.add_argument("--threads", type=int, nargs="+", default=[1, 2])
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    parser.add_argument("--rounds", type=int, default=7, help="turns that each call gets")
    parser.add_argument("--baseline-only", action="store_true", help="leave the other peers out")
    parser.add_argument(
        "--fresh",
        action="store_true",
        help="for large results, also time a first call, and calls without recycled memory",
    )
    parser.add_argument("--json", type=Path, help="also write the results here")
    options = parser.parse_args()
    chosen = rows_matching(options.rows)
    if not chosen:
        parser.error("no row matches; the rows are:\n" + "\n".join(rows_matching()))

    print(table_head("Row", "Setting", "detops, ms", "Ratio", "Beside, ms"))
    report, failed = Report(options.json, options.device), False
    for name in chosen:
        try:
            result = _measure(name, options)
        except (AssertionError, RuntimeError) as error:
            print(f"{name} FAILED: {error}", file=sys.stderr)
            failed = True
            continue
        _print(result)
        report.add(**result)
    sys.exit(failed)


if __name__ == "__main__":
    main()
