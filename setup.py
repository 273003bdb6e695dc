"""Drives CMakeLists.txt, and installs its output inside the package."""

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.bdist_wheel import bdist_wheel
from setuptools.command.build_ext import build_ext

if sys.platform == "win32":
    sys.exit("detops does not support Windows. Install it under WSL 2 instead.")

ROOT = Path(__file__).resolve().parent
sys.path.insert(0, str(ROOT / "build_support"))

from installed_torch import find_torch  # noqa: E402
from jobs import job_count  # noqa: E402

# A release names the torches to bind to, and fits them all.
TORCH = None if "DETOPS_TORCH_DIR" in os.environ else find_torch()
OPTIONS = {
    "DETOPS_TORCH_DIR": TORCH.folder if TORCH else "none",  # then the first import builds a binding
    "DETOPS_CUDA": "",
    "TORCH_CUDA_ARCH_LIST": "",
    "DETOPS_AVX512": "1",
    "DETOPS_DEVELOP": "0",
    "DETOPS_WERROR": "0",
}


class BuildWithCMake(build_ext):
    def run(self) -> None:
        in_place = self.inplace or self.editable_mode
        build = ROOT / "build" / "develop" if in_place else Path(self.build_temp).resolve()
        package = (ROOT if in_place else Path(self.build_lib).resolve()) / "detops_torch"
        options = {name: os.environ.get(name, default) for name, default in OPTIONS.items()}
        options["CMAKE_INSTALL_PREFIX"] = str(package)
        configure = ["cmake", "-S", str(ROOT), "-B", str(build), "-G", "Ninja"]
        # An isolated build gets its tools in a new folder each time, so the last cache is stale.
        configure += [] if in_place else ["--fresh"]
        subprocess.run([*configure, *(f"-D{k}={v}" for k, v in options.items())], check=True)
        subprocess.run(["cmake", "--build", build, "-j", str(job_count())], check=True)
        # An earlier build may have left the binding of another torch.
        for folder in ("lib", "share"):
            shutil.rmtree(package / folder, ignore_errors=True)
        subprocess.run(["cmake", "--install", build], check=True, stdout=subprocess.DEVNULL)

    def get_outputs(self) -> list[str]:
        return []

    def get_output_mapping(self) -> dict[str, str]:
        return {}


class WheelForAnyPython(bdist_wheel):
    """The library uses no Python symbol."""

    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]


# Each torchvision requires one torch. Unless that is held, pip upgrades it to get the newest.
KEEP_TORCH = [f"torch=={TORCH.minor_version}.*"] if TORCH else []

setup(
    version=re.findall(r"project\(detops VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0],
    extras_require={"torchvision": ["torchvision", *KEEP_TORCH]},
    ext_modules=[Extension("detops_torch.libdetops", sources=[])],
    cmdclass={"build_ext": BuildWithCMake, "bdist_wheel": WheelForAnyPython},
)
