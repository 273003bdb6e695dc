"""Runs a command under one of compute-sanitizer's tools, and fails on a fault in our kernels.

python scripts/compute_sanitizer.py memcheck python tests/samples.py cuda
"""

import os
import re
import subprocess
import sys
from collections.abc import Iterable, Iterator

_PREFIX = "========="


def reports(lines: Iterable[str]) -> Iterator[str]:
    """The tool ends each report with a line that has only its prefix. Other output is echoed."""
    report = ""
    for line in lines:
        if not line.startswith(_PREFIX):
            print(line, end="")
        elif line.strip() != _PREFIX:
            report += line
        else:
            yield report
            report = ""
    yield report


def is_ours(report: str) -> bool:
    """Goes by the frames on the device. The host's name us for torch's sorts too, which we call."""
    return re.search(r"^=+ +(at|Device Frame:) .*detops::", report, re.MULTILINE) is not None


def main(tool: str, *command: str) -> int:
    # initcheck must see torch's kernels too, or what they wrote would count as unwritten. But
    # CUB's sorts read padding that nothing wrote, so there the reports are judged one by one.
    if tool == "initcheck":
        options = ["--print-limit", "0", "--show-backtrace", "device"]
    else:
        options = ["--print-limit", "20", "--kernel-name", "kns=detops", "--error-exitcode", "1"]
    # Without torch's caching allocator, every tensor has bounds of its own.
    environment = os.environ | {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"}
    ours = 0
    with subprocess.Popen(
        ["compute-sanitizer", "--tool", tool, *options, *command],
        env=environment,
        stdout=subprocess.PIPE,
        text=True,
    ) as process:
        for report in reports(process.stdout or ()):
            ours += is_ours(report)
            if tool != "initcheck" or (is_ours(report) and ours <= 20):
                print(report)
    print(f"{tool}: {ours} reports name a kernel of detops")
    return int(process.returncode != 0 or ours > 0)


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
