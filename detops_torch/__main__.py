"""Prints what a bug report needs, tests the operators, or runs a program on detops."""

import argparse
import re
import sys

# The `detops` command runs this file without the package, so that `run` need not import torch.
# Whatever needs the package is therefore imported by its full name, and only when it is used.
from ._run import run

_CHECK = "Compares each GPU with the CPU, or with none, the CPU's vector kernels with its baseline."
_RUN = (
    "Runs an unchanged program on detops, with the processes that it starts. "
    "A command is one on the PATH, such as torchrun or yolo."
)


def _check(command: argparse.ArgumentParser, pattern: str, timeout: float) -> None:
    from detops_torch._check.samples import all_samples
    from detops_torch._check.table import check

    known = list(all_samples("cpu", with_rle=True))
    try:
        names = list(filter(re.compile(pattern).search, known))
    except re.error as error:
        command.error(f"{pattern!r} is not a regular expression: {error}")
    if not names:
        command.error(f"no operator matches; they are: {', '.join(known)}")
    sys.exit(0 if check(names, timeout) else 1)


def _run(command: argparse.ArgumentParser, words: list[str]) -> None:
    """Our options come first. The rest is the program's, so argparse must not see it."""
    ours = 0
    while ours < len(words) and words[ours].startswith(("--", "-h")):
        ours += 2 if words[ours] in ("--exclude", "--include") else 1
    options, program = command.parse_args(words[:ours]), words[ours:]
    if not program:
        command.error("name a script, a module or a command")
    exclude, include = (
        [name for names in given for name in names.split(",")]
        for given in (options.exclude, options.include)
    )
    if exclude or include:
        from detops_torch._switch.install import checked_names, checked_options

        try:
            checked_names(exclude)
            checked_options(include)
        except ValueError as error:
            command.error(str(error))
    run(program, exclude, include, options.quiet)


def main() -> None:
    parser = argparse.ArgumentParser("detops", description=__doc__)
    commands = parser.add_subparsers(dest="command")
    checking = commands.add_parser("check", help=_CHECK, description=_CHECK)
    checking.add_argument(
        "operators", nargs="?", default="", help="a regular expression; default: all"
    )
    checking.add_argument(
        "--timeout", type=float, default=120, help="seconds that one trial may take"
    )
    usage = "%(prog)s [options] (script.py | -m module | command) [arguments ...]"
    running = commands.add_parser(
        "run", help=_RUN, description=_RUN, usage=usage, allow_abbrev=False
    )
    running.add_argument("--quiet", action="store_true", help="print no first line and no summary")
    running.add_argument(
        "--exclude",
        action="append",
        default=[],
        metavar="NAMES",
        help="libraries or operators that stay as they are, with commas between them",
    )
    running.add_argument(
        "--include",
        action="append",
        default=[],
        metavar="NAMES",
        help="DCNv2, to stand in for its extension `_ext` too",
    )

    if sys.argv[1:2] == ["run"]:
        _run(running, sys.argv[2:])
    options = parser.parse_args()
    if options.command == "check":
        _check(checking, options.operators, options.timeout)
    else:
        from detops_torch._report import report

        print(report())


if __name__ == "__main__":
    main()
