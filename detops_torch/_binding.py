"""Finds the binding for the running torch, and compiles one if the package has none.

The kernels fit every torch. The binding, which registers them as operators, fits one minor version.
"""

import fcntl
import hashlib
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path
from typing import IO

import torch

_SUFFIX = ".dylib" if sys.platform == "darwin" else ".so"
_OLDEST = (2, 11)


def kernel_library(package: Path) -> Path:
    return package / "lib" / f"libdetops_kernels{_SUFFIX}"


def _series(version: str) -> tuple[int, ...]:
    return tuple(map(int, re.findall(r"\d+", version)[:2]))


def _is_release(version: str) -> bool:
    return re.fullmatch(r"[\d.]+(\+.*)?", version) is not None


def _fits(built_for: str, running: str) -> bool:
    """Releases of one series share an ABI. Nightly and vendors' builds promise nothing."""
    both_released = _is_release(built_for) and _is_release(running)
    return built_for == running or (both_released and _series(built_for) == _series(running))


def ready_binding(package: Path, built_for: list[str]) -> Path | None:
    running = str(torch.__version__)
    if _series(running) < _OLDEST:
        raise ImportError(f"detops needs torch 2.11 or newer, but torch {running} is running")
    if not any(_fits(version, running) for version in built_for):
        return None
    series = "-{}.{}".format(*_series(running)) if len(built_for) > 1 else ""
    return package / "lib" / f"libdetops{series}{_SUFFIX}"


def _cache_folder(sources: Path) -> Path:
    digest = hashlib.sha256(f"{torch.version.git_version} {platform.machine()}".encode())
    for path in sorted(sources.rglob("*.*")):
        digest.update(path.read_bytes())
    user_cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    root = os.environ.get("DETOPS_CACHE_DIR") or os.path.join(user_cache, "detops")
    if root.startswith("~/.cache"):
        raise _cannot_compile("this user has no home. Set DETOPS_CACHE_DIR to a writable folder.")
    return Path(root).absolute() / f"torch-{torch.__version__}-{digest.hexdigest()[:16]}"


def _cannot_compile(obstacle: str) -> ImportError:
    return ImportError(
        f"detops has no ready binding for torch {torch.__version__}, and cannot compile one: "
        f"{obstacle}\nMend that, or install a release of detops that knows this torch."
    )


def _compile(package: Path, sources: Path, output: Path) -> None:
    given, torch_folder = os.environ.get("CXX", "").strip() or "c++", Path(torch.__path__[0])
    compiler = [given] if shutil.which(given) else shlex.split(given)  # like "ccache g++"
    if not shutil.which(compiler[0]):
        raise _cannot_compile(f"{compiler[0]} was not found. Install a C++20 compiler, or set CXX.")
    if not (torch_folder / "include" / "torch" / "library.h").is_file():
        raise _cannot_compile(f"torch's headers are missing from {torch_folder / 'include'}.")
    headers = [sources, package / "include", torch_folder / "include"]
    headers.append(torch_folder / "include" / "torch" / "csrc" / "api" / "include")
    flags = "-std=c++20 -O1 -DNDEBUG -w -ffp-contract=off -fPIC -shared -fvisibility=hidden"
    command = [
        *compiler,
        *flags.split(),
        *(f"-I{folder}" for folder in headers),
        *map(str, sorted(sources.glob("*.cpp"))),
        *(f"-L{folder / 'lib'}" for folder in (package, torch_folder)),
        *("-ldetops_kernels", "-lc10", "-ltorch_cpu", "-o", str(output)),
    ]
    print(
        f"detops: compiling its binding for torch {torch.__version__} into {output.parent}. "
        "This happens once, and takes up to a minute.",
        file=sys.stderr,
    )
    try:
        process = subprocess.run(command, capture_output=True, text=True, errors="replace")
    except OSError as error:
        raise _cannot_compile(f"{error}. Set CXX to a C++20 compiler.") from error
    if process.returncode != 0 or not output.exists():
        raise _cannot_compile(
            f"`{shlex.join(command)}` failed with status {process.returncode}. It needs a C++20 "
            f"compiler and 2 GB of memory.\n{process.stderr[:3000]}"
        )


def _wait_for(lock: IO[str]) -> None:
    """The system releases the lock if its holder is killed."""
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        print("detops: waiting for another process to build the binding.", file=sys.stderr)
        fcntl.flock(lock, fcntl.LOCK_EX)


def compiled_binding(package: Path) -> Path:
    """The binding in the user's cache. If several processes miss it, only one compiles it."""
    sources = package / "share" / "detops" / "binding"
    binding = _cache_folder(sources) / f"libdetops{_SUFFIX}"
    try:
        if binding.exists():
            return binding
        binding.parent.mkdir(parents=True, exist_ok=True)
        with open(binding.with_name("lock"), "a") as lock:
            _wait_for(lock)
            if not binding.exists():
                # Renamed when it is whole. The compiler of a killed process may still be writing.
                partial = binding.with_name(f"{os.getpid()}.partial")
                _compile(package, sources, partial)
                partial.replace(binding)
    except OSError as error:
        raise _cannot_compile(f"{error}. Set DETOPS_CACHE_DIR to a writable folder.") from error
    return binding
