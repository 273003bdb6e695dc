"""Loads libdetops, which registers the operators."""

import ctypes
import json
import os
import sys
from pathlib import Path

import torch

if sys.platform == "win32":
    raise ImportError("detops does not support Windows. Use it under WSL 2 instead.")

from . import _binding

PACKAGE = Path(__file__).resolve().parent


def _read_build() -> dict[str, str]:
    try:
        return json.loads((PACKAGE / "share" / "detops" / "build.json").read_text())
    except FileNotFoundError:
        raise ImportError(
            f"{PACKAGE} is a source folder that has not been built. Run `make build` beside it, "
            "or start Python elsewhere to use an installed detops."
        ) from None


def _find_library() -> Path:
    # The tests substitute builds of their own: the CUDA emulator, and the sanitized library.
    if "DETOPS_LIBRARY" in os.environ:
        return Path(os.environ["DETOPS_LIBRARY"])
    if ready := _binding.ready_binding(PACKAGE, BUILD["torch"].split()):
        return ready
    # A cached binding serves several environments, so it names the kernels without a path.
    ctypes.CDLL(str(_binding.kernel_library(PACKAGE)))
    cached = _binding.compiled_binding(PACKAGE)
    try:
        ctypes.CDLL(str(cached))
    except OSError as error:
        raise ImportError(f"{error}. Delete {cached.parent}, and detops builds it anew.") from error
    return cached


BUILD = _read_build()
LIBRARY = _find_library()
torch.ops.load_library(str(LIBRARY))


def gpu_obstacle(index: int | None) -> str:
    """Why the kernels cannot run on a GPU, and what to do about it. Empty if they can.

    None is the current GPU.
    """
    ask = ctypes.CDLL(str(LIBRARY)).detops_gpu_obstacle
    ask.restype = ctypes.c_char_p
    return (ask(-1 if index is None else index) or b"").decode()


_parent_has_threads = False


def _before_fork() -> None:
    global _parent_has_threads
    _parent_has_threads = torch.ops.detops._started_threads()


def _after_fork() -> None:
    """Once our kernels have started OpenMP's threads, torch would wait for them in a child too."""
    if _parent_has_threads:
        torch.set_num_threads(1)


os.register_at_fork(before=_before_fork, after_in_child=_after_fork)
