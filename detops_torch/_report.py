"""What a bug report needs."""

import importlib.metadata
import platform

import torch

from ._library import BUILD, LIBRARY, gpu_obstacle


def _installed(distribution: str) -> str:
    try:
        return importlib.metadata.version(distribution)
    except importlib.metadata.PackageNotFoundError:
        return "not installed"


def _describe_gpu(index: int) -> str:
    gpu = torch.cuda.get_device_properties(index)
    return f"{gpu.name} ({gpu.major}.{gpu.minor})"


def _facts() -> dict[str, object]:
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


def report() -> str:
    return "\n".join(f"{name + ':':<21}{value}" for name, value in _facts().items())
