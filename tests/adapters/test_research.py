"""The stand-ins for research code's extensions, called as its wrappers call them."""

import importlib
import pickle
import sys

import pytest
import torch
import torchvision
from declarations import declarations_checked
from support import ROOT, output_of, run_python
from torch.testing import assert_close

import detops_torch
from benchmarks import fallbacks
from benchmarks.rows.deformable import by_grid_sample

NAMES = "MultiScaleDeformableAttention", "DCNv3", "_ext"


@pytest.fixture
def extension():
    with detops_torch.install(exclude="torchvision", include="DCNv2"):
        yield importlib.import_module


def on(device, *values):
    return [value.to(device) if torch.is_tensor(value) else value for value in values]


def assert_both_ways(forward, backward, plain, *inputs):
    leaves = [tensor.detach().double().requires_grad_() for tensor in inputs]
    expected = plain(*leaves)
    grad = torch.randn_like(expected)
    with declarations_checked():
        found = [forward()]
        found += backward(grad.to(found[0]))
    assert found[0].is_contiguous() and found[0]._base is None
    assert all(each.dtype == inputs[0].dtype for each in found)
    wanted = [expected, *torch.autograd.grad(expected, leaves, grad)]
    assert_close([each.cpu().double() for each in found], wanted, rtol=1e-3, atol=1e-3)


def attention_inputs(dtype=torch.float32):
    shapes, weights = torch.tensor([[6, 5], [3, 4]]), torch.rand(2, 7, 3, 2, 4, dtype=dtype)
    places = torch.rand(*weights.shape, 2, dtype=dtype) * 1.4 - 0.2
    return torch.randn(2, 42, 3, 5, dtype=dtype), shapes, torch.tensor([0, 30]), places, weights


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_attention(extension, device, dtype):
    module, inputs = extension(NAMES[0]), attention_inputs(dtype)
    given = on(device, *inputs)
    assert_both_ways(
        lambda: module.ms_deform_attn_forward(*given, 64),
        lambda grad: module.ms_deform_attn_backward(*given, grad, 64),
        lambda value, *rest: by_grid_sample(value, inputs[1].tolist(), *rest),
        inputs[0],
        *inputs[3:],
    )


@pytest.mark.parametrize(
    "window", [(3, 3, 1, 1, 1, 1, 1, 1), (3, 5, 2, 1, 0, 3, 1, 2), (2, 4, 1, 2, 1, 0, 1, 1)]
)
@pytest.mark.parametrize("remove_center", [(), (False,), (True,)])
def test_dcn_v3(extension, device, window, remove_center):
    module, taps = extension("DCNv3"), window[0] * window[1] - sum(remove_center)
    size = torch.conv2d(
        torch.ones(2, 1, 9, 11),
        torch.ones(1, 1, *window[:2]),
        None,
        window[2:4],
        window[4:6],
        window[6:],
    ).shape[2:]
    inputs = (
        torch.randn(2, 9, 11, 12),
        torch.randn(2, *size, 6 * taps),
        torch.randn(2, *size, 3 * taps),
    )
    given = *on(device, *inputs), *window, 3, 4, 1.5
    assert_both_ways(
        lambda: module.dcnv3_forward(*given, 256, *remove_center),
        lambda grad: module.dcnv3_backward(*given, grad, 256, *remove_center),
        lambda *tensors: fallbacks.dcn_v3(*tensors, window, 3, 1.5, *remove_center),
        *inputs,
    )


@pytest.mark.parametrize("width", [7, 50, 333])
def test_dcn_v3_at_zero_offsets_takes_the_slope_after_each_pixel(extension, width):
    maps, mask = torch.randn(1, 5, width, 2), torch.ones(1, 5, width, 9)
    given = maps, torch.zeros(1, 5, width, 18), mask, 3, 3, 1, 1, 1, 1, 1, 1, 1, 2, 1.0
    slopes = (
        extension("DCNv3")
        .dcnv3_backward(*given, torch.ones_like(maps), 256)[1]
        .view(5, width, 3, 3, 2)
    )
    expected = torch.nn.functional.pad(maps[0].sum(2), (0, 1)).diff(dim=1)
    assert_close(slopes[:, :, 1, 1, 0], expected, rtol=0, atol=1e-3)
    assert not slopes[:, 0, 0, :, 0].any() and not slopes[0, :, :, 0, 1].any()


