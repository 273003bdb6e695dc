"""Whatever the user has put in torchvision's place still runs after convert()."""

import copy
import functools
import inspect
import sys
import warnings
from unittest import mock

import pytest
import torch
import torchvision
from detectors import (
    FAMILIES,
    assert_same_detections,
    detector,
    pictures,
    targets_for,
    training_step,
)
from support import (
    events_of,
    extended,
    libraries_run_by,
    output_of,
    random_boxes,
    random_rois,
    run_python,
)
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import _utils, roi_heads, transform
from torchvision.ops import boxes as box_ops
from torchvision.ops import poolers

import detops_torch
from detops_torch import convert, explain, jit

pytestmark = pytest.mark.filterwarnings("ignore:.*always returns a", "ignore:detops left your own")

# They compute nothing, and converted steps do not call them.
BOOKKEEPING = {"_log_api_usage_once", "_assert_has_ops", "_has_ops", "_is_tracing", "_cat"}


def infer_and_train(model):
    torch.manual_seed(2)
    images = pictures((96, 128))
    with torch.no_grad():
        return model.eval()(images), model.train()(images, targets_for(images, (3,)))


def codes_run_by(call):
    codes = set()
    sys.setprofile(lambda frame, event, _: codes.add(frame.f_code))
    try:
        call()
    finally:
        sys.setprofile(None)
    return codes


def places_to_patch(call):
    """Every (module or class, name) that holds a function of torchvision's which `call` runs."""
    codes = codes_run_by(call)
    homes = [module for name, module in sys.modules.items() if name.startswith("torchvision.")]
    classes = {
        member
        for home in homes
        for member in vars(home).values()
        if inspect.isclass(member) and member.__module__ == home.__name__
    }
    return [
        (owner, name)
        for owner in [*homes, *classes]
        for name, member in vars(owner).items()
        if inspect.isfunction(member)
        and str(member.__module__).startswith("torchvision.")  # torch.compile's have None
        and inspect.unwrap(member).__code__ in codes
        and name not in BOOKKEEPING
    ]


def calls_of_patch(owner, name, call):
    original, calls = getattr(owner, name), []

    @functools.wraps(original)
    def patch(*args, **kwargs):
        calls.append(name)
        return original(*args, **kwargs)

    with mock.patch.object(owner, name, patch):
        call()
    return len(calls)


def check_every_patch(stock, run, least):
    converted, reached = convert(copy.deepcopy(stock)), 0
    for owner, name in places_to_patch(lambda: run(copy.deepcopy(stock))):
        if calls_of_patch(owner, name, lambda: run(copy.deepcopy(stock))):
            reached += 1
            ours = calls_of_patch(owner, name, lambda: run(copy.deepcopy(converted)))
            assert ours, f"a patch of {owner.__name__}.{name} is bypassed"
    assert reached >= least
    assert libraries_run_by(lambda: run(converted)) == {"detops"}


@pytest.mark.parametrize("family", FAMILIES)
def test_every_function_and_method_that_stock_runs_can_be_patched(family):
    check_every_patch(detector(family), infer_and_train, least=20)


@pytest.mark.parametrize("name", ["RoIAlign", "RoIPool", "PSRoIAlign", "PSRoIPool"])
def test_patches_reach_single_poolers(name):
    stock = getattr(torchvision.ops, name)(2, 1.0, *[2] * name.endswith("Align"))
    maps, boxes = torch.randn(1, 4, 9, 9), [random_boxes(3, 9)]
    check_every_patch(stock, lambda pooler: pooler(maps, boxes), least=4)


@pytest.mark.parametrize("family", ["mask_rcnn", "keypoint_rcnn", "retinanet", "fcos", "ssd"])
def test_every_method_can_be_patched_on_an_instance(family):
    stock = detector(family)
    infer_and_train(stock)  # which gives the poolers their LevelMapper
    codes = codes_run_by(lambda: infer_and_train(stock))
    converted, reached = convert(copy.deepcopy(stock)), 0
    for theirs, ours in zip(stock.modules(), converted.modules()):
        held = [(vars(theirs)[key], vars(ours)[key]) for key in vars(theirs)]
        for twin, owner in [(theirs, ours), *held]:
            if not type(twin).__module__.startswith("torchvision."):
                continue
            for name, member in vars(type(twin)).items():
                if getattr(member, "__code__", None) in codes and not name.startswith("__"):
                    reached += 1
                    if calls_of_patch(twin, name, lambda: infer_and_train(stock)):
                        assert calls_of_patch(owner, name, lambda: infer_and_train(converted)), name
    assert reached >= 10


