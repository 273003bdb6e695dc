"""A torch for which the package has no binding."""

import shutil
import subprocess
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from support import ROOT, output_of, run_python

from detops_torch import _binding, jit
from detops_torch._library import PACKAGE

# No build fits a nightly, though this one has the ABI of the running torch.
AS_NIGHTLY = """
import torch
torch.__version__ = type(torch.__version__)(torch.__version__.partition("+")[0] + ".dev1")
import detops_torch
print(detops_torch.nms(torch.ones(2, 4).cumsum(1), torch.tensor([1.0, 2]), 0.5).tolist())
"""


@pytest.mark.parametrize(
    "running, series",
    [
        ("2.14.0+cpu", "2.14"),
        ("2.11.3", "2.11"),
        ("2.13.0a0+git1", "2.13"),
        ("2.13.0", None),
        ("2.14.0.dev20260101+cu130", None),
        ("2.140.0", None),
    ],
)
def test_which_torch_a_binding_fits(monkeypatch, running, series):
    monkeypatch.setattr(torch, "__version__", running)
    found = _binding.ready_binding(PACKAGE, ["2.11.0", "2.13.0a0+git1", "2.14.1+cu130"])
    assert series in found.name if series else found is None


def test_too_old_a_torch(monkeypatch):
    monkeypatch.setattr(torch, "__version__", "2.9.1")
    with pytest.raises(ImportError, match=r"needs torch 2\.11 or newer, but torch 2\.9\.1"):
        _binding.ready_binding(PACKAGE, [])


@pytest.mark.parametrize(
    "compiler, cache, words",
    [
        ("absent++", "cache", r"absent\+\+ was not found. Install a C\+\+20 compiler"),
        ("c++ -fno-such-flag", "cache", "(?s)failed with status 1.*no-such-flag"),
        ("true", "cache", "failed with status 0"),
        ("c++", "file/cache", "Set DETOPS_CACHE_DIR"),
    ],
)
def test_what_is_missing_is_named(monkeypatch, tmp_path, compiler, cache, words):
    (tmp_path / "file").touch()
    monkeypatch.setenv("CXX", compiler)
    monkeypatch.setenv("DETOPS_CACHE_DIR", str(tmp_path / cache))
    with pytest.raises(ImportError, match=words):
        _binding.compiled_binding(PACKAGE)
    assert not list(tmp_path.rglob("libdetops*"))


@pytest.mark.slow
def test_processes_that_start_together_compile_once(tmp_path):
    def start(_=None, **settings):
        return run_python("-c", AS_NIGHTLY, DETOPS_CACHE_DIR=str(tmp_path), **settings)

    with ThreadPoolExecutor(3) as pool:
        processes = [*pool.map(start, range(3)), start(CXX="absent++")]
    assert [output_of(process) for process in processes] == ["[1]\n"] * 4
    assert sum("compiling its binding" in process.stderr for process in processes) == 1
    next(tmp_path.rglob("libdetops.*")).write_bytes(b"")
    assert f"Delete {tmp_path}" in start().stderr


@pytest.mark.slow
@pytest.mark.extended
def test_a_cmake_project_builds_a_missing_binding(tmp_path):
    prefix = tmp_path / "package"
    for folder in ("lib", "include", "share"):
        bindings = shutil.ignore_patterns("libdetops.*")
        shutil.copytree(PACKAGE / folder, prefix / folder, ignore=bindings)

    class Count(torch.nn.Module):
        def forward(self, images: list[torch.Tensor]):
            boxes, scores = images[0][:, :4], images[0][:, 4]
            kept = torch.ops.detops.nms(boxes, scores, 0.5)
            found = {"boxes": boxes[kept], "scores": scores[kept], "labels": kept}
            return 0, [found]

    jit.script(Count()).save(tmp_path / "model.pt")
    torch.save(torch.tensor([[0, 0, 9, 9, 1], [0, 0, 9, 8, 2.0]]), tmp_path / "boxes.pt")
    settings = [f"-DCMAKE_PREFIX_PATH={prefix}", f"-DDETOPS_TORCH_DIR={torch.__path__[0]}"]
    for command in (
        ["cmake", "-S", ROOT / "examples" / "cpp", "-B", tmp_path, *settings],
        ["cmake", "--build", tmp_path],
        [tmp_path / "detect", tmp_path / "model.pt", tmp_path / "boxes.pt"],
    ):
        output = output_of(subprocess.run(command, capture_output=True, text=True))
    assert [*map(float, output.split())] == [1, 2, 0, 0, 9, 8]
