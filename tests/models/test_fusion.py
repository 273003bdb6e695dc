"""The steps that fuse a convolution with what follows it keep every layer's meaning."""

import contextlib
import copy
import io
from unittest import mock

import pytest
import torch
import torchvision
from declarations import declarations_checked
from detectors import assert_same_detections, pictures
from support import events_of, saved_bytes
from torch import nn
from torch.testing import assert_close
from torchvision.models import detection, resnet
from torchvision.models.feature_extraction import create_feature_extractor, get_graph_node_names
from torchvision.ops import Conv2dNormActivation, FrozenBatchNorm2d

from detops_torch import convert, explain, install, jit
from detops_torch.models.heads import own_class_logits

pytestmark = pytest.mark.filterwarnings("error:detops", "ignore:.*always returns a")
NEAR = {"rtol": 2e-4, "atol": 2e-4, "check_stride": True}
NORMS = {
    "frozen": FrozenBatchNorm2d,
    "batch": nn.BatchNorm2d,
    "group": lambda c: nn.GroupNorm(2, c),
}


def shaken(model):
    """With norms that are not the identity."""
    for name, tensor in model.state_dict().items():
        if tensor.dim() == 1:
            tensor.uniform_(0.5, 1) if name.endswith(("var", "weight")) else tensor.normal_(0, 0.2)
    return model.eval()


def shortcut(norm, outputs):
    return nn.Sequential(nn.Conv2d(32, outputs, 1, 2, bias=False), norm(outputs))


BLOCKS = {
    "basic": lambda norm: resnet.BasicBlock(32, 32, norm_layer=norm),
    "basic, strided": lambda norm: resnet.BasicBlock(
        32, 48, 2, shortcut(norm, 48), norm_layer=norm
    ),
    "bottleneck": lambda norm: resnet.Bottleneck(32, 8, norm_layer=norm),
    "grouped": lambda norm: resnet.Bottleneck(32, 32, 2, shortcut(norm, 128), 2, norm_layer=norm),
    "layer": lambda norm: Conv2dNormActivation(32, 40, norm_layer=norm, bias=True),
    "silu": lambda norm: Conv2dNormActivation(32, 40, norm_layer=norm, activation_layer=nn.SiLU),
    "no activation": lambda norm: Conv2dNormActivation(
        32, 40, norm_layer=norm, activation_layer=None
    ),
}
HEADS = {
    "no norm": lambda: Conv2dNormActivation(32, 40, norm_layer=None),
    "other activation": lambda: Conv2dNormActivation(
        32, 40, norm_layer=None, activation_layer=nn.ELU
    ),
    "bare": lambda: Conv2dNormActivation(32, 40, norm_layer=None, activation_layer=None),
    "box": lambda: detection.faster_rcnn.TwoMLPHead(32 * 30 * 34, 24),
    "mask": lambda: detection.mask_rcnn.MaskRCNNPredictor(32, 24, 5),
    "keypoint": lambda: detection.keypoint_rcnn.KeypointRCNNHeads(32, [24, 40]),
}


@pytest.fixture(params=["install", "convert"])
def switched(request):
    """Gives a copy of a model, on detops for the length of a block."""

    @contextlib.contextmanager
    def switch(model):
        if request.param == "convert":
            yield convert(copy.deepcopy(model))
        else:
            with install():
                yield copy.deepcopy(model)

    return switch


def maps():
    return torch.randn(2, 32, 30, 34, generator=torch.Generator().manual_seed(0))


def step_of(model, input):
    input = input.clone().requires_grad_()
    output = model(input)
    (output * torch.arange(output.size(-1))).mean().backward()
    gradients = {name: weight.grad for name, weight in model.named_parameters()}
    return output, input.grad, gradients, dict(model.named_buffers())


