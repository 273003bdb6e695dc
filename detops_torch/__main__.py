"""Prints what a bug report needs, tests the operators, or runs a program on detops."""

import argparse
import re
import sys

from ._report import report
from ._run import run

_CHECK = "Compares each GPU with the CPU, or with none, the CPU's vector kernels with its baseline."
_RUN = (
    "Runs an unchanged program, and the processes that it starts, with detops under mmcv, "
    "detectron2 and Ultralytics. A command is one on the PATH, such as torchrun or yolo."
)


def _check(command: argparse.ArgumentParser, pattern: str, timeout: float) -> None:
    from ._check.samples import all_samples
    from ._check.table import check

    known = list(all_samples("cpu", with_rle=True))
    try:
        names = list(filter(re.compile(pattern).search, known))
    except re.error as error:
        command.error(f"{pattern!r} is not a regular expression: {error}")
    if not names:
        command.error(f"no operator matches; they are: {', '.join(known)}")
    sys.exit(0 if check(names, timeout) else 1)


def _main() -> None:
    parser = argparse.ArgumentParser("python -m detops_torch", description=__doc__)
    commands = parser.add_subparsers(dest="command")
    checking = commands.add_parser("check", help=_CHECK, description=_CHECK)
    checking.add_argument(
        "operators", nargs="?", default="", help="a regular expression; default: all"
    )
    checking.add_argument(
        "--timeout", type=float, default=120, help="seconds that one trial may take"
    )
    usage = "%(prog)s (script.py | -m module | command) [arguments ...]"
    running = commands.add_parser("run", help=_RUN, description=_RUN, usage=usage)

    # What follows `run` is the program's, so argparse must not read it.
    if sys.argv[1:2] == ["run"] and sys.argv[2:3] not in ([], ["-h"], ["--help"]):
        run(sys.argv[2:])
    options = parser.parse_args()
    if options.command == "run":
        running.error("name a script, a module or a command")
    elif options.command == "check":
        _check(checking, options.operators, options.timeout)
    else:
        print(report())


if __name__ == "__main__":
    _main()
