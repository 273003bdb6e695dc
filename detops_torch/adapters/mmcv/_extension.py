"""`mmcv._ext`. Its kernels are declared family by family."""

from ..._switch.extensions import Extension

# Training logs print these versions.
EXTENSION = Extension(
    "mmcv._ext",
    get_compiler_version=lambda: "n/a (detops)",
    get_compiling_cuda_version=lambda: "n/a (detops)",
)
kernel = EXTENSION.kernel
