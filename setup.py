"""Drives CMakeLists.txt, and installs its output inside the package."""

import os
import re
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "build_support"))

from installed_torch import OLDEST_SUPPORTED, find_torch  # noqa: E402

TORCH = find_torch()
OPTIONS = {
    "DETOPS_CUDA": "",
    "TORCH_CUDA_ARCH_LIST": "",
    "DETOPS_AVX512": "1",
    "DETOPS_DEVELOP": "0",
    "DETOPS_WERROR": "0",
}


class BuildWithCMake(build_ext):
    def run(self) -> None:
        if TORCH is None:
            sys.exit("detops is built against torch: install torch first, or allow build isolation")
        in_place = self.inplace or self.editable_mode
        build = ROOT / "build" / "develop" if in_place else Path(self.build_temp).resolve()
        package = (ROOT if in_place else Path(self.build_lib).resolve()) / "detops_torch"
        options = {name: os.environ.get(name, default) for name, default in OPTIONS.items()}
        options |= {"DETOPS_TORCH_DIR": TORCH.folder, "CMAKE_INSTALL_PREFIX": str(package)}
        # An isolated build gets its tools in a new folder each time, so the last cache is stale.
        configure = ["cmake", "-S", str(ROOT), "-B", str(build), "-G", "Ninja"]
        configure += [] if in_place else ["--fresh"]
        subprocess.run([*configure, *(f"-D{k}={v}" for k, v in options.items())], check=True)
        jobs = os.environ.get("MAX_JOBS", str(os.cpu_count()))
        subprocess.run(["cmake", "--build", build, "-j", jobs, "--target", "install"], check=True)

    def get_outputs(self) -> list[str]:
        return []

    def get_output_mapping(self) -> dict[str, str]:
        return {}


class WheelForAnyPython(bdist_wheel):
    """The library uses no Python symbol."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


setup(
    version=re.findall(r"project\(detops VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0],
    install_requires=[f"torch=={TORCH.minor_version}.*" if TORCH else OLDEST_SUPPORTED],
    ext_modules=[Extension("detops_torch.libdetops", sources=[])],
    cmdclass={"build_ext": BuildWithCMake, "bdist_wheel": WheelForAnyPython},
)
