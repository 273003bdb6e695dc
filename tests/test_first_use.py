"""The trial that a switch gives a GPU before it uses it. The emulator plays the GPU."""

from unittest import mock

import pytest
import torch
from support import EMULATOR, needs_emulator, output_of, run_python

from detops_torch._check import first_use

# CPU tensors count as being on cuda:0, where the emulated kernels run, unless they are the
# trial's reference.
PRELUDE = """
import copy, warnings, torch, torchvision, detops_torch
from unittest import mock
from detectors import assert_same_detections, detector, pictures
from detops_torch._check import first_use
from detops_torch._switch import explain, steps, tensors
from detops_torch._switch.rebinding import Holding
from support import events_of

emulator, outcome = torch.ops.detops_emulator, first_use._outcome
objection_to = tensors._objection_to

def emulated_outcome(sample, device):
    emulator.emulate(device != "cpu")
    try:
        return outcome(sample, "cpu")
    finally:
        emulator.emulate(True)

def doubt_about(device, operators):
    return tensors.doubt_on_gpu(0, operators)

tensors.torch = Holding(torch, cuda=Holding(torch.cuda, is_available=lambda: True))
first_use._outcome = emulated_outcome
steps.doubt_about = explain.doubt_about = doubt_about

def objection_on_gpu(tensor, operators, full_precision):
    doubt = doubt_about(None, operators)
    return objection_to(tensor, operators, full_precision) or (doubt and f"because {doubt}")

tensors._objection_to = objection_on_gpu

def operators_of(call):
    return {name for name in events_of(call) if name.startswith(("detops::", "torchvision::"))}
"""


def run_emulated(script):
    settings = {"DETOPS_LIBRARY": str(EMULATOR), "DETOPS_EMULATOR_ORDER": "random"}
    output_of(run_python("-c", PRELUDE + script, PYTHONPATH="tests", **settings))


@pytest.mark.slow
@needs_emulator
def test_a_sound_gpu_is_tried_once_and_leaves_no_trace():
    run_emulated("""
warnings.filterwarnings("error", ".*detops")
stock = torchvision.ops.RoIAlign(2, 1.0, 2)
model = detops_torch.convert(copy.deepcopy(stock))
inputs = torch.rand(1, 2, 5, 5), torch.tensor([[0, 1, 1, 4, 4.0]])
state = torch.get_rng_state()
with torch.autocast("cpu"), torch.no_grad():
    traced = detops_torch.jit.trace(model, inputs, check_trace=False)
assert first_use._failures == {0: {}} and torch.get_rng_state().equal(state)
assert str(traced.inlined_graph).count("detops::") == 1
first_use._outcome = None
assert operators_of(lambda: model(*inputs)) == {"detops::roi_align"}

first_use._outcome = emulated_outcome
for make in (
    lambda: torch.export.export(model, inputs).module(),
    lambda: torch.compile(model, fullgraph=True, backend="eager"),
):
    first_use._failures.clear()
    run = make()
    torch.testing.assert_close(run(*inputs), stock(*inputs))
    assert first_use._failures == {0: {}}
    assert operators_of(lambda: run(*inputs)) == {"detops::roi_align"}
""")


@pytest.mark.slow
@needs_emulator
def test_only_a_faulty_operator_keeps_its_stock_code():
    run_emulated("""
emulator.plant_fault("PoolBin")
stock, images = detector("mask_rcnn"), pictures((96, 128))
model = detops_torch.convert(copy.deepcopy(stock))
with warnings.catch_warnings(record=True) as caught, torch.no_grad():
    warnings.simplefilter("always")
    assert_same_detections(model(images), stock(images))
    ran = operators_of(lambda: model(images))
[text] = [str(warning.message) for warning in caught if "detops" in str(warning.message)]
assert "multi_scale_roi_align (" in text and "nms" not in text and "detops check" in text
assert {"torchvision::roi_align", "detops::batched_nms"} <= ran, ran
assert not {"detops::roi_align", "detops::multi_scale_roi_align"} & ran
assert "because multi_scale_roi_align failed the trial on cuda:0" in detops_torch.explain(model)
with mock.patch.multiple("torch.cuda", is_initialized=lambda: True, current_device=lambda: 0):
    graph = str(detops_torch.jit.script(model).inlined_graph)
assert "detops::multi_scale" not in graph and "detops::batched_nms" in graph
""")


@pytest.mark.slow
@needs_emulator
def test_a_faulty_operator_without_stock_code_raises():
    pytest.importorskip("mmcv")
    run_emulated("""
import pytest
emulator.plant_fault("Gradients")  # of RoIAlign's backward
detops_torch.adapters.mmcv.install()
import mmcv.ops
boxes = torch.tensor([[0, 1, 1, 4, 4.0]])
with pytest.warns(UserWarning, match="roi_align"):
    assert mmcv.ops.nms(boxes[:, 1:], boxes[:, 0], 0.5)[1].tolist() == [0]
with pytest.raises(NotImplementedError, match="because roi_align failed the trial on cuda:0"):
    mmcv.ops.RoIAlign(2)(torch.rand(1, 2, 5, 5), boxes)
""")


@pytest.mark.slow
@needs_emulator
def test_an_override_waits_for_the_trial():
    run_emulated("""
emulator.plant_fault("PoolBin")
maps, rois = torch.rand(1, 8, 30, 30), torch.tensor([[0, 1, 1, 4, 4.0]] * 50)

def pool_and_suppress():
    torchvision.ops.roi_align(maps, rois, 3)
    torchvision.ops.nms(rois[:, 1:], rois[:, 0], 0.5)

with detops_torch.install(), warnings.catch_warnings(record=True):
    pool_and_suppress()
    report = detops_torch.explain()
    assert operators_of(pool_and_suppress) - {"torchvision::nms"} == {
        "detops::nms", "torchvision::roi_align"
    }
assert report.splitlines() == [
    "detops served these calls: nms 1.",
    "  roi_align ran as stock once, on a GPU where it has not passed its trial.",
], report
""")


@pytest.fixture
def untried(monkeypatch):
    monkeypatch.setattr(first_use, "_failures", {})


def test_an_operator_that_raises_fails(untried, monkeypatch):
    outcome = first_use._outcome

    def faulty(sample, device):
        if device != "cpu" and sample.function.__name__ == "nms":
            raise RuntimeError("a launch failed\nadvice")
        return outcome(sample, "cpu")

    monkeypatch.setattr(first_use, "_outcome", faulty)
    with pytest.warns(UserWarning, match=r"nms \(a launch failed\)"):
        assert first_use.failures_on(3) == {"nms": "a launch failed"}


def test_a_full_gpu_is_tried_again_later(untried, monkeypatch):
    outcome = first_use._outcome
    monkeypatch.setattr(first_use, "_outcome", mock.Mock(side_effect=torch.OutOfMemoryError))
    assert first_use.failures_on(0) is None
    monkeypatch.setattr(first_use, "_outcome", lambda sample, device: outcome(sample, "cpu"))
    assert first_use.failures_on(0) == {}


def test_no_trial_runs_during_a_capture(untried, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "is_current_stream_capturing", lambda: True)
    assert first_use.failures_on(0) is None and first_use._failures == {}


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_this_gpu_passes_and_keeps_its_random_stream(untried):
    state = torch.cuda.get_rng_state()
    assert first_use.failures_on(0) == {}
    assert torch.cuda.get_rng_state().equal(state)
