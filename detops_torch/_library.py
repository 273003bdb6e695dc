"""Loads libdetops, once it is known to fit the running torch."""

import json
import os
import sys
from pathlib import Path

import torch

PACKAGE = Path(__file__).resolve().parent
_REBUILD = "pip install --force-reinstall --no-deps --no-cache-dir <detops' source folder or URL>"


def _read_build() -> dict[str, str]:
    try:
        return json.loads((PACKAGE / "share" / "detops" / "build.json").read_text())
    except FileNotFoundError:
        raise ImportError(
            f"{PACKAGE} is a source folder that has not been built. Run `make build` beside it, "
            "or start Python elsewhere to use an installed detops."
        ) from None


def _leading(version: str | None, parts: int) -> str:
    return ".".join((version or "").split(".")[:parts])


def _check_fits(build: dict[str, str]) -> None:
    minor = _leading(build["torch"], 2)
    if minor != _leading(torch.__version__, 2):
        raise ImportError(
            f"detops was built for torch {build['torch']}, but torch {torch.__version__} is "
            f"running. Rebuild it with `{_REBUILD}`, "
            f"or go back with `pip install 'torch=={minor}.*'`."
        )
    if build["cuda"] and _leading(build["cuda"], 1) != _leading(torch.version.cuda, 1):
        raise ImportError(
            f"detops was built with CUDA {build['cuda']}, but the running torch has "
            f"{torch.version.cuda or 'none'}. Rebuild it with `{_REBUILD}`."
        )


BUILD = _read_build()
_check_fits(BUILD)

_FILE_NAME = "libdetops.dylib" if sys.platform == "darwin" else "libdetops.so"
# The tests substitute builds of their own: the CUDA emulator, and the sanitized library.
LIBRARY = Path(os.environ.get("DETOPS_LIBRARY", PACKAGE / "lib" / _FILE_NAME))
torch.ops.load_library(str(LIBRARY))

_parent_has_threads = False


def _before_fork() -> None:
    global _parent_has_threads
    _parent_has_threads = torch.ops.detops._started_threads()


def _after_fork() -> None:
    """Once our kernels have started OpenMP's threads, torch would wait for them in a child too."""
    if _parent_has_threads:
        torch.set_num_threads(1)


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
