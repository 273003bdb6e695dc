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

native = ctypes.CDLL(str(LIBRARY))
native.detops_gpu_obstacle.restype = ctypes.c_char_p
native.detops_override.restype = ctypes.c_char_p
native.detops_openmp_in_doubt.restype = ctypes.c_bool


def gpu_obstacle(index: int | None) -> str:
    """Why the kernels cannot run on a GPU, and what to do about it. Empty if they can.

    None is the current GPU.
    """
    return (native.detops_gpu_obstacle(-1 if index is None else index) or b"").decode()


def _after_fork() -> None:
    """Our operators call torch's, which would wait for threads that the child lacks."""
    if native.detops_openmp_in_doubt():
        torch.set_num_threads(1)


# See Note [Forks] in the C++ source.
os.register_at_fork(before=native.detops_stop_openmp, after_in_child=_after_fork)
