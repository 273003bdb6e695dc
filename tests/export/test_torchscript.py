"""Scripted and traced models, in other processes and in later releases."""

import io
import subprocess

import numpy
import pytest
import torch
from detectors import (
    AWKWARD_SIZES,
    FAMILIES,
    Flattened,
    Resizing,
    assert_same_detections,
    detector,
    pictures,
)
from samples import Calls, all_samples, inputs_of
from support import ROOT, output_of, run_python

import detops_torch

pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore:.*always returns"
)


@pytest.fixture(scope="module")
def saved_mask_rcnn(tmp_path_factory):
    path = tmp_path_factory.mktemp("scripted") / "model.pt"
    model = detops_torch.convert(detector("mask_rcnn")).requires_grad_(False)
    detops_torch.jit.script(model).save(path)
    return model, path


def reloaded(module):
    return detops_torch.jit.load(io.BytesIO(module.save_to_buffer()))


def test_traced_operators_take_other_sizes():
    first, second = (list(all_samples("cpu", count=n, side=n + 1).values()) for n in (5, 9))
    traced = detops_torch.jit.trace(Calls(first), inputs_of(first))
    torch.testing.assert_close(traced(*inputs_of(second)), Calls(second)(*inputs_of(second)))


def test_sizes_that_come_from_a_shape_stay_variable():
    ops, samples = detops_torch, all_samples("cpu", count=9, side=12)
    maps, rois = samples["roi_align"].tensors
    boxes, scores = samples["nms_padded"].tensors
    turned = samples["nms_rotated"].tensors[0]

    def calls(ruler):
        size, most = ruler.shape, ruler.size(0)
        pooled = [
            sample._replace(options=[size, *sample.options[1:]]).call()
            for name, sample in samples.items()
            if sample.options[:1] in ([[2, 3]], [[6, 7]]) and not name.startswith("ps_")
        ]
        assert len(pooled) == 16
        return (
            *pooled,
            ops.roi_align(maps, rois, most, numpy.float32(0.5), numpy.int64(2)),
            ops.ps_roi_pool(maps.repeat(1, 12, 1, 1), rois, size),
            ops.max_pool(maps, list(size)),
            ops.nms(boxes[0], scores[0], 0.9, most),
            ops.batched_nms(boxes[0], scores[0], rois[:, 0], 0.9, most),
            ops.nms_rotated(turned, scores[0], 0.9, None, most),
            *ops.soft_nms(boxes[0], scores[0], max_output=most),
            *ops.nms_padded(boxes, scores, 0.9, most, -float("inf")),
            *ops.multiclass_nms(boxes, scores[..., None], 0.9, most),
            ops.non_max_suppression(boxes, scores[:, None], most, 0.9),
        )

    traced = reloaded(detops_torch.jit.trace(calls, torch.empty(2, 3)))
    torch.testing.assert_close(traced(torch.empty(3, 4)), calls(torch.empty(3, 4)))


@pytest.mark.parametrize("family", FAMILIES)
def test_traced_detector_takes_other_sizes(family):
    model = Flattened(detops_torch.convert(detector(family))).eval()
    traced = reloaded(detops_torch.jit.trace(model, pictures((120, 160), (100, 90))))
    assert "torchvision::" not in str(traced.inlined_graph)
    for sizes in (((480, 640), (70, 99)), ((90, 60), (50, 200))):
        images = pictures(*sizes)
        torch.testing.assert_close(traced(*images), model(*images), rtol=1e-3, atol=1e-3)


@pytest.mark.slow
@pytest.mark.extended
def test_scripted_and_traced_resizing_round_as_eager_mode_does():
    model = detops_torch.convert(Resizing())
    others = detops_torch.jit.script(model), detops_torch.jit.trace(model, torch.empty(1, 50, 70))
    for size in AWKWARD_SIZES[::6]:
        image = torch.empty(1, *size)
        assert [other(image).shape for other in others] == [Resizing()(image).shape] * 2


def test_the_functions_are_torchs_own():
    for name in detops_torch.jit.__all__:
        function = getattr(detops_torch.jit, name)
        assert function.__module__.startswith("torch.jit") and function.__name__ == name


@pytest.mark.slow
def test_runs_at_other_sizes_without_torchvision(saved_mask_rcnn, tmp_path):
    (model, path), images = saved_mask_rcnn, pictures((192, 96), (48, 64))
    torch.save(images, tmp_path / "images.pt")
    script = f"""
import sys
sys.modules["torchvision"] = None
import torch, detops_torch
torch.save(detops_torch.jit.load("{path}")(torch.load("images.pt"))[1], "found.pt")
"""
    output_of(run_python("-c", script, cwd=tmp_path, PYTHONPATH=str(ROOT)))
    assert_same_detections(torch.load(tmp_path / "found.pt"), model(images))


@pytest.mark.slow
def test_cpp_program_prints_the_same_detections(saved_mask_rcnn, tmp_path):
    (model, path), images = saved_mask_rcnn, pictures((96, 128))
    torch.save(images[0], tmp_path / "image.pt")
    settings = [
        f"-DCMAKE_PREFIX_PATH={detops_torch.cmake_prefix_path}",
        f"-DDETOPS_TORCH_DIR={torch.__path__[0]}",
        "-DCMAKE_EXE_LINKER_FLAGS=-Wl,--as-needed",
        "-DCMAKE_CXX_FLAGS=-Wall -Wextra -Werror",
    ]
    for command in (
        ["cmake", "-S", ROOT / "examples" / "cpp", "-B", tmp_path, *settings],
        ["cmake", "--build", tmp_path],
        [tmp_path / "detect", path, tmp_path / "image.pt"],
    ):
        output = output_of(subprocess.run(command, capture_output=True, text=True))
    printed = torch.tensor([[*map(float, line.split())] for line in output.splitlines()])
    found = model(images)[0]
    expected = torch.column_stack([found["labels"], found["scores"], found["boxes"]])
    torch.testing.assert_close(printed, expected, rtol=1e-3, atol=1e-3)
