"""When a private part of torch goes, or our ONNX code fails, only that feature is lost."""

import pytest
from support import output_of, run_python

pytestmark = pytest.mark.slow

PRELUDE = """
import sys, warnings, torch
warnings.simplefilter("ignore", FutureWarning)
maps, rois = torch.ones(1, 1, 4, 4, requires_grad=True), torch.tensor([[0, 0, 0, 2, 2.0]])

class Pool(torch.nn.Module):
    def forward(self, maps):
        return detops_torch.roi_align(maps, rois, 1).sum()

def attempt(call):
    try:
        call()
        print("fine")
    except Exception as error:
        print(str(error).replace(chr(10), " "))

def export(model, *inputs, **options):
    return lambda: torch.onnx.export(model.eval(), inputs, verbose=False, **options)
"""


def lines_of(script):
    return output_of(run_python("-c", PRELUDE + script)).splitlines()


def test_import_and_training_need_none_of_them():
    backward, transform, script = lines_of("""
import torch._functorch.pyfunctorch as transforms, torch._subclasses.functional_tensor as functional
import torch.jit._script, torch.jit.annotations
del transforms.FunctionalizeInterpreter, functional.FunctorchFunctionalizeAPI
del torch.jit._script.script, torch.jit.annotations.BroadcastingList2
vars(torch.jit).pop("script", None)
import detops_torch
attempt(lambda: Pool()(maps).backward())
attempt(lambda: torch.func.grad(Pool())(maps))
attempt(lambda: detops_torch.jit.script(Pool()))
""")
    assert backward == "fine"
    assert "cannot support torch.func on torch" in transform and "Functionalize" in transform
    assert "no longer has TorchScript's script(). Use torch.export" in script


def test_another_models_export_is_silent_and_never_loads_our_translations():
    script = """
{before}
print("torch.onnx" in sys.modules and not {imported})
attempt(export(torch.nn.Linear(4, 2), maps))
print("detops_torch.onnx" in sys.modules, any("_onnx_hook" in repr(f) for f in sys.meta_path))
"""
    stock = run_python("-c", PRELUDE + script.format(before="", imported=True))
    ours = run_python("-c", PRELUDE + script.format(before="import detops_torch", imported=False))
    assert output_of(ours) == "False\nfine\nFalse False\n"
    assert len(ours.stderr.splitlines()) == len(stock.stderr.splitlines())


def test_importing_after_an_export_still_registers():
    assert (
        lines_of("""
attempt(export(torch.nn.Linear(4, 2), maps))
import detops_torch
attempt(export(Pool(), maps))
attempt(export(Pool(), maps, f=__import__("io").BytesIO(), dynamo=False))
""")
        == ["fine"] * 3
    )


def test_without_the_hook_the_table_is_the_way():
    other, hooked, by_table = lines_of("""
import detops_torch._onnx_hook as hook
from torch.onnx._internal.exporter._torchlib import _torchlib_registry as registry
real = registry.onnx_impl
registry.onnx_impl = lambda op, **options: 1 / 0 if "detops" in str(op) else real(op, **options)
import detops_torch, detops_torch.onnx
attempt(export(torch.nn.Linear(4, 2), maps))
attempt(export(Pool(), maps))
attempt(export(Pool(), maps, custom_translation_table=detops_torch.onnx.TRANSLATIONS))
""")
    assert other == by_table == "fine" and "No ONNX function found" in hooked
