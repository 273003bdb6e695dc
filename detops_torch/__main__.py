"""Prints what a bug report needs. With `check`, it also tests every operator on this machine."""

import argparse
import importlib.metadata
import platform
import re
import sys

import torch

from ._check.samples import all_samples
from ._check.table import check
from ._library import BUILD, LIBRARY, gpu_obstacle


def _installed(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _describe_gpu(index: int) -> str:
    gpu = torch.cuda.get_device_properties(index)
    return f"{gpu.name} ({gpu.major}.{gpu.minor})"


def _report() -> dict[str, object]:
    # Only the current GPU is tried, since trying one takes some of its memory.
    obstacle = gpu_obstacle(None) if torch.cuda.is_available() else "no GPU"
    return {
        "detops": BUILD["detops"],
        "library": LIBRARY,
        "built against torch": BUILD["torch"] or "none",
        "running torch": torch.__version__,
        "torchvision": _installed("torchvision"),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "compiler": BUILD["compiler"],
        "instruction set": torch.ops.detops._instruction_set(),
        "threads": torch.get_num_threads(),
        "built with CUDA": BUILD["cuda"] or "no",
        "CUDA kernels": obstacle or "can run",
        "CUDA architectures": BUILD["cuda_architectures"] or "none",
        "GPUs": ", ".join(map(_describe_gpu, range(torch.cuda.device_count()))) or "none",
    }


def _print_report() -> None:
    for name, value in _report().items():
        print(f"{name + ':':<21}{value}", flush=True)


def _main() -> None:
    parser = argparse.ArgumentParser("python -m detops_torch", description=__doc__)
    about = (
        "Compares each GPU with the CPU, or with none, the CPU's vector kernels with its baseline."
    )
    command = parser.add_subparsers(dest="command").add_parser(
        "check", help=about, description=about
    )
    command.add_argument(
        "operators", nargs="?", default="", help="a regular expression; default: all"
    )
    command.add_argument(
        "--timeout", type=float, default=120, help="seconds that one trial may take"
    )
    options = parser.parse_args()
    if options.command is None:
        return _print_report()

    known = list(all_samples("cpu"))
    try:
        names = list(filter(re.compile(options.operators).search, known))
    except re.error as error:
        command.error(f"{options.operators!r} is not a regular expression: {error}")
    if not names:
        command.error(f"no operator matches; they are: {', '.join(known)}")
    _print_report()
    sys.exit(0 if check(names, options.timeout) else 1)


if __name__ == "__main__":
    _main()
