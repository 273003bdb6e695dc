"""Runs every row from one box to ten times its usual size, for time and for peak memory.

    python -m benchmarks.growth [regular expression]

A cell is our time in ms. Below the usual size, the baseline's time over ours follows in brackets.
From there on, the megabytes by which the process grew beyond the result. It needs Linux.
"""

import ctypes
import re
import sys
from pathlib import Path

import detops_torch

from .measure import Call, Load, figure, median_milliseconds, table_head, table_row, verdict
from .rows import rows_matching

SMALLER = {"One": 0, "A hundredth": 0.01, "A tenth": 0.1}


def _peak_kilobytes() -> int:
    return int(re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def _scratch_megabytes(call: Call) -> float:
    detops_torch.empty_cache()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # the peak starts again from here
    before = _peak_kilobytes()
    result_bytes = call().nbytes
    return max(0, (_peak_kilobytes() - before) / 1024 - result_bytes / 2**20)


def main() -> None:
    print(table_head("Row", *SMALLER, "Usual", "Ten times", "Growth"))
    for name, (_, build) in rows_matching("".join(sys.argv[1:])).items():
        cells, times = [name], []
        for scale in SMALLER.values():
            row = build(Load(scale=scale))
            cells.append(verdict(row.ours, next(iter(row.peers.values()), None)))
        for scale in (1, 10):
            ours = build(Load(scale=scale)).ours
            scratch = _scratch_megabytes(ours)
            times.append(median_milliseconds({name: ours}, "cpu", 3, 1)[name])
            cells.append(f"{figure(times[-1])}, {scratch:.0f} MB")
        print(table_row(*cells, figure(times[1] / times[0], "x")), flush=True)


if __name__ == "__main__":
    main()
