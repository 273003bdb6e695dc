"""Finds the torch that detops will run with."""

import json
import subprocess
import sys
from typing import NamedTuple

_PROBE = """
import importlib.metadata, importlib.util, json
folder = importlib.util.find_spec("torch").submodule_search_locations[0]
print(json.dumps([folder, importlib.metadata.version("torch")]))
"""


class Torch(NamedTuple):
    folder: str
    version: str

    @property
    def minor_version(self) -> str:
        return ".".join(self.version.split(".")[:2])


def find_torch() -> Torch | None:
    """None if there is none yet, or under uv, whose builds cannot see the target environment."""
    # pip hides the target environment from a build through environment variables; -E ignores them.
    for flags in ([], ["-E"]):
        probe = subprocess.run([sys.executable, *flags, "-c", _PROBE], capture_output=True)
        if probe.returncode == 0:
            return Torch(*json.loads(probe.stdout.splitlines()[-1]))
    return None
