"""The summary of `run`, from the file in which all the program's processes count."""

import contextlib
import os
import sys
import tempfile

from .._switch import tally

_QUIET = "quiet-"


def _write(path: str) -> None:
    with contextlib.suppress(OSError), open(path, "rb") as file:  # someone else may have been first
        os.remove(path)
        if _QUIET not in os.path.basename(path):
            print(tally.summary(tally.read(file.read())), file=sys.__stderr__, flush=True)


def write_if_first_process() -> None:
    """Runs as a Python program exits, so that the summary comes before the shell's prompt."""
    path = os.environ.get(tally.FILE_VARIABLE, "")
    if os.path.basename(path).startswith(f"detops-{os.getpid()}-"):
        _write(path)


def start(quiet: bool) -> None:
    """Makes the file, and a watcher for a program that is killed or is not Python."""
    descriptor, path = tempfile.mkstemp(prefix=f"detops-{os.getpid()}-{_QUIET * quiet}")
    with open(descriptor, "wb") as file:
        file.truncate(tally.SIZE)
    os.environ[tally.FILE_VARIABLE] = path

    # The program inherits one end of the pipe, so the other sees it end.
    ended, running = os.pipe()
    os.set_inheritable(running, True)
    if child := os.fork():
        os.waitpid(child, 0)
        return os.close(ended)
    try:
        os.setsid()  # out of the way of the terminal's signals
        if os.fork() == 0:  # a second fork, so that the watcher is not the program's child
            for unused in (0, 1, running):
                with contextlib.suppress(OSError):
                    os.close(unused)
            os.read(ended, 1)
            _write(path)
    finally:
        os._exit(0)