def test_dcn_v2(extension, device):
    module, window = extension("_ext"), (3, 2, 2, 1, 1, 0, 1, 2)
    shapes = (2, 4, 7, 8), (2, 24, 4, 6), (2, 12, 4, 6), (5, 4, 3, 2), (5,)
    inputs = [torch.randn(shape) for shape in shapes]  # in the order of their gradients
    given = on(device, inputs[0], *inputs[3:], *inputs[1:3])

    def plain(maps, offset, mask, weight, bias):
        return torchvision.ops.deform_conv2d(
            maps, offset, weight, bias, (2, 1), (1, 0), (1, 2), mask
        )

    assert_both_ways(
        lambda: module.dcn_v2_forward(*given, *window, 2),
        lambda grad: module.dcn_v2_backward(*given, grad, *window, 2),
        plain,
        *inputs,
    )


def test_what_cannot_be_served_is_named(extension):
    attention, v3, v2 = map(extension, NAMES)
    value, shapes, starts, *samples = attention_inputs()
    maps, window = torch.ones(1, 4, 4, 4), (3, 3, 1, 1, 1, 1, 1, 1)
    for message, call in {
        r"level_start_index \[30, 0\]": lambda: attention.ms_deform_attn_forward(
            value, shapes, starts.flip(0), *samples, 1
        ),
        "value.* got Long": lambda: attention.ms_deform_attn_forward(
            value.long(), shapes, starts, *samples, 1
        ),
        r"offset of shape \[1, 4, 4, 18\]": lambda: v3.dcnv3_forward(
            maps, maps, maps, *window, 1, 4, 1.0, 1
        ),
        r"input of shape \[N, H, W, 6\]": lambda: v3.dcnv3_forward(
            maps, maps, maps, *window, 2, 3, 1.0, 1
        ),
        r"kernel's size, \[4, 4\]": lambda: v2.dcn_v2_forward(*[maps] * 5, *window, 1),
        "lacks _ext.dcn_v2_psroi_pooling_forward": lambda: v2.dcn_v2_psroi_pooling_forward(),
    }.items():
        with pytest.raises(RuntimeError, match=message):
            call()


def test_they_are_there_only_while_detops_is_on_and_ext_only_on_request():
    with detops_torch.install(exclude="DCNv3"):
        assert importlib.import_module(NAMES[0]).__name__ == NAMES[0]
        for name in NAMES[1:]:
            with pytest.raises(ModuleNotFoundError):
                importlib.import_module(name)
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module(NAMES[0])
    with pytest.raises(ValueError, match="include names 'DCNv4', but takes only: DCNv2"):
        detops_torch.install(include="DCNv4")


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    yield tmp_path
    for name in [*sys.modules]:
        if name.startswith("DCNv3"):
            del sys.modules[name]


def test_a_real_extension_that_loads_is_left_alone(extension, folder):
    (folder / "DCNv3.py").write_text("def dcnv3_forward(): return 'theirs'")
    assert extension("DCNv3").dcnv3_forward() == "theirs"
    assert extension("DCNv3").__spec__.origin == str(folder / "DCNv3.py")


@pytest.mark.parametrize(
    "file, text", [("DCNv3.so", "built for another torch"), ("DCNv3.py", "raise OSError")]
)
def test_one_that_does_not_load_is_replaced(extension, folder, file, text):
    (folder / file).write_text(text)
    assert extension("DCNv3").dcnv3_forward.displaced


def test_a_folder_of_that_name_keeps_its_modules(extension, folder):
    (folder / "DCNv3").mkdir()
    (folder / "DCNv3" / "layers.py").write_text("WIDTH = 7")
    assert extension("DCNv3.layers").WIDTH == 7 and extension("DCNv3").dcnv3_forward.displaced


