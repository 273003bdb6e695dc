"""timm's ResNets, with their blocks fused."""

import contextlib
import copy

import pytest
import torch
from declarations import declarations_checked
from support import events_of, saved_bytes
from torch.testing import assert_close

from detops_torch import convert, install, jit

timm = pytest.importorskip("timm")
pytestmark = pytest.mark.filterwarnings("error:detops")


def backbone(name, **options):
    torch.manual_seed(0)
    options = {"layers": (1, 2, 1, 1), "zero_init_last": False, **options}
    return timm.create_model(name, features_only=True, out_indices=(1, 2), **options).eval()


def step_of(model):
    torch.manual_seed(0)
    levels = model(torch.randn(2, 3, 64, 80))
    loss = sum(level.square().mean() for level in levels)
    return levels, torch.autograd.grad(loss, [*model.parameters()])


@pytest.mark.parametrize("switch", ["install", "convert"])
@pytest.mark.parametrize("training", [False, True])
@pytest.mark.parametrize(
    "name, options, fuses",
    [
        ("resnet18", {}, True),
        ("resnet50", {}, True),
        ("resnet50d", {}, True),
        ("seresnet50", {}, False),
        ("resnetblur18", {}, True),
        ("resnet18", {"act_layer": "gelu"}, False),
        ("resnet50", {"drop_path_rate": 0.5}, True),
    ],
    ids=str,
)
def test_predicts_and_trains_as_stock(switch, training, name, options, fuses):
    stock = backbone(name, **options).train(training)
    model, saved = copy.deepcopy(stock), saved_bytes(stock)
    if switch == "convert":
        convert(model)
    with install() if switch == "install" else contextlib.nullcontext():
        assert saved_bytes(model) == saved
        with declarations_checked() if fuses else contextlib.nullcontext():
            actual = step_of(model)
        assert ("detops::conv2d" in events_of(lambda: step_of(model))) == fuses
    assert_close(actual, step_of(stock), rtol=2e-3, atol=2e-3)


def test_a_converted_one_scripts():
    stock, image = backbone("resnet50"), torch.randn(1, 3, 64, 80)
    scripted = jit.script(convert(copy.deepcopy(stock)))
    assert "detops::conv2d" in str(scripted.inlined_graph)
    assert_close(scripted(image), stock(image), rtol=1e-3, atol=1e-3)


@pytest.mark.filterwarnings("ignore:detops")
def test_a_block_with_other_code_need_not_have_the_usual_layers(monkeypatch):
    block = convert(timm.models.resnet.Bottleneck(8, 2))
    monkeypatch.setattr(timm.models.resnet.Bottleneck, "forward", lambda self, x: x + 1)
    del block.drop_block
    assert block(torch.zeros(1, 8, 4, 4)).eq(1).all()