def test_a_patched_step_gives_stock_results_and_the_others_stay_fast(monkeypatch):
    stock, images = detector("mask_rcnn"), pictures()
    model, targets = convert(copy.deepcopy(stock)), targets_for(images, (3, 5))
    loss = roi_heads.maskrcnn_loss
    monkeypatch.setattr(roi_heads, "maskrcnn_loss", lambda *args: 3 * loss(*args))
    results = [training_step(m, images, targets) for m in (model, stock)]
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)
    assert {"detops::multi_scale_roi_align", "detops::match_boxes"} < events_of(
        lambda: training_step(model, images, targets)
    )
    place = "torchvision.models.detection.roi_heads.maskrcnn_loss"
    assert f"forward runs as stock, because {place} is your own" in explain(model)
    with pytest.warns(UserWarning, match=f"left your own code alone in: {place}$"):
        convert(stock)
    monkeypatch.undo()
    assert "stock" not in explain(model)


@pytest.mark.slow
def test_patches_older_than_our_import():
    script = """
from torchvision.models import detection
loss, compute = detection.roi_heads.maskrcnn_loss, detection.RetinaNet.compute_loss
detection.roi_heads.maskrcnn_loss = lambda *args: print("mask") or loss(*args)
detection.RetinaNet.compute_loss = lambda *args: print("retina") or compute(*args)
import detops_torch
from detectors import *
models = [detops_torch.convert(detector(family)) for family in ("mask_rcnn", "retinanet")]
for _ in range(2):
    for model in models:
        training_step(model, pictures(), targets_for(pictures(), (2, 2)))
    detection.roi_heads.maskrcnn_loss, detection.RetinaNet.compute_loss = loss, compute
print(["stock" in detops_torch.explain(model) for model in models])
"""
    output = output_of(run_python("-c", script, PYTHONPATH="tests"))
    assert output == "mask\nretina\n[False, False]\n"


@pytest.mark.parametrize(
    "replacement",
    [
        box_ops._batched_nms_vanilla,
        torch.no_grad()(box_ops.batched_nms),
        functools.partial(box_ops.batched_nms),
        mock.Mock(),
        eval("lambda *args: None", {}),  # its globals have no __name__
        functools.wraps(box_ops.batched_nms)(eval("lambda *args: None", {})),
    ],
)
def test_lookalikes_count_as_patches(monkeypatch, replacement):
    model = convert(detector("ssd"))
    monkeypatch.setattr(box_ops, "batched_nms", replacement)
    assert "batched_nms is your own" in explain(model)


@pytest.mark.parametrize(
    "family, home",
    [("faster_rcnn", "rpn"), ("faster_rcnn", "roi_heads"), *((f, f) for f in FAMILIES[3:])],
)
def test_a_replaced_import_is_called_as_often_as_by_stock(monkeypatch, family, home):
    stock, calls = detector(family), []
    for model in (convert(copy.deepcopy(stock)), stock):
        shim = mock.Mock(wraps=box_ops)
        monkeypatch.setattr(getattr(detection, home), "box_ops", shim)
        infer_and_train(model)
        calls.append([call[0] for call in shim.mock_calls])
    assert calls[0] == calls[1] and "batched_nms" in calls[0]


def test_source_that_was_run_again_counts_as_a_patch(monkeypatch):
    monkeypatch.setattr(roi_heads, "maskrcnn_loss", None)  # to restore it afterwards
    exec("def maskrcnn_loss(): ...", vars(roi_heads))
    assert "maskrcnn_loss is your own" in explain(convert(detector("mask_rcnn")))


def test_a_matcher_that_only_shares_the_name():
    model = detector("retinanet")
    model.proposal_matcher = type("Matcher", (), {})()
    assert "proposal_matcher is your own" in explain(convert(model))


def test_a_patch_may_take_more_arguments(monkeypatch):
    model = convert(detector("retinanet"))
    monkeypatch.setattr(detection.RetinaNet, "compute_loss", lambda self, *, weight: weight)
    assert model.compute_loss(weight=3) == 3


class ShiftingCoder(_utils.BoxCoder):
    def decode(self, codes, boxes):
        return super().decode(codes, boxes) + 3

    def decode_single(self, codes, boxes):
        return super().decode_single(codes, boxes) - boxes.mean() / 50


def customised(family, change):
    stock = detector(family)
    infer_and_train(stock)
    change(stock)
    return convert(copy.deepcopy(stock)), stock