GROUNDING_DINO = """
import torch.nn.functional as F
from benchmarks.rows.deformable import by_grid_sample
from groundingdino import _C

def multi_scale_deformable_attn_pytorch(value, shapes, locations, weights):
    return by_grid_sample(value, shapes.tolist(), locations, weights)
"""


USES_GROUNDING_DINO = """
import sys, pytest, detops_torch
from detops_torch._switch import sources
from support import assert_near, events_of
from test_research import attention_inputs, by_grid_sample

name = "multi_scale_deformable_attn_pytorch"
sources.fingerprint = lambda *_: sources._TESTED["groundingdino", name][0]
value, shapes, starts, *samples = attention_inputs()
expected = by_grid_sample(value, shapes.tolist(), *samples)
with detops_torch.install(exclude="torchvision"):
    from groundingdino.models.GroundingDINO import ms_deform_attn as home
    assert_near(home._C.ms_deform_attn_forward(value, shapes, starts, *samples, 64), expected)
    events = events_of(lambda: assert_near(getattr(home, name)(value, shapes, *samples), expected))
    assert "detops::multi_scale_deformable_attention" in events
assert not hasattr(sys.modules["groundingdino"], "_C")
with pytest.raises(NotImplementedError, match="was uninstalled, or excludes groundingdino"):
    home._C.ms_deform_attn_forward()
del sys.modules[home.__name__]
detops_torch.install(exclude="torchvision")
print("done")
"""


@pytest.mark.slow
def test_grounding_dino(tmp_path):
    models = tmp_path / "groundingdino/models/GroundingDINO"
    models.mkdir(parents=True)
    (models / "ms_deform_attn.py").write_text(GROUNDING_DINO)
    path = f"{tmp_path}:.:tests:tests/adapters"
    assert output_of(run_python("-c", USES_GROUNDING_DINO, PYTHONPATH=path)) == "done\n"


PROGRAM = """
import importlib.util, sys
assert importlib.util.find_spec("DCNv3") and "torch" not in sys.modules
import DCNv3, _ext, MultiScaleDeformableAttention as MSDA
import torch
if importlib.util.find_spec("pkg_resources"):
    import pkg_resources
    assert float(pkg_resources.get_distribution("DCNv3").version) > 1
one = torch.ones(1, 1, 1, 1, 1)
levels = torch.tensor([[1, 1]]), torch.tensor([0])
centre = torch.full((*one.shape, 2), 0.5)
print(MSDA.ms_deform_attn_forward(3 * one[0], *levels, centre, one, 64).item())
"""


@pytest.mark.slow
def test_run_serves_them_even_before_torch_is_imported():
    command = "-m", "detops_torch", "run"
    process = run_python(*command, "--include", "DCNv2", "-c", PROGRAM, cwd=ROOT)
    assert output_of(process) == "3.0\n"
    assert process.stderr.endswith("calls: multi_scale_deformable_attention 1.\n")
    assert "No module named '_ext'" in run_python(*command, "-c", PROGRAM).stderr


def test_a_function_still_pickles_after_a_second_install():
    with detops_torch.install():
        held = importlib.import_module(NAMES[0]).ms_deform_attn_forward
    with detops_torch.install():
        assert pickle.loads(pickle.dumps(held)) is held


def test_a_users_wrapper_of_a_function_survives_a_second_install(monkeypatch):
    with detops_torch.install():
        module = importlib.import_module(NAMES[0])
        first = module.ms_deform_attn_forward
        monkeypatch.setitem(vars(module), "ms_deform_attn_forward", lambda *a: first(*a))
    with detops_torch.install():
        assert first.displaced is not module.ms_deform_attn_forward.displaced
        assert module.ms_deform_attn_forward(*attention_inputs(), 64).shape == (2, 7, 15)
    monkeypatch.undo()
    del module.ms_deform_attn_forward