@pytest.mark.parametrize("block", BLOCKS)
@pytest.mark.parametrize("norm", NORMS)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_blocks_predict_and_train_as_stock(switched, block, norm, layout):
    stock, input = shaken(BLOCKS[block](NORMS[norm])), maps().contiguous(memory_format=layout)
    with switched(stock) as model:
        with torch.no_grad(), declarations_checked():
            events, actual = events_of(lambda: model(input)), model(input)
        steps = [step_of(model.train(mode), input) for mode in (False, True)]
        steps = copy.deepcopy([step[1:] for step in steps]), steps[1][0]
    assert "detops::conv2d" in events and ("aten::batch_norm" not in events)
    assert_close(actual, stock(input), **NEAR)
    expected = [step_of(stock.train(mode), input) for mode in (False, True)]
    assert_close(steps, ([step[1:] for step in expected], expected[1][0]), rtol=2e-3, atol=2e-3)


@pytest.mark.parametrize("head", HEADS)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("count", [0, 2])
def test_heads(switched, head, layout, count):
    stock, input = shaken(HEADS[head]()), maps()[:count].contiguous(memory_format=layout)
    with switched(stock) as model:
        actual = step_of(model, input)
    expected = step_of(stock, input)
    assert_close(actual, expected, rtol=2e-3, atol=2e-3)
    assert actual[0].stride() == expected[0].stride() or count == 0


def saved_maps(model):
    """How many different maps autograd keeps."""
    storages = set()

    def note(tensor):
        if tensor.shape[2:] == maps().shape[2:]:
            storages.add(tensor.untyped_storage().data_ptr())
        return tensor

    with torch.autograd.graph.saved_tensors_hooks(note, lambda tensor: tensor):
        model(maps().requires_grad_())
    return len(storages)


def test_a_block_that_learns_its_norms_keeps_only_its_input_and_activations(switched):
    stock = shaken(BLOCKS["bottleneck"](nn.BatchNorm2d))
    with switched(stock) as model:
        assert saved_maps(model) == 4
    assert saved_maps(stock) == 7


def pyramid_step(pyramid, sides, layout):
    torch.manual_seed(1)
    stages = {
        str(i): torch.randn(2, 8, *side).to(memory_format=layout) for i, side in enumerate(sides)
    }
    with torch.no_grad():
        predicted = dict(pyramid(stages))
    sum(level.square().mean() for level in pyramid(stages).values()).backward()
    return predicted, [weight.grad for weight in pyramid.parameters()]


@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@pytest.mark.parametrize("norm", [None, nn.BatchNorm2d])
def test_the_pyramid_adds_levels_of_any_size(switched, layout, norm):
    stock = shaken(torchvision.ops.FeaturePyramidNetwork([8] * 3, 16, norm_layer=norm))
    sides = (20, 26), (10, 13), (5, 7)
    with switched(stock) as model:
        actual = pyramid_step(model, sides, layout)
    assert_close(actual, pyramid_step(stock, sides, layout), **NEAR)


@torch.no_grad()
def test_a_hook_on_a_lateral_layer_keeps_what_it_saw(switched):
    stock, seen = torchvision.ops.FeaturePyramidNetwork([32] * 2, 16), []
    stock.inner_blocks[0][0].register_forward_hook(lambda *call: seen.append(call[2]))
    stages = {"fine": maps(), "coarse": maps()[..., ::2, ::2]}
    with switched(stock) as model:
        model(stages)
    stock(stages)
    assert_close(*seen, **NEAR)


@torch.no_grad()
def test_only_a_boxs_own_mask_logits_are_computed_unless_a_hook_looks(switched):
    stock, images, seen = small_resnet_detector("MaskRCNN"), pictures((96, 128)), []
    with switched(stock) as model:
        events, actual = events_of(lambda: model(images)), model(images)
        model.roi_heads.mask_predictor.register_forward_hook(lambda *call: seen.append(call[2]))
        assert_same_detections(model(images), actual)
    assert "aten::bmm" in events and seen[0].shape == (5, 3, 28, 28)
    assert_same_detections(actual, stock(images))


def doubling(module, inputs, output):
    return 2 * output


class Doubled(nn.Module):
    def forward(self, weight):
        return 2 * weight


def patched(owner, name):
    original = getattr(owner, name)
    return mock.patch.object(owner, name, lambda *a, **k: 2 * original(*a, **k))


def nothing(_):
    return contextlib.nullcontext()


