import contextlib
import copy
import functools
import io
import pickle
import warnings
from unittest import mock

import pytest
import torch
import torchvision
from declarations import declarations_checked
from detectors import (
    FAMILIES,
    assert_same_detections,
    detector,
    limit_detections,
    pictures,
    targets_for,
    training_step,
)
from support import assert_near, random_boxes, random_rois
from torch import nn
from torch.utils._pytree import tree_map
from torchvision.models.detection import _utils, roi_heads
from torchvision.models.feature_extraction import create_feature_extractor, get_graph_node_names

import detops_torch
from detops_torch import convert

every_family = pytest.mark.parametrize("family", FAMILIES)
pytestmark = pytest.mark.filterwarnings("ignore:.*always returns a")


@pytest.fixture(autouse=True)
def without_tf32():
    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        yield


def moved(tree, device):
    return tree_map(lambda tensor: tensor.to(device), tree)


@every_family
@pytest.mark.parametrize("most", [0, 12])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_same_detections(device, family, most, layout):
    stock = limit_detections(detector(family), most).to(device, memory_format=layout)
    images = moved(pictures(), device)
    found = convert(copy.deepcopy(stock))(images)
    assert [len(image["boxes"]) for image in found] == [most] * 2
    assert_same_detections(found, stock(images))


@every_family
@pytest.mark.parametrize("counts", [(3, 5), (0, 2), (0, 0)])
def test_same_losses_gradients_and_random_stream(device, family, counts):
    stock, images = detector(family).to(device), pictures()
    inputs = moved((images, targets_for(images, counts)), device)
    ours = training_step(convert(copy.deepcopy(stock)), *inputs)
    torch.testing.assert_close(ours, training_step(stock, *inputs), rtol=1e-3, atol=1e-4)


@every_family
def test_no_torchvision_operator_runs_or_is_scripted(family):
    model, images = convert(detector(family)), pictures()
    targets = targets_for(images, (3, 0))
    scripted = detops_torch.jit.load(io.BytesIO(detops_torch.jit.script(model).save_to_buffer()))
    assert "torchvision::" not in str(scripted.inlined_graph)
    with torch.profiler.profile() as profile:
        assert_same_detections(scripted(images)[1], model(images))
        expected = training_step(model, images, targets)[0]
    names = {event.name.partition("::")[0] for event in profile.events()}
    assert "detops" in names and "torchvision" not in names
    torch.testing.assert_close(
        training_step(scripted, images, targets)[0], expected, rtol=1e-3, atol=1e-3
    )


@every_family
def test_boxes_stay_in_float32_under_autocast(device, family):
    model, images = convert(detector(family)).to(device), pictures()
    images, targets = moved((images, targets_for(images, (3, 5))), device)
    anchors = []
    generator = getattr(model, "rpn", model).anchor_generator
    generator.register_forward_hook(lambda *call: anchors.append(call[2][0]))
    exact = training_step(model, images, targets)[0]
    with torch.autocast(device, torch.bfloat16):
        found = model.eval()(images)
        losses = training_step(model, images, targets)[0]
    assert found[0]["boxes"].dtype == torch.float32 and len(found[0]["boxes"]) == 12
    assert (found[0]["boxes"].bfloat16() != found[0]["boxes"]).any()
    assert torch.equal(anchors[0], anchors[1])
    assert sum(losses.values()).item() == pytest.approx(sum(exact.values()).item(), rel=0.2)


@every_family
def test_keeps_state_and_hooks_and_leaves_other_models_alone(family):
    model, other, calls = detector(family), detector(family), []
    model.transform.register_forward_hook(lambda *_: calls.append(1))
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        assert convert(convert(model)) is model
    model(pictures())
    assert calls == [1] and list(model.state_dict()) == list(other.state_dict())
    assert not any("detops" in type(module).__module__ for module in other.modules())

    images, restored = pictures(), convert(pickle.loads(pickle.dumps(convert(other))))
    assert [type(m) for m in restored.modules()] == [type(m) for m in model.modules()]
    assert_same_detections(restored(images), model(images))


def test_own_code_is_kept_and_named():
    class Heads(roi_heads.RoIHeads):
        def postprocess_detections(self, *arguments):
            return tuple(
                [part[:1] for part in parts] for parts in super().postprocess_detections(*arguments)
            )

    class Lenient(_utils.Matcher):
        def __call__(self, overlaps):
            return overlaps.argmax(0)

    stock, images = detector("faster_rcnn"), pictures()
    stock.roi_heads.__class__, stock.rpn.proposal_matcher = Heads, Lenient(0.7, 0.3)
    with pytest.warns(UserWarning, match=r"rpn.proposal_matcher, roi_heads \(Heads\)"):
        model = convert(copy.deepcopy(stock))
    assert isinstance(model.roi_heads.box_roi_pool, detops_torch.models.MultiScaleRoIAlign)
    assert len(model(images)[0]["boxes"]) == 1
    targets = targets_for(images, (3, 5))
    torch.testing.assert_close(*(training_step(m, images, targets)[0] for m in (model, stock)))


