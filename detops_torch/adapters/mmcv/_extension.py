"""`mmcv._ext`. Its kernels are declared family by family."""

import functools
from collections.abc import Callable
from typing import Any

from ..._switch.extensions import Extension

# Training logs print these versions.
EXTENSION = Extension(
    "mmcv._ext",
    get_compiler_version=lambda: "n/a (detops)",
    get_compiling_cuda_version=lambda: "n/a (detops)",
)
kernel = EXTENSION.kernel


def composed(*operators: str) -> Callable[[Any], Any]:
    """Declares a kernel that mmcv has only for CUDA, and that we build from other operators.

    On CUDA, a compiled mmcv keeps its own kernel, which is faster.
    """

    def declare(ours: Any) -> Any:
        @functools.wraps(ours)
        def unless_compiled(*args: Any, **options: Any) -> Any:
            is_cuda = any(getattr(value, "is_cuda", False) for value in [*args, *options.values()])
            return NotImplemented if is_cuda and EXTENSION.is_compiled else ours(*args, **options)

        return kernel(*operators)(unless_compiled)

    return declare


def corrected(*operators: str) -> Callable[[Any], Any]:
    """Declares a kernel that differs on purpose from mmcv's. A compiled mmcv keeps its own."""
    return (lambda ours: ours) if EXTENSION.is_compiled else kernel(*operators)
