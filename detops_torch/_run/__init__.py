"""`detops run`: a program under `install`, with every Python that it starts.

This process becomes the program's own, with this folder on PYTHONPATH. So `sitecustomize.py`
reaches those Pythons too, and nothing is imported before the program asks for it.
"""

import os
import shutil
import signal
import sys
from pathlib import Path
from typing import NoReturn

from .._switch import tally
from . import summary

EXCLUDE_VARIABLE, INCLUDE_VARIABLE = "DETOPS_RUN_EXCLUDE", "DETOPS_RUN_INCLUDE"


def _search_path() -> str:
    """An environment that is not activated has its commands beside its Python."""
    own, folders = str(Path(sys.executable).parent), os.get_exec_path()
    return os.pathsep.join(folders if folders[:1] == [own] else [own, *folders])


def _command(word: str) -> str | None:
    """The executable that `word` names, unless it is something for Python to run."""
    if word.startswith("-") or word.endswith(".py") or Path(word, "__main__.py").exists():
        return None
    if Path(word).is_file():
        return shutil.which(os.path.abspath(word))
    return shutil.which(word, path=_search_path())


def run(program: list[str], exclude: list[str], include: list[str], quiet: bool) -> NoReturn:
    """`program` is what would follow `python`, or a command and its arguments."""
    folders = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    if tally.FILE_VARIABLE not in os.environ:  # within another `run`, that one sums up
        if not quiet:
            but = f", except for {', '.join(exclude)}" if exclude else ""
            print(f"detops is on{but}. A summary follows when the program ends.", file=sys.stderr)
        summary.start(quiet)
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
    for variable, names in (EXCLUDE_VARIABLE, exclude), (INCLUDE_VARIABLE, include):
        environment[variable] = " ".join([*names, os.environ.get(variable, "")])
    if command := _command(program[0]):
        environment["PATH"] = _search_path()  # for the `python` that a shell script starts
        for ignored_by_python in (signal.SIGPIPE, signal.SIGXFSZ):
            signal.signal(ignored_by_python, signal.SIG_DFL)
        try:
            # Python finds its environment from the path in its first argument.
            os.execve(command, [command, *program[1:]], environment)
        except OSError as error:
            sys.exit(
                f"detops cannot run {command}: {error.strerror}. A script must end in .py, or "
                "start with a line like #!/bin/sh that names a program on this machine."
            )
    os.execve(sys.executable, [sys.executable, *program], environment)
