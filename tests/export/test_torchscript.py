"""Scripted and traced models, in other processes and in later releases."""

import io
import subprocess
from pathlib import Path

import pytest
import torch
from detectors import FAMILIES, assert_same_detections, detector, pictures
from samples import Calls, all_samples, inputs_of
from support import ROOT, output_of, run_python

import detops_torch

RELEASED = Path(__file__).parent / "released"
pytestmark = pytest.mark.filterwarnings(
    "ignore::torch.jit.TracerWarning", "ignore:.*always returns"
)


@pytest.fixture(scope="module")
def saved_mask_rcnn(tmp_path_factory):
    path = tmp_path_factory.mktemp("scripted") / "model.pt"
    model = detops_torch.convert(detector("mask_rcnn")).requires_grad_(False)
    torch.jit.script(model).save(path)
    return model, path


def test_traced_operators_take_other_sizes():
    first, second = (list(all_samples("cpu", count=n, side=n + 1).values()) for n in (5, 9))
    traced = torch.jit.trace(Calls(first), inputs_of(first))
    torch.testing.assert_close(traced(*inputs_of(second)), Calls(second)(*inputs_of(second)))


@pytest.mark.parametrize("family", FAMILIES)
@torch.no_grad()
def test_traced_detector(family):
    class FirstImage(torch.nn.Sequential):
        def forward(self, image):
            return self[0]([image])[0]

    model = FirstImage(detops_torch.convert(detector(family))).eval()
    traced = torch.jit.trace(model, pictures((96, 128))[0], strict=False, check_trace=False)
    image = pictures((96, 128))[0]
    assert_same_detections([traced(image)], [model(image)])


@pytest.mark.slow
def test_runs_at_other_sizes_without_torchvision(saved_mask_rcnn, tmp_path):
    (model, path), images = saved_mask_rcnn, pictures((192, 96), (48, 64))
    torch.save(images, tmp_path / "images.pt")
    script = f"""
import sys
sys.modules["torchvision"] = None
import torch, detops_torch
torch.save(torch.jit.load("{path}")(torch.load("images.pt"))[1], "found.pt")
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


def test_released_schemas_still_hold():
    current = {s.name: s for s in torch._C._jit_get_all_schemas() if s.name.startswith("detops::")}
    lines = (RELEASED / "schemas.txt").read_text().splitlines()
    released = {schema.name: schema for schema in map(torch._C.parse_schema, lines)}
    assert set(released) == set(current), "list every operator in schemas.txt, and remove none"
    for name, schema in released.items():
        assert current[name].is_backward_compatible_with(schema), name


def test_released_archives_still_run():
    called = ""
    for path in RELEASED.glob("*.pt"):
        extra = {"data": b""}
        archive = torch.jit.load(path, _extra_files=extra)
        inputs, expected = torch.load(io.BytesIO(extra["data"]))
        called += str(archive.inlined_graph)
        torch.testing.assert_close(archive(*inputs), expected)
    public = [s.name for s in torch._C._jit_get_all_schemas() if s.name.startswith("detops::")]
    assert all(f"{name}(" in called for name in public if "::_" not in name)
