"""install() gives what convert() gives, says what it did, and leaves no trace."""

import contextlib
import copy
import inspect
import pickle
import shutil
import sys
from pathlib import Path

import pytest
import torch
import torchvision
from declarations import declarations_checked
from detectors import (
    EXPORTED_FAMILIES,
    FAMILIES,
    detector,
    pictures,
    targets_for,
    training_step,
)
from support import (
    ROOT,
    events_of,
    libraries_run_by,
    output_of,
    random_boxes,
    run_python,
    saved_bytes,
)
from torch.testing import assert_close
from torchvision.models import detection
from torchvision.ops import box_iou as imported_earlier

from detops_torch import convert, explain, install, uninstall

pytestmark = pytest.mark.filterwarnings("ignore:.*always returns a", "error:detops")
every_family = pytest.mark.parametrize("family", FAMILIES)
NEAR = {"rtol": 1e-3, "atol": 1e-3, "check_stride": True}


def operators_run_by(call):
    return {name for name in events_of(call) if name.startswith("detops::")}


@every_family
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
def test_results_gradients_strides_and_saved_bytes_are_stocks(device, family, layout):
    if (family, layout) == ("keypoint_rcnn", torch.channels_last):
        pytest.skip("torchvision cannot train it")
    stock, model = (detector(family).to(device, memory_format=layout) for _ in range(2))
    images = pictures()
    targets = targets_for(images, (3, 0))
    images, targets = torch.utils._pytree.tree_map(lambda t: t.to(device), (images, targets))
    with install():
        actual = model(images), training_step(model, images, targets)
    expected = stock(images), training_step(stock, images, targets)
    assert_close(actual, expected, **NEAR)
    assert [*actual[0][0]] == [*expected[0][0]] and [*actual[1][0]] == [*expected[1][0]]
    with install():
        assert saved_bytes(model) == saved_bytes(stock)


@pytest.mark.parametrize(
    "name",
    [
        "fasterrcnn_mobilenet_v3_large_320_fpn",
        "maskrcnn_resnet50_fpn",
        "maskrcnn_resnet50_fpn_v2",
        "keypointrcnn_resnet50_fpn",
        "retinanet_resnet50_fpn_v2",
        "fcos_resnet50_fpn",
        "ssdlite320_mobilenet_v3_large",
    ],
)
@pytest.mark.slow
def test_torchvisions_own_models(name):
    options = {"min_size": 96, "max_size": 128} if "ssd" not in name else {}
    if "rcnn" in name:
        options |= {"box_batch_size_per_image": 8, "box_detections_per_img": 5}
        options |= {"rpn_post_nms_top_n_test": 30, "box_score_thresh": 0}
    options |= {"num_keypoints": 2} if "keypoint" in name else {}
    images = pictures((96, 128), (96, 128))
    targets, outcomes = targets_for(images, (3, 2)), []
    for switch in (contextlib.nullcontext, install):
        torch.manual_seed(0)
        with switch():
            model = detection.__dict__[name](weights_backbone=None, num_classes=4, **options)
            losses, gradients, _ = training_step(model.double(), *in_double(images, targets))
            model.zero_grad()
            with torch.no_grad():
                found = model.eval()(in_double(images, targets)[0])
        outcomes.append((losses, {k: g for k, g in gradients.items() if g is not None}, found))
    assert_close(*outcomes, rtol=1e-5, atol=1e-5, check_stride=True)
    assert "batched_nms" in explain()


def in_double(images, targets):
    wide = [{**target, "boxes": target["boxes"].double()} for target in targets]
    return [image.double() for image in images], wide


@every_family
def test_it_runs_every_operator_that_convert_does(family):
    model, images = detector(family), pictures()
    targets = targets_for(images, (3, 5))

    def run(model):
        return operators_run_by(
            lambda: (model.eval()(images), training_step(model, images, targets))
        )

    by_convert = run(convert(copy.deepcopy(model)))
    with install(), declarations_checked():
        assert run(model) >= by_convert != set()
        assert "through install()" in explain(model) and "stock" not in explain(model)
    assert run(model) == set()


@every_family
def test_autocast_gives_stocks_dtypes(family):
    model, images = detector(family), pictures()
    with torch.autocast("cpu", torch.bfloat16), torch.no_grad():
        expected = model(images)
        with install():
            assert_close(model(images), expected, rtol=5e-2, atol=5e-2, check_stride=True)
    assert "in half precision" in explain()


