"""What users saved with earlier releases. See released/record.py."""

import base64
import io
import re
import zipfile
from pathlib import Path

import pytest
import torch
from detectors import assert_same_detections
from support import libraries_run_by

import detops_torch

RELEASED = Path(__file__).parent / "released"


def test_released_schemas_still_hold():
    current = {s.name: s for s in torch._C._jit_get_all_schemas() if s.name.startswith("detops::")}
    lines = (RELEASED / "schemas.txt").read_text().splitlines()
    released = {schema.name: schema for schema in map(torch._C.parse_schema, lines)}
    assert set(released) == set(current), "list every operator in schemas.txt, and remove none"
    for name, schema in released.items():
        assert current[name].is_backward_compatible_with(schema), name


def test_released_archives_still_run():
    called = ""
    for path in RELEASED.glob("[0-9]*.pt"):
        extra = {"data": b""}
        archive = detops_torch.jit.load(path, _extra_files=extra)
        inputs, expected = torch.load(io.BytesIO(extra["data"]))
        called += str(archive.inlined_graph)
        torch.testing.assert_close(archive(*inputs), expected)
    public = [s.name for s in torch._C._jit_get_all_schemas() if s.name.startswith("detops::")]
    assert all(f"{name}(" in called for name in public if "::_" not in name)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("pickled-*.pt")), ids=lambda path: path.name)
@torch.no_grad()
def test_released_pickles_still_run(path):
    saved = torch.load(path, weights_only=False)
    assert len(saved["detectors"]) == 6 and len(saved["modules"]) > 15
    images = saved["images"]
    for model, expected in saved["detectors"]:
        assert_same_detections(model(images), expected)
        assert libraries_run_by(lambda model=model: model(images)) == {"detops"}
        assert_same_detections(detops_torch.jit.script(model)(images)[1], expected)
        assert_same_detections(detops_torch.revert(model)(images), expected)
    for module, inputs, expected in saved["modules"]:
        torch.testing.assert_close(module(*inputs), expected)


@pytest.mark.skipif(torch.__version__ < "2.14", reason="torch cannot read a later torch's programs")
@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.pt2")), ids=lambda path: path.name)
def test_released_programs_still_run(path):
    if path.name == "mask_rcnn-0.1.0.pt2" and torch.__version__.startswith("2.15."):
        pytest.skip("torch 2.15 cannot load a size that was truncated from a float")
    extra = {"data": ""}
    program = torch.export.load(path, extra_files=extra)
    inputs, expected = torch.load(io.BytesIO(base64.b64decode(extra["data"])))
    torch.testing.assert_close(program.module()(*inputs), expected, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("path", sorted(RELEASED.glob("*.pt*")), ids=lambda path: path.name)
def test_released_files_hold_no_paths(path):
    archive = zipfile.ZipFile(path)
    contents = b"".join(map(archive.read, archive.namelist()))
    assert not re.search(rb"site-packages|/\w+/\w+\.py", contents)