CHANGES = {
    "a hook on a convolution": lambda m: m.conv2.register_forward_hook(doubling),
    "a hook on a norm": lambda m: m.bn3.register_forward_hook(doubling),
    "a hook on the ReLU": lambda m: m.relu.register_forward_hook(doubling),
    "a hook on the shortcut": lambda m: m.downsample.register_forward_hook(doubling),
    "a hook on every module": lambda _: nn.modules.module.register_module_forward_hook(doubling),
    "a parametrization": lambda m: nothing(
        nn.utils.parametrize.register_parametrization(m.conv1, "weight", Doubled())
    ),
    "another activation": lambda m: nothing(setattr(m, "relu", nn.Tanh())),
    "another padding": lambda m: nothing(setattr(m.conv2, "padding_mode", "reflect")),
    "a forward on the instance": lambda m: patched(m.conv3, "forward"),
    "a _conv_forward on the instance": lambda m: patched(m.conv3, "_conv_forward"),
    "a patched call": lambda _: patched(nn.Conv2d, "__call__"),
    "a norm without a bias": lambda m: nothing(setattr(m.bn2, "bias", None)),
    "a patched Conv2d": lambda _: patched(nn.Conv2d, "_conv_forward"),
    "a patched conv2d": lambda _: patched(nn.functional, "conv2d"),
    "a patched relu": lambda _: patched(nn.functional, "relu"),
    "a patched norm": lambda _: patched(nn.BatchNorm2d, "forward"),
    "a patched Sequential": lambda _: patched(nn.Sequential, "forward"),
    "autocast": lambda _: torch.autocast("cpu"),
}


@pytest.mark.parametrize("change", CHANGES)
@torch.no_grad()
def test_what_the_user_has_changed_keeps_its_meaning(switched, change):
    stock = shaken(resnet.Bottleneck(32, 16, 2, shortcut(nn.BatchNorm2d, 64)))
    before = stock(maps())
    with switched(stock) as model, CHANGES[change](model):
        actual = model(maps())
    with CHANGES[change](stock):
        expected = stock(maps())
    assert_close(actual, expected, **NEAR)
    assert not torch.equal(before, expected.float())


@pytest.mark.parametrize("norm", NORMS)
def test_a_hook_on_a_norm_sees_its_result_before_an_activation_that_is_not_in_place(switched, norm):
    stock, seen = shaken(Conv2dNormActivation(32, 40, norm_layer=NORMS[norm], inplace=False)), []
    stock[1].register_forward_hook(lambda *call: seen.append(call[2]))
    stock[1].register_full_backward_hook(lambda *call: seen.append(call[2][0]))
    with switched(stock) as model:
        step_of(model, maps())
    step_of(stock, maps())
    assert_close(seen[:2], seen[2:], **NEAR)


@pytest.mark.parametrize(
    "owner, name", [(nn.Sequential, "forward"), (nn.functional, "conv_transpose2d")]
)
@torch.no_grad()
def test_patches_reach_the_mask_predictor(switched, owner, name):
    stock, images = small_resnet_detector("MaskRCNN"), pictures((96, 128))
    with switched(stock) as model, patched(owner, name):
        actual = model(images)
    with patched(owner, name):
        assert_same_detections(actual, stock(images))


def test_the_mask_predictor_has_the_same_gradient_on_every_run():
    head, hidden, labels = HEADS["mask"](), torch.randn(300, 32, 4, 4), torch.randint(-5, 5, (300,))
    runs = [
        torch.autograd.grad(
            own_class_logits(hidden, labels, *head.parameters()).sum(), head.parameters()
        )
        for _ in range(9)
    ]
    assert_close(runs[1:], runs[:-1], rtol=0, atol=0)


@torch.no_grad()
def test_the_pyramid_broadcasts_as_stock(switched):
    stock, fine, coarse = (
        torchvision.ops.FeaturePyramidNetwork([32] * 2, 16),
        maps()[:1],
        maps()[..., ::2, ::2],
    )

    def both_ways(pyramid):
        mapped = torch.vmap(lambda each: pyramid({"a": fine, "b": each[None]})["a"])(coarse)
        return mapped, pyramid({"a": fine, "b": coarse})["a"]

    with switched(stock) as model:
        actual = both_ways(model)
    assert_close(actual, both_ways(stock), rtol=2e-4, atol=2e-4)