SAVING = """
import io, sys, hashlib, torch, torchvision, detops_torch
from detectors import *
if sys.argv[2] == "on":
    detops_torch.install()
model, images = detector(sys.argv[1]), pictures((96, 128))
with torch.no_grad():
    model(images)

def show(save, *arguments, **options):
    save(*arguments, file := io.BytesIO(), **options)
    print(hashlib.sha256(file.getvalue()).hexdigest())

show(torch.save, model)
show(detops_torch.jit.save, detops_torch.jit.script(model))
with torch.no_grad():
    show(detops_torch.jit.save, detops_torch.jit.trace(Flattened(model), (*images,)))
    show(torch.onnx.export, Flattened(model).eval(), (*images,), dynamo=False)
pooler = torchvision.ops.RoIPool(2, 1.0)
class Head(torch.nn.Module):
    def forward(self, maps, rois):
        return pooler(torch.max_pool2d(maps, 2), rois), torchvision.ops.box_iou(*[rois[:, 1:]] * 2)
print(torch.export.export(Head(), (torch.ones(1, 8, 200, 200), torch.zeros(3, 5))))
"""


@pytest.mark.slow
@pytest.mark.parametrize("family", EXPORTED_FAMILIES)
def test_pickles_scripts_traces_and_onnx_graphs_have_stocks_bytes(family, tmp_path):
    (tmp_path / "saving.py").write_text(SAVING)
    options = {"PYTHONPATH": f"{ROOT}:{ROOT / 'tests'}", "PYTHONHASHSEED": "0"}
    on, off = (run_python(tmp_path / "saving.py", family, s, **options) for s in ("on", "off"))
    assert output_of(on) == output_of(off) and "torchvision.roi_pool" in on.stdout


@pytest.mark.parametrize("family", ["mask_rcnn", "ssd"])
@torch.no_grad()
def test_a_compiled_model_gains_too(family):
    torch.compiler.reset()
    model, images = detector(family), pictures((96, 128))
    expected, compiled = model(images), torch.compile(model, backend="eager")
    with install():
        assert_close(compiled(images), expected, **NEAR)
        assert "detops::batched_nms" in events_of(lambda: compiled(images))
    assert libraries_run_by(lambda: compiled(images)) == {"torchvision"}


def test_a_function_keeps_its_identity_signature_and_source():
    def looks():
        function = torchvision.ops.box_iou
        facts = inspect.signature(function), inspect.getsource(function), function.__doc__
        return *facts, pickle.dumps(imported_earlier), function, dict(vars(function))

    boxes, before, code = random_boxes(9), looks(), imported_earlier.__code__
    finders = [*sys.meta_path]
    with install():
        assert looks() == before
        assert operators_run_by(lambda: imported_earlier(boxes, boxes2=boxes)) == {
            "detops::box_iou"
        }
    assert imported_earlier.__code__ is code and set(sys.meta_path) <= set(finders)


def test_a_subclass_keeps_its_own_methods_and_gains_in_the_others():
    class Heads(detection.roi_heads.RoIHeads):
        def _detections(self):
            raise AssertionError("a name that our step has too")

        def postprocess_detections(self, *arguments):
            return [[p[:1] for p in parts] for parts in super().postprocess_detections(*arguments)]

    model, images = detector("mask_rcnn"), pictures()
    model.roi_heads.__class__ = Heads
    expected = model(images)
    with install():
        assert_close(model(images), expected, **NEAR)
        assert "postprocess_detections is your own" in explain(model)
    assert "batched_nms 4" in explain() and len(expected[0]["masks"]) == 1


def test_a_patch_runs_and_is_named(monkeypatch):
    model, images, calls = detector("mask_rcnn"), pictures(), []
    paste = detection.roi_heads.paste_mask_in_image
    monkeypatch.setattr(
        detection.roi_heads, "paste_mask_in_image", lambda *x: calls.append(1) or paste(*x)
    )
    with install():
        model(images)
    assert len(calls) == 24
    assert (
        "GeneralizedRCNNTransform.postprocess ran as stock once, because "
        "torchvision.models.detection.roi_heads.paste_mask_in_image is your own."
    ) in explain()


def test_the_counts_are_the_calls_since_install():
    boxes, scores = random_boxes(200), torch.rand(200)
    for _ in range(2):
        with install():
            assert explain() == "detops served no call."
            install()
            for _ in range(3):
                torchvision.ops.nms(boxes, scores, 0.5)
            torchvision.ops.box_iou(boxes.half(), boxes.half())
        torchvision.ops.nms(boxes, scores, 0.5)
        assert explain().splitlines() == [
            "detops served these calls: nms 3.",
            "  box_iou ran as stock once, for other arguments.",
        ]


def test_exclude():
    model, images = detector("mask_rcnn"), pictures((300, 400))

    def run():
        return operators_run_by(lambda: (model(images), torch.max_pool2d(images[0], 2)))

    with install():
        everything = run()
        with install(exclude=["paste_masks", "max_pool"]):
            assert everything - run() == {"detops::paste_masks", "detops::_max_pool2d"}
            assert "because paste_masks is excluded" in explain(model)
        with install("torchvision"):
            assert run() == {
                "detops::_max_pool2d",
                "detops::_conv2d_by_route",
            } and "torchvision is excluded" in explain(model)
        with install("nms"):
            assert not any("nms" in name for name in run())
        with pytest.raises(ValueError, match="names 'nmss', which is neither a host nor an"):
            install(["nmss"])
        assert run() == everything
        uninstall()
        assert run() == set()


