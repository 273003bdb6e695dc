"""Loading the library, and choosing its kernels."""

import platform
import shutil

import pytest
import torch
from support import KERNEL_TESTS, output_of, run_python

from detops_torch._library import LIBRARY

pytestmark = pytest.mark.slow

INSTRUCTION_SETS = {"DEFAULT": "baseline", "AVX2": "AVX2", "AVX512": "AVX-512"}
CAPABILITY = torch.backends.cpu.get_cpu_capability()


def test_import_leaves_torchvision_alone():
    script = "import sys, detops_torch; print('torchvision' in sys.modules)"
    assert output_of(run_python("-c", script)) == "False\n"


def test_the_library_alone_takes_inputs_that_need_a_gradient():
    """As a C++ program has it, with no backward functions."""
    script = f"""
import torch
torch.ops.load_library({str(LIBRARY)!r})
print(torch.ops.detops.max_pool(torch.tensor([[[1.0, 3]]], requires_grad=True), [2]).item())
"""
    assert output_of(run_python("-c", script)) == "3.0\n"


def test_another_torch_is_refused():
    process = run_python("-c", "import torch; torch.__version__ = '2.99.0'; import detops_torch")
    assert "but torch 2.99.0 is running. Rebuild it with `pip install" in process.stderr


@pytest.mark.parametrize("capability", INSTRUCTION_SETS)
def test_operators_on_each_instruction_set(capability):
    known = list(INSTRUCTION_SETS)
    if CAPABILITY not in known[known.index(capability) :]:
        pytest.skip(f"this CPU has no {capability}")
    environment = {"ATEN_CPU_CAPABILITY": capability.lower(), "DETOPS_TEST_DEVICES": "cpu"}
    report = output_of(run_python("-m", "detops_torch", **environment))
    assert f"instruction set:     {INSTRUCTION_SETS[capability]}\n" in report
    assert f"running torch:       {torch.__version__}\n" in report
    if INSTRUCTION_SETS[capability] != torch.ops.detops._instruction_set():
        output_of(run_python("-m", "pytest", "-qx", *KERNEL_TESTS, **environment))


@pytest.mark.skipif(
    platform.machine() != "x86_64" or not shutil.which("qemu-x86_64"), reason="needs qemu-x86_64"
)
def test_runs_on_a_cpu_without_avx():
    script = """
import torch, detops_torch, samples
for sample in samples.all_samples("cpu").values():
    sample.call()
print(torch.ops.detops._instruction_set())
"""
    process = run_python(
        "-c", script, prefix=["qemu-x86_64", "-cpu", "Nehalem"], PYTHONPATH="tests"
    )
    assert output_of(process) == "baseline\n"