def put(path, value):
    def change(model):
        *parents, name = path.split(".")
        setattr(functools.reduce(getattr, parents, model), name, value)

    return change


@pytest.mark.parametrize(
    "family, path, value",
    [
        ("faster_rcnn", "rpn.box_coder", ShiftingCoder((1.0,) * 4)),
        ("faster_rcnn", "roi_heads.box_coder", ShiftingCoder((9.0,) * 4)),
        ("retinanet", "box_coder", ShiftingCoder((1.0,) * 4)),
        ("ssd", "box_coder", ShiftingCoder((9.0,) * 4)),
        ("ssd", "proposal_matcher", _utils.Matcher(0.5, 0.5)),
        ("retinanet", "proposal_matcher", _utils.SSDMatcher(0.5)),
        ("retinanet", "proposal_matcher.low_threshold", 0.9),
        ("retinanet", "proposal_matcher.BETWEEN_THRESHOLDS", -1),
        ("fcos", "detections_per_img", -3),
        ("faster_rcnn", "roi_heads.detections_per_img", None),
        ("faster_rcnn", "rpn.box_similarity", torchvision.ops.distance_box_iou),
        ("faster_rcnn", "roi_heads.box_roi_pool.map_levels", poolers.LevelMapper(3, 4, 16)),
        ("faster_rcnn", "roi_heads.box_roi_pool.map_levels.s0", 8),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_helpers_and_settings_of_the_user(family, path, value):
    model, stock = customised(family, put(path, value))
    torch.testing.assert_close(infer_and_train(model), infer_and_train(stock), rtol=1e-3, atol=1e-3)
    assert "runs as stock, because " + path.split(".")[0] in explain(model)


def shifted_boxes(boxes: torch.Tensor, size: tuple[int, int]) -> torch.Tensor:
    return boxes.clamp(min=5.0, max=90.0)


def halved_masks(
    masks: torch.Tensor, boxes: torch.Tensor, size: tuple[int, int], padding: int = 1
) -> torch.Tensor:
    return masks / 2


def class_zero(x: torch.Tensor, labels: list[torch.Tensor]) -> list[torch.Tensor]:
    return list(x[:, :1].sigmoid().split([image.size(0) for image in labels]))


def unscaled(
    self,
    result: list[dict[str, torch.Tensor]],
    shapes: list[tuple[int, int]],
    originals: list[tuple[int, int]],
) -> list[dict[str, torch.Tensor]]:
    return result


ROUTES = {
    "script": lambda model, images: lambda: jit.script(model)(images)[1],
    "compile": lambda model, images: lambda: torch.compile(model, backend="eager")(images),
    "export": lambda model, images: lambda: torch.export.export(model, (images,)).module()(images),
}


@pytest.mark.parametrize(
    "route, owner, name, patch",
    [
        *((route, transform, "paste_masks_in_image", halved_masks) for route in ROUTES),
        *(extended(route, roi_heads, "maskrcnn_inference", class_zero) for route in ROUTES),
        *(extended(r, transform.GeneralizedRCNNTransform, "postprocess", unscaled) for r in ROUTES),
        ("script", box_ops, "clip_boxes_to_image", shifted_boxes),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@torch.no_grad()
def test_other_routes_agree_with_eager(monkeypatch, route, owner, name, patch):
    torch.compiler.reset()
    stock, images = detector("mask_rcnn"), pictures((110, 90))
    run = ROUTES[route](convert(copy.deepcopy(stock)), images)
    before = run()  # which fills the caches of TorchScript and torch.compile
    monkeypatch.setattr(owner, name, patch)
    expected = stock(images)
    assert_same_detections(run(), expected)
    with pytest.raises(AssertionError):
        assert_same_detections(before, expected)


@torch.no_grad()
def test_compiled_heads_take_more_detections_than_their_limit():
    def doubled(*arguments):
        return [[torch.cat([part, part]) for part in parts] for parts in postprocess(*arguments)]

    torch.compiler.reset()
    model, images = convert(detector("mask_rcnn")), pictures((96, 128))
    postprocess = model.roi_heads.postprocess_detections
    model.roi_heads.postprocess_detections = doubled
    found = torch.compile(model, backend="eager", fullgraph=True)(images)
    assert len(found[0]["masks"]) == 24
    assert_same_detections(found, model(images))


def test_scripting_says_that_it_drops_a_helper():
    model, _ = customised("retinanet", put("box_coder", ShiftingCoder((1.0,) * 4)))
    with pytest.warns(UserWarning, match="drops the methods of your ShiftingCoder"):
        jit.script(model)


def test_a_subclass_of_our_head_stays_fast():
    class Heads(detops_torch.models.RoIHeads):
        def postprocess_detections(self, *arguments):
            found = super().postprocess_detections(*arguments)
            return [[part[:1] for part in parts] for parts in found]

    model, images = detector("mask_rcnn"), pictures()
    model.roi_heads.__class__ = Heads
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        convert(model)
    assert len(model(images)[0]["masks"]) == 1
    assert libraries_run_by(lambda: model(images)) == {"detops"}
    assert "postprocess_detections is your own" in explain(model)


@torch.autocast("cpu", torch.bfloat16)
def test_pyramids_that_the_kernel_lacks():
    boxes, sizes = [random_boxes(20, 64)], [(64, 64)]
    many = {str(i): torch.randn(1, 2, 16, 16) for i in range(9)}
    mixed = {"0": torch.randn(1, 2, 16, 16), "1": torch.randn(1, 2, 8, 8).bfloat16()}
    for features in (many, mixed):
        stock = torchvision.ops.MultiScaleRoIAlign(list(features), 2, 2)
        expected = copy.deepcopy(stock)(features, boxes, sizes)
        assert torch.equal(convert(stock)(features, boxes, sizes), expected)


def test_pooled_results_keep_the_stock_layout():
    maps = torch.randn(1, 4, 8, 8).contiguous(memory_format=torch.channels_last)
    rois = random_rois(3, 1, 8)
    assert convert(torchvision.ops.RoIAlign(2, 1, 2))(maps, rois).is_contiguous()
    pyramid = {"0": maps}, [rois[:, 1:]], [(8, 8)]
    assert convert(torchvision.ops.MultiScaleRoIAlign(["0"], 2, 2))(*pyramid).is_contiguous()
    assert detops_torch.MultiScaleRoIAlign(["0"], 2, 2)(*pyramid).stride(1) == 1


@pytest.mark.parametrize("family, home", [("mask_rcnn", "roi_heads"), ("ssd", "ssd")])
def test_a_replaced_functional_module_is_called(monkeypatch, family, home):
    stock, calls = detector(family), []
    for model in (convert(copy.deepcopy(stock)), stock):
        shim = mock.Mock(wraps=nn.functional)
        monkeypatch.setattr(getattr(detection, home), "F", shim)
        infer_and_train(model)
        calls.append([call[0] for call in shim.mock_calls])
    assert calls[0] == calls[1] and "softmax" in calls[0]


def test_a_method_borrowed_from_another_object_counts_as_a_patch():
    model = convert(detector("retinanet"))
    model.box_coder.decode_single = _utils.BoxCoder((9.0,) * 4).decode_single
    assert "box_coder.decode_single is your own" in explain(model)


def test_a_patched_loss_may_take_other_predictions(monkeypatch):
    model, images = convert(detector("faster_rcnn")), pictures()
    model.roi_heads.box_predictor.register_forward_hook(lambda *call: (call[2], None))
    loss = roi_heads.fastrcnn_loss
    monkeypatch.setattr(roi_heads, "fastrcnn_loss", lambda both, _, *rest: loss(*both, *rest))
    assert model.train()(images, targets_for(images, (2, 2)))["loss_classifier"] > 0


class Centred(nn.Module):
    def forward(self, rois):
        return rois - rois.mean(0)


@pytest.mark.parametrize("hooked", [False, extended(True)])
@torch.no_grad()
def test_compiled_heads_of_the_user_see_no_padding(hooked):
    torch.compiler.reset()
    model, images = convert(detector("mask_rcnn")), pictures((96, 128))
    model.roi_heads.detections_per_img = 500
    if hooked:
        model.roi_heads.mask_head.register_forward_hook(lambda *call: call[2] - call[2].mean(0))
    else:
        model.roi_heads.mask_head.append(Centred())
    assert_same_detections(torch.compile(model, backend="eager")(images), model(images))


def test_a_pooler_given_our_subclass_as_its_class():
    stock = torchvision.ops.MultiScaleRoIAlign(["0"], 2, 2)
    stock.scales = [0.5]  # which the stock code overwrites
    inputs = {"0": torch.randn(1, 2, 8, 8)}, [random_boxes(3, 8)], [(8, 8)]
    pooler = copy.deepcopy(stock)
    pooler.__class__ = type("Pooler", (detops_torch.models.MultiScaleRoIAlign,), {})
    torch.testing.assert_close(convert(pooler)(*inputs), stock(*inputs))
    assert libraries_run_by(lambda: pooler(*inputs)) == {"detops"}
