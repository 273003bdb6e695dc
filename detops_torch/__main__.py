"""Prints what a bug report needs. With `check`, it also tests every operator on this machine."""

import argparse
import re
import sys

from ._check.samples import all_samples
from ._check.table import check
from ._report import report


def _main() -> None:
    parser = argparse.ArgumentParser("python -m detops_torch", description=__doc__)
    about = (
        "Compares each GPU with the CPU, or with none, the CPU's vector kernels with its baseline."
    )
    command = parser.add_subparsers(dest="command").add_parser(
        "check", help=about, description=about
    )
    command.add_argument(
        "operators", nargs="?", default="", help="a regular expression; default: all"
    )
    command.add_argument(
        "--timeout", type=float, default=120, help="seconds that one trial may take"
    )
    options = parser.parse_args()
    if options.command is None:
        return print(report())

    known = list(all_samples("cpu", with_rle=True))
    try:
        names = list(filter(re.compile(options.operators).search, known))
    except re.error as error:
        command.error(f"{options.operators!r} is not a regular expression: {error}")
    if not names:
        command.error(f"no operator matches; they are: {', '.join(known)}")
    sys.exit(0 if check(names, options.timeout) else 1)


if __name__ == "__main__":
    _main()
