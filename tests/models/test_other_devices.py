"""torch's lazy device stands in for MPS, XPU and ROCm, where detops has no kernels."""

import copy
import warnings

import pytest
import torch
import torchvision
from detectors import assert_same_detections, detector, pictures
from samples import all_samples, leaves
from support import libraries_run_by, random_boxes, random_rois
from torch._subclasses import FakeTensorMode
from torch.utils._pytree import tree_map
from torchvision import tv_tensors
from torchvision.models.detection import _utils

import detops_torch
from detops_torch import convert, explain, jit
from detops_torch._library import BUILD
from detops_torch._switch import tensors
from detops_torch._switch.steps import steps_of
from detops_torch.models import _targets, roi_heads, transform

pytestmark = pytest.mark.filterwarnings("ignore:.*always returns a", "ignore:detops has no kernels")


@pytest.fixture(scope="session", autouse=True)
def lazy_device():
    pytest.importorskip("torch._lazy.ts_backend").init()


def moved(tree, device):
    return tree_map(lambda leaf: leaf.to(device) if torch.is_tensor(leaf) else leaf, tree)


# The other families fail on this device without detops too.
@pytest.mark.parametrize("family", ["retinanet", "fcos"])
@torch.no_grad()
def test_stock_code_runs_with_one_warning(family):
    stock, images = detector(family), pictures((96, 128))
    model = convert(copy.deepcopy(stock)).to("lazy")
    tensors._warn_once.cache_clear()
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        found = [model(moved(images, "lazy")) for _ in range(2)][1]
    ours = [str(warning.message) for warning in caught if "detops" in str(warning.message)]
    assert ours == ["detops has no kernels for this lazy device, so the stock code runs there"]
    assert_same_detections(moved(found, "cpu"), stock(images))
    assert all("no kernels for lazy:0" in line for line in explain(model).splitlines())
    assert libraries_run_by(lambda: model.cpu()(images)) == {"detops"}


def test_every_step_of_every_family_declines(monkeypatch):
    models = [convert(detector(family)) for family in ("mask_rcnn", "ssd", "retinanet", "fcos")]
    steps = [(m, step) for model in models for m in model.modules() for step in steps_of(type(m))]
    assert len(steps) > 20
    for module, step in steps:
        monkeypatch.setattr(step, "ours", lambda *_, odd: "ours")
        assert step.call_converted(module, (), {"odd": [{"boxes": torch.ones(1)}]}) == "ours"
        with pytest.raises(TypeError, match="unexpected keyword argument 'odd'"):  # from stock
            step.call_converted(module, (), {"odd": [{"boxes": torch.ones(1, device="lazy")}]})


@pytest.mark.parametrize("scripted", [False, True])
def test_single_modules(scripted):
    maps, rois, tv = torch.randn(1, 4, 99, 99), random_rois(3, 1, 9), torchvision.ops
    for stock, inputs in (
        (tv.RoIAlign(2, 1, 2), (maps, rois)),
        (tv.RoIPool(2, 1), (maps, rois)),
        (tv.PSRoIAlign(2, 1, 2), (maps, rois)),
        (tv.PSRoIPool(2, 1), (maps, rois)),
        (tv.MultiScaleRoIAlign(["0"], 2, 2), ({"0": maps}, [random_boxes(3, 9)], [(99, 99)])),
    ):
        model = convert(copy.deepcopy(stock))
        result = (jit.script(model) if scripted else model)(*moved(inputs, "lazy"))
        assert result.device.type == "lazy"
        torch.testing.assert_close(result.cpu(), stock(*inputs))


# torch crashes on running a whole scripted detector there, even a stock one.
def test_a_detector_scripted_there_holds_the_stock_code():
    graph = str(jit.script(convert(detector("retinanet")).to("lazy")).inlined_graph)
    assert "torchvision::nms" in graph and "detops::batched_nms" not in graph


def test_steps_scripted_elsewhere_go_through_the_cpu():
    boxes = random_boxes(9, 20)
    for step, inputs in (
        (_targets.match_anchors, (_utils.Matcher(0.5, 0.3), boxes[:3], boxes)),
        (transform._pasted, (torch.rand(9, 1, 4, 4), boxes, (20, 20))),
        (roi_heads._keypoints, (torch.rand(9, 2, 4, 4), boxes)),
    ):
        results = jit.script(step)(*moved(inputs, "lazy"))
        assert {result.device.type for result in leaves(results)} == {"lazy"}
        torch.testing.assert_close(moved(results, "cpu"), step(*inputs))


def test_a_direct_call_says_what_to_do():
    samples = all_samples("cpu")
    conv2d = samples.pop("conv2d-silu")  # which runs on every device
    torch.testing.assert_close(conv2d.call(*moved(conv2d.tensors, "lazy")).cpu(), conv2d.call())
    for sample in samples.values():
        with pytest.raises(RuntimeError, match=r"got one on lazy:0. Move them with \.cpu\(\), or"):
            sample.call(*moved(sample.tensors, "lazy"))


def test_cuda_tensors_in_a_build_without_cuda(monkeypatch):
    monkeypatch.setitem(BUILD, "cuda", "")
    with FakeTensorMode():
        on_gpu, on_cpu = torch.ones(1, device="cuda"), torch.ones(1)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert "no kernels" in tensors.objection(on_gpu, ())
    assert not tensors.objection(on_cpu, ())


@pytest.mark.skipif(torch.cuda.is_available(), reason="needs a machine without a GPU")
def test_a_gpu_that_the_kernels_cannot_use_is_explained(monkeypatch):
    reason = "driver is missing" if BUILD["cuda"] else "built without CUDA"
    assert not torch.ops.detops._has_kernels(torch.device("cuda"))
    with FakeTensorMode():
        on_gpu = torch.ones(1, device="cuda")
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    tensors._warn_once.cache_clear()
    with pytest.warns(UserWarning, match=f"the stock code runs there. .*{reason}"):
        assert "no kernels" in tensors.objection(on_gpu, ())


def test_tensor_subclasses_of_transforms_stay_fast():
    model = detops_torch.convert(detector("mask_rcnn"))
    images = [tv_tensors.Image(image) for image in pictures()]
    assert libraries_run_by(lambda: model(images)) == {"detops"}
