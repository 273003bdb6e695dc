"""Loading the library, and choosing its kernels."""

import pickle
import platform
import shutil

import pytest
import torch
from samples import all_samples, results_and_gradients
from support import KERNEL_TESTS, output_of, run_python

from detops_torch._binding import kernel_library
from detops_torch._library import LIBRARY, PACKAGE

pytestmark = pytest.mark.slow

INSTRUCTION_SETS = {"DEFAULT": "baseline", "AVX2": "AVX2", "AVX512": "AVX-512"}
CAPABILITY = torch.backends.cpu.get_cpu_capability()


def test_import_leaves_other_libraries_alone():
    script = "import sys, detops_torch; print(*{*sys.argv} & {*sys.modules})"
    hosts = "torchvision", "transformers", "mmcv", "mmdet", "detectron2", "ultralytics"
    assert output_of(run_python("-c", script, *hosts)) == "\n"


def test_the_library_alone_takes_inputs_that_need_a_gradient():
    """As a C++ program has it, with no backward functions."""
    script = f"""
import ctypes, torch
ctypes.CDLL({str(kernel_library(PACKAGE))!r})
torch.ops.load_library({str(LIBRARY)!r})
print(torch.ops.detops.max_pool(torch.tensor([[[1.0, 3]]], requires_grad=True), [2]).item())
"""
    assert output_of(run_python("-c", script)) == "3.0\n"


def test_ops_holds_the_plain_functions_and_classes():
    import detops_torch
    from detops_torch.ops import MultiScaleRoIAlign, RoIAlign, nms

    others = {"convert", "revert", "explain", "install", "uninstall", "empty_cache", "jit"}
    for name in {*detops_torch.__all__} - others:
        assert getattr(detops_torch.ops, name) is getattr(detops_torch, name)
    boxes, scores = torch.tensor([[0, 0, 9, 9], [0, 0, 9, 8.0]]), torch.tensor([0.1, 0.9])
    assert detops_torch.jit.script(nms)(boxes, scores, 0.5).tolist() == [1]
    for member in (nms, RoIAlign, MultiScaleRoIAlign):
        assert pickle.loads(pickle.dumps(member)) is member


def environment_for(capability):
    known = list(INSTRUCTION_SETS)
    if CAPABILITY not in known[known.index(capability) :] or platform.machine() != "x86_64":
        pytest.skip(f"this CPU has no {capability}")
    return {"ATEN_CPU_CAPABILITY": capability.lower(), "DETOPS_TEST_DEVICES": "cpu"}


@pytest.mark.parametrize("capability", INSTRUCTION_SETS)
def test_instruction_sets_agree(capability, tmp_path):
    script = f"""
import runpy, torch, samples
runpy.run_module("detops_torch", run_name="__main__")
calls = samples.all_samples("cpu", count=40, side=20).values()
torch.save([*map(samples.results_and_gradients, calls)], {str(tmp_path / "results.pt")!r})
"""
    report = output_of(run_python("-c", script, PYTHONPATH="tests", **environment_for(capability)))
    assert f"instruction set:     {INSTRUCTION_SETS[capability]}\n" in report
    assert f"running torch:       {torch.__version__}\n" in report
    expected = [*map(results_and_gradients, all_samples("cpu", count=40, side=20).values())]
    torch.testing.assert_close(torch.load(tmp_path / "results.pt"), expected, rtol=1e-4, atol=1e-4)


@pytest.mark.extended
@pytest.mark.parametrize("capability", INSTRUCTION_SETS)
def test_operators_on_each_instruction_set(capability):
    if INSTRUCTION_SETS[capability] == torch.ops.detops._instruction_set():
        pytest.skip("the other tests run on it")
    output_of(run_python("-m", "pytest", "-qx", *KERNEL_TESTS, **environment_for(capability)))


@pytest.mark.extended
@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
@pytest.mark.parametrize("cpu", ["Nehalem", "IvyBridge"])
def test_runs_on_a_cpu_without_avx2(cpu):
    qemu = ["qemu-x86_64", "-cpu", cpu]
    if run_python("-c", "import torch", prefix=qemu).returncode != 0:
        pytest.skip("this build of torch does not run there")
    script = """
import torch, detops_torch, samples
for sample in samples.all_samples("cpu").values():
    sample.call()
print(torch.ops.detops._instruction_set())
"""
    assert output_of(run_python("-c", script, prefix=qemu, PYTHONPATH="tests")) == "baseline\n"