def test_a_sequential_that_is_patched_after_install_runs():
    layer = HEADS["no norm"]()
    with install(), mock.patch.object(nn.Sequential, "forward", lambda *_: "patched"):
        assert layer(maps()) == "patched"
    assert "forward" not in vars(Conv2dNormActivation)


def test_fx_still_sees_every_layer():
    stock = shaken(torchvision.models.resnet18())
    model = convert(copy.deepcopy(stock))
    assert get_graph_node_names(model) == get_graph_node_names(stock)
    extractors = [create_feature_extractor(m, ["layer1.0.bn1"]) for m in (model, stock)]
    assert_close(*(extract(maps()[:, :3]) for extract in extractors))


def test_a_script_follows_the_mode_of_its_norms():
    stock = shaken(BLOCKS["basic, strided"](nn.BatchNorm2d))
    scripted = jit.script(convert(copy.deepcopy(stock)))
    for mode in (False, True, False):
        with torch.no_grad():
            assert_close(scripted.train(mode)(maps()), stock.train(mode)(maps()), **NEAR)


def small_resnet_detector(name):
    torch.manual_seed(0)
    backbone = detection.backbone_utils.resnet_fpn_backbone(backbone_name="resnet18", weights=None)
    options = {"min_size": 96, "max_size": 128}
    if name == "RetinaNet":
        return shaken(detection.RetinaNet(backbone, 3, detections_per_img=5, **options))
    options |= {"rpn_post_nms_top_n_test": 20, "box_detections_per_img": 5, "box_score_thresh": 0}
    return shaken(detection.MaskRCNN(backbone, 3, **options))


@pytest.mark.slow
@pytest.mark.parametrize("name", ["MaskRCNN", "RetinaNet"])
@torch.no_grad()
def test_every_route_keeps_the_fused_layers(name):
    stock, images = small_resnet_detector(name), pictures((96, 128))
    model, expected = convert(copy.deepcopy(stock)), stock(images)
    assert "runs as stock" not in explain(model) and saved_bytes(
        convert(small_resnet_detector(name))
    ) == saved_bytes(small_resnet_detector(name))
    scripted = jit.load(io.BytesIO(jit.script(model).save_to_buffer()))
    exported = torch.export.export(model, (images,)).module()
    torch.compiler.reset()
    compiled = torch.compile(model, backend="aot_eager", fullgraph=True)
    for run in (model, lambda images: scripted(images)[1], exported, compiled):
        assert_same_detections(run(images), expected)
        events = events_of(lambda run=run: run(images))
        assert "detops::conv2d" in events and "aten::conv_transpose2d" not in events
        assert "detops::max_pool" in events


@pytest.mark.slow
@torch.no_grad()
def test_trained_weights_on_a_photograph(switched):
    from huggingface_hub import hf_hub_download
    from safetensors.torch import load_file
    from skimage import data

    try:
        weights = load_file(hf_hub_download("timm/resnet50.a1_in1k", "model.safetensors"))
    except OSError as refusal:
        pytest.skip(f"the weights cannot be downloaded: {refusal}")
    stock = torchvision.models.resnet50().eval()
    stock.load_state_dict(weights)
    image = (torch.tensor(data.chelsea()).permute(2, 0, 1)[None].contiguous() / 255 - 0.45) / 0.225
    exact = copy.deepcopy(stock).double()(image.double())
    with switched(stock) as model:
        error = (model(image) - exact).norm() / exact.norm()
    assert error < max(2e-6, 3 * (stock(image) - exact).norm() / exact.norm())
    assert 281 <= exact.argmax() <= 285  # a cat


def test_a_shortcut_may_broadcast(switched):
    stock, input = shaken(resnet.BasicBlock(1, 32, norm_layer=FrozenBatchNorm2d)), maps()[:, :1]
    with switched(stock) as model:
        assert_close(step_of(model, input), step_of(stock, input), **NEAR)


def test_a_linear_layer_whose_weight_has_kernels_of_its_own_runs_as_stock(switched):
    head, input = HEADS["box"](), maps()
    expected = head(input)
    with switched(head) as model, torch.no_grad():
        model.fc7.weight = nn.Parameter(model.fc7.weight.to_sparse_csr())
        assert_close(model(input), expected, rtol=1e-4, atol=1e-4)