def test_any_model():
    maps, boxes = torch.randn(1, 4, 9, 9), random_rois(3, 1, 9)
    tv = torchvision.ops
    for stock in (
        tv.RoIAlign(2, 1, 2),
        tv.RoIPool((2, 3), 0.5),
        tv.PSRoIAlign(2, 1, 2),
        tv.PSRoIPool(2, 1),
    ):
        assert_near(
            detops_torch.jit.script(convert(copy.deepcopy(stock)))(maps, boxes), stock(maps, boxes)
        )
    with pytest.warns(UserWarning, match="nothing to convert in Linear"):
        convert(nn.Linear(1, 1))
    with pytest.raises(TypeError, match="not yet scripted"):
        convert(detops_torch.jit.script(nn.Linear(1, 1)))


def test_pooler_infers_scales_from_the_longer_side():
    names, strides = ["0", "1", "2", "3"], [4, 8, 16, 32]
    pooler = detops_torch.MultiScaleRoIAlign(names, 2, 2)
    told = detops_torch.MultiScaleRoIAlign(names, 2, 2, spatial_scales=[1 / s for s in strides])
    for size, padded in (((20, 256), (32, 256)), ((256, 256), (256, 256))):
        features = {
            n: torch.randn(1, 2, padded[0] // s, padded[1] // s) for n, s in zip(names, strides)
        }
        inputs = features, [random_boxes(30, 20, (8, 900))], [size]
        assert torch.equal(pooler(*inputs), told(*inputs))
    with pytest.raises(ValueError, match=r"\['0', '1', '2', '3'\] is among the features \['p2'\]"):
        pooler({"p2": features["0"]}, *inputs[1:])


@every_family
def test_every_output_has_the_stock_gradient(family):
    stock, images = detector(family), pictures()
    results = []
    for model in (convert(copy.deepcopy(stock)), stock):
        found, weights = model(images)[0], list(model.parameters())
        results.append(
            {
                key: torch.autograd.grad(
                    values.square().mean(), weights, retain_graph=True, materialize_grads=True
                )
                for key, values in found.items()
                if values.is_floating_point()
            }
        )
    for key, gradients in results[1].items():
        largest = max(gradient.abs().max().item() for gradient in gradients)
        assert largest > 0
        torch.testing.assert_close(results[0][key], gradients, rtol=1e-3, atol=1e-4 * largest)


@pytest.mark.parametrize(
    "family, labels",
    [(family, (1,)) for family in FAMILIES if family != "fcos"]
    + [(family, (1, 1)) for family in ("faster_rcnn", "keypoint_rcnn")]
    + [("faster_rcnn", (0, 1))],
    ids=str,
)
def test_a_background_image_may_carry_a_label(family, labels):
    """In the shapes that each stock family takes."""
    stock, images = detector(family), pictures()
    targets = targets_for(images, (0, 2))
    targets[0]["labels"] = torch.zeros(labels, dtype=torch.int64)
    results = [training_step(m, images, targets) for m in (convert(copy.deepcopy(stock)), stock)]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


@every_family
def test_float64_models_agree_closely(family):
    stock, images = detector(family).double(), [image.double() for image in pictures()]
    found = convert(copy.deepcopy(stock))(images)
    torch.testing.assert_close(found, stock(images), rtol=1e-6, atol=1e-6)


class Holder(nn.Module):
    def __init__(self, pooler):
        super().__init__()
        self.pooler = pooler

    def forward(self, inputs):
        return self.pooler(*(inputs[i] for i in range(self.count))) + 1


def holders():
    maps, rois = torch.randn(1, 4, 9, 9), random_rois(3, 1, 9)
    for name, options, inputs in (
        ("MultiScaleRoIAlign", (["0"], 2, 2), ({"0": maps}, [rois[:, 1:]], [(9, 9)])),
        ("RoIAlign", (2, 1.0, 2), (maps, rois)),
        ("RoIPool", (2, 1.0), (maps, rois)),
        ("PSRoIAlign", (2, 1.0, 2), (maps, rois)),
        ("PSRoIPool", (2, 1.0), (maps, rois)),
        ("MaxPool2d", (2,), (maps,)),
    ):
        stock = getattr(torchvision.ops, name, nn.MaxPool2d)(*options)
        poolers = stock, getattr(detops_torch, name)(*options)
        poolers += () if name == "MaxPool2d" else (convert(copy.deepcopy(stock)),)
        models = [Holder(pooler) for pooler in poolers]
        for model in models:
            model.count = len(inputs)
        yield models, inputs


def test_fx_runs_hooks_and_overrides_once():
    maps, rois = torch.randn(1, 4, 9, 9), random_rois(3, 1, 9)
    for cls, inputs in ((detops_torch.MaxPool2d, (maps,)), (detops_torch.RoIAlign, (maps, rois))):

        class Doubling(cls):
            def forward(self, *inputs):
                return 2 * super().forward(*inputs)

        hooked = cls(2)
        hooked.register_forward_hook(lambda *call: 2 * call[2])
        for model in (Holder(hooked), Holder(Doubling(2))):
            model.count = len(inputs)
            assert_near(create_feature_extractor(model, ["add"])(inputs)["add"], model(inputs))


@pytest.mark.parametrize("skip", [(), ["roi_heads"], ["roi_heads.mask_roi_pool"]], ids=str)
def test_half_precision_weights_beside_stock_poolers(skip):
    model, images = convert(detector("mask_rcnn").half(), skip), [i.half() for i in pictures()]
    nms = torchvision.ops.boxes.nms  # which has no half-precision kernel on the CPU
    with contextlib.ExitStack() as patches:
        if skip == ["roi_heads"]:
            patch = mock.patch(
                "torchvision.ops.boxes.nms", lambda b, s, t: nms(b.float(), s.float(), t)
            )
            patches.enter_context(patch)
        assert len(model(images)[0]["masks"]) == 12
    losses = training_step(model, images, targets_for(images, (3, 0)))[0]
    assert all(loss.isfinite() for loss in losses.values())


def test_poolers_are_leaves_in_fx():
    for (stock, *models), inputs in holders():
        for model in models:
            assert get_graph_node_names(model) == get_graph_node_names(stock)
            assert_near(create_feature_extractor(model, ["add"])(inputs)["add"], stock(inputs))
            assert_near(torch.fx.symbolic_trace(model)(inputs), stock(inputs))


@pytest.mark.parametrize("family", FAMILIES)
def test_steps_declare_their_operators(family):
    model, images = convert(detector(family)), pictures()
    with declarations_checked():
        model(images)
        training_step(model, images, targets_for(images, [3, 2]))


@pytest.mark.parametrize("family", ["faster_rcnn", "retinanet", "ssd"])
def test_a_target_that_touches_no_anchor_changes_no_loss(family):
    model, images = convert(detector(family)), pictures((96, 128))
    [near] = targets_for(images, [2])
    far = {key: torch.cat([value, value[:1]]) for key, value in near.items()}
    far["boxes"][2] += 5000
    expected, actual = (training_step(model, images, [target])[0] for target in (near, far))
    # The second stage adds every target to its proposals, so only the first can ignore one.
    for key in expected.keys() - {"loss_classifier", "loss_box_reg"}:
        assert_near(actual[key], expected[key])


def test_forward_over_reverse_is_stocks():
    stock, images = detector("retinanet").train(), pictures((96, 128))
    targets, weights = targets_for(images, [3]), dict(stock.head.named_parameters("head"))

    def curvature(model):
        def loss(weights):
            return sum(torch.func.functional_call(model, weights, (images, targets)).values())

        return torch.func.jvp(torch.func.grad(loss), (weights,), (weights,))[1]

    torch.testing.assert_close(curvature(convert(copy.deepcopy(stock))), curvature(stock))


@pytest.mark.parametrize("odd", [float("nan"), float("inf"), -float("inf")])
def test_stock_answers_to_values_that_are_not_finite_stay(odd):
    maps, offset = torch.rand(1, 2, 6, 6), torch.rand(1, 2, 6, 6)
    maps[0, 0, :3, :4] = offset[0, 0, 2, 2] = odd
    for stock, inputs in (
        (torchvision.ops.RoIPool(2, 1.0), (maps, torch.tensor([[0, 0, 0, 5, 5.0]]))),
        (torchvision.ops.DeformConv2d(2, 2, 1), (torch.rand_like(maps), offset)),
    ):
        actual = convert(copy.deepcopy(stock))(*inputs)
        torch.testing.assert_close(actual, stock(*inputs), equal_nan=True)


def test_converted_layers_keep_a_tangent_that_torchvision_would_drop():
    maps, boxes = torch.rand(1, 4, 6, 6), torch.tensor([[0, 0, 4, 4.0]])
    rois, offset = torch.nn.functional.pad(boxes, (1, 0)), torch.rand(1, 2, 6, 6)
    for stock, call in (
        (torchvision.ops.RoIAlign(2, 1.0, 2), lambda layer, x: layer(x, rois)),
        (torchvision.ops.RoIPool(2, 1.0), lambda layer, x: layer(x, rois)),
        (torchvision.ops.PSRoIAlign(2, 1.0, 2), lambda layer, x: layer(x, rois)),
        (torchvision.ops.DeformConv2d(4, 2, 1), lambda layer, x: layer(x, offset)),
        (
            torchvision.ops.MultiScaleRoIAlign(["0"], 2, 2),
            lambda layer, x: layer({"0": x}, [boxes], [(6, 6)]),
        ),
    ):
        actual = torch.func.jacfwd(functools.partial(call, convert(copy.deepcopy(stock))))(maps)
        assert_near(
            actual, torch.autograd.functional.jacobian(functools.partial(call, stock), maps)
        )