@pytest.mark.slow
@pytest.mark.parametrize(
    "imports",
    [
        "import detops_torch; detops_torch.install(); assert 'torchvision' not in sys.modules",
        "import detops_torch; detops_torch.install(); import detops_torch.models",
        "import torchvision, detops_torch; detops_torch.install()",
    ],
)
def test_in_any_order_of_imports(imports):
    script = f"""
import sys
{imports}
from detectors import *
detector("mask_rcnn")(pictures())
sys.modules["torchvision"].ops.nms(random_boxes(99), torch.rand(99), 0.5)
print(detops_torch.explain())
"""
    process = run_python("-W", "error::UserWarning", "-c", script, PYTHONPATH="tests")
    assert "batched_nms 4" in output_of(process) and " nms 1" in process.stdout


@pytest.mark.slow
@pytest.mark.parametrize("switch", ["detops_torch.install()", "detops_torch.convert(model)"])
def test_torchvision_edited_in_place_keeps_running(tmp_path, switch):
    source = Path(torchvision.__file__).parent
    shutil.copytree(source, tmp_path / "torchvision", ignore=shutil.ignore_patterns("*.pyc"))
    for libraries in source.parent.glob("torchvision.libs"):
        (tmp_path / libraries.name).symlink_to(libraries)
    file = tmp_path / "torchvision" / "models" / "detection" / "roi_heads.py"
    edited = file.read_text().replace("keep[: self.detections_per_img]", "keep[:2]")
    file.write_text(edited.replace("mask_prob = x.sigmoid()", "mask_prob = x * 0"))
    script = f"""
import detops_torch
from detectors import *
model = detector("mask_rcnn")
{switch}
found = model(pictures())[0]
print(len(found["masks"]), found["masks"].any().item(), detops_torch.explain(model))
"""
    process = run_python("-c", script, PYTHONPATH=f"{tmp_path}:tests")
    assert output_of(process).startswith("2 False")
    assert process.stdout.count("is not a version that detops has been tested with") == 2
    assert "RoIHeads.postprocess_detections" in process.stderr


@pytest.mark.parametrize("family", ["faster_rcnn", "retinanet", "ssd"])
def test_a_target_that_touches_no_anchor_has_stocks_losses(family):
    model, images = detector(family), pictures((96, 128))
    targets = targets_for(images, [3])
    targets[0]["boxes"][2] += 5000
    expected = training_step(model, images, targets)[0]
    with install():
        assert_close(training_step(model, images, targets)[0], expected, **NEAR)


def test_an_inverted_box_has_stocks_level():
    pooler = torchvision.ops.MultiScaleRoIAlign(["0", "1"], 3, 2)
    features = {"0": torch.rand(1, 8, 16, 16), "1": torch.rand(1, 8, 8, 8)}
    inputs = features, [torch.tensor([[40, 0, 9, 50.0], [0, 0, 30, 30]])], [(64, 64)]
    with install():
        actual = pooler(*inputs)
    assert_close(actual, pooler(*inputs))
    assert "multi_scale_roi_align 1" in explain()


def test_replaced_pools_work_wherever_stocks_do():
    maps, rois = torch.rand(1, 4, 9, 9), torch.tensor([[0, 1, 1, 7, 7.0]])
    pools = torchvision.ops.roi_pool, torchvision.ops.ps_roi_align, torchvision.ops.ps_roi_pool
    with install():
        for pool in pools:
            assert not pool(maps.contiguous(memory_format=torch.channels_last), rois, 2)._is_view()
            compiled = torch.compile(pool, fullgraph=True, backend="eager")
            assert_close(compiled(maps, rois, 2), pool(maps, rois, 2))
        assert pools[0](maps, rois, 0).shape == (1, 4, 0, 0)


@pytest.mark.parametrize("before", [False, True])
def test_an_error_on_the_way_leaves_the_switch_as_it_was(monkeypatch, before):
    switch = sys.modules["detops_torch._switch.install"]
    maps, boxes = torch.rand(1, 8, 200, 200), random_boxes(50)

    def state():
        operators = operators_run_by(
            lambda: (torch.max_pool2d(maps, 2), imported_earlier(boxes, boxes))
        )
        return operators, [*sys.meta_path]

    with install(exclude="torchvision") if before else contextlib.nullcontext():
        expected = state()
        monkeypatch.setattr(switch, "load_adapter", lambda *_: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            install()
        assert state() == expected
