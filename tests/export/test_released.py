"""What users saved with earlier releases. See released/record.py."""

import base64
import importlib.util
import io
import pickle
import re
import zipfile
from pathlib import Path

import pytest
import torch
from detectors import assert_same_detections
from support import ROOT, libraries_run_by, output_of, run_python

import detops_torch

RELEASED = Path(__file__).parent / "released"


def test_released_schemas_still_hold():
    current = {s.name: s for s in torch._C._jit_get_all_schemas() if s.name.startswith("detops::")}
    lines = (RELEASED / "schemas.txt").read_text().splitlines()
    released = {schema.name: schema for schema in map(torch._C.parse_schema, lines)}
    public = {name for name in current if "::_" not in name}
    assert public <= {*released} <= {*current}, "list every public operator, and remove none"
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
        # Since 0.3.0, a converted model pickles as stock.
        if path.name not in ("pickled-0.1.0.pt", "pickled-0.2.0.pt"):
            detops_torch.convert(model)
        assert libraries_run_by(lambda model=model: model(images)) == {"detops"}
        assert "_stands_in" not in str([vars(module) for module in model.modules()])
        assert_same_detections(detops_torch.jit.script(model)(images)[1], expected)
        assert_same_detections(detops_torch.revert(model)(images), expected)
    for module, inputs, expected in saved["modules"]:
        torch.testing.assert_close(module(*inputs), expected)


@pytest.mark.slow
@pytest.mark.parametrize("host", ["transformers", "mmdet", "detectron2", "ultralytics"])
def test_released_pickles_of_other_hosts_still_run(host):
    """In a fresh process, where the pickle itself imports detops and the host."""
    if importlib.util.find_spec(host) is None:
        pytest.skip(f"needs {host}; see `make test-hosts`")
    script = f"""
import pickle, re, torch
if {host in ("mmdet", "detectron2")}:  # which lack their extensions
    import detops_torch
    getattr(detops_torch.adapters, "{host}".replace("mmdet", "mmcv")).install()
calls = torch.load("{host}-0.2.0.pt", weights_only=False)
import detops_torch
from record_hosts import result_of
for call, expected in calls:
    assert "runs on detops" in (report := detops_torch.explain(call[0])), report
    # These had no steps in 0.2.0.
    is_new = re.compile("Conv2d|ConvModule|BottleneckBlock|BasicStem|Head[)]").search
    assert all(is_new(line) for line in report.splitlines() if "through install" in line), report
    assert "stock" not in report, report
    torch.testing.assert_close(result_of(*call), expected, rtol=1e-3, atol=1e-3)
    assert b"detops" not in pickle.dumps(detops_torch.revert(call[0]))
"""
    paths = f"{ROOT}:{ROOT / 'tests'}"
    output_of(run_python("-c", script, cwd=RELEASED, PYTHONPATH=paths, YOLO_OFFLINE="1"))


def test_a_released_model_that_holds_functions_of_ops_still_calls_them():
    functions = torch.load(RELEASED / "functions-0.2.0.pt", weights_only=False).functions
    boxes = torch.tensor([[0, 0, 9, 9], [0, 0, 9, 8.0]])
    assert functions["nms"](boxes, boxes[:, 3], iou_threshold=0.5).tolist() == [0]
    plain = {name: getattr(detops_torch, name) for name in functions}
    assert len(plain) == 9 and pickle.loads(pickle.dumps(functions)) == plain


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
