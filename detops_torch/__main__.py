"""Prints what a bug report needs."""

import importlib.metadata
import platform

import torch

from ._library import BUILD, LIBRARY


def _installed(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _report() -> dict[str, object]:
    gpus = [torch.cuda.get_device_properties(i) for i in range(torch.cuda.device_count())]
    return {
        "detops": BUILD["detops"],
        "library": LIBRARY,
        "built against torch": BUILD["torch"],
        "running torch": torch.__version__,
        "torchvision": _installed("torchvision"),
        "python": platform.python_version(),
        "platform": platform.platform(),
        "compiler": BUILD["compiler"],
        "instruction set": torch.ops.detops._instruction_set(),
        "threads": torch.get_num_threads(),
        "built with CUDA": BUILD["cuda"] or "no",
        "CUDA architectures": BUILD["cuda_architectures"] or "none",
        "GPUs": ", ".join(f"{gpu.name} ({gpu.major}.{gpu.minor})" for gpu in gpus) or "none",
    }


if __name__ == "__main__":
    for name, value in _report().items():
        print(f"{name + ':':<21}{value}")
