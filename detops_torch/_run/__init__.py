"""`python -m detops_torch run`: a program, with the adapters of the libraries that it imports.

This process becomes the program's own, with this folder on PYTHONPATH. So `sitecustomize.py`
reaches every Python that the program starts too, and nothing is imported before it asks.
"""

import os
import shutil
import sys
from pathlib import Path
from typing import NoReturn


def run(program: list[str]) -> NoReturn:
    """`program` is what would follow `python`, or a command on the PATH and its arguments."""
    folders = filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")])
    environment = {**os.environ, "PYTHONPATH": os.pathsep.join(folders)}
    first = program[0]
    # The Python of an environment that is not activated has its commands beside it.
    places = os.pathsep.join([str(Path(sys.executable).parent), *os.get_exec_path()])
    is_python = first.startswith("-") or Path(first).is_file() or first.endswith(".py")
    if not is_python and (command := shutil.which(first, path=places)):
        os.execve(command, program, environment)
    os.execve(sys.executable, [sys.executable, *program], environment)
