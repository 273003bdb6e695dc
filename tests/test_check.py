"""`python -m detops_torch check`."""

import re

import pytest
import torch
from samples import all_samples, results_and_gradients
from support import output_of, run_python

from detops_torch._check import trials

pytestmark = pytest.mark.slow

# Workers import the main script too. The one for the reference keeps the real functions.
PLANTED = """
import functools, os, runpy, time
import detops_torch

def plant(name, fault):
    real = getattr(detops_torch, name)
    setattr(detops_torch, name, functools.wraps(real)(lambda *args: fault(real(*args))))

def wrong_gradient(result):
    result.register_hook(lambda grad: grad * 1.1) if result.requires_grad else None
    return result

def device_fault(result):
    raise RuntimeError("CUDA error: an illegal memory access was encountered\\nadvice")

if __name__ == "__main__":
    runpy.run_module("detops_torch", run_name="__main__")
elif os.environ.get("ATEN_CPU_CAPABILITY") != "default":
    plant("nms", lambda kept: kept.flip(0))
    plant("batched_nms", lambda kept: os.abort())
    plant("match_boxes", device_fault)
    plant("max_pool", wrong_gradient)
    plant("box_iou_rotated", lambda overlaps: time.sleep(1000))
"""


def rows_of(output):
    rows = [[cell.strip() for cell in line.split("|")[1:-1]] for line in output.splitlines()]
    return {name: cells for name, *cells in [*filter(None, rows)][2:]}


def test_no_fault_hides_another_row(tmp_path):
    (tmp_path / "planted.py").write_text(PLANTED)
    chosen = "^(nms|batched_nms|match_boxes|max_pool|box_iou_rotated|nms_padded)$"
    process = run_python(
        tmp_path / "planted.py", "check", chosen, "--timeout", 10, CUDA_VISIBLE_DEVICES=""
    )
    assert process.returncode == 1
    rows, stopped = rows_of(process.stdout), ["FAILED"] + ["not run"] * 3
    assert {name: cells[:4] for name, cells in rows.items()} == {
        "nms": ["FAILED"] * 4,
        "batched_nms": stopped,
        "match_boxes": stopped,
        "max_pool": ["FAILED"] * 4,
        "box_iou_rotated": stopped,
        "nms_padded": ["ok"] * 4,
    }
    assert re.fullmatch(r"[\d.]+ \([\d.]+x\)", rows["nms"][4])
    for reason in [
        r"nms, float32: [\d,]+ of [\d,]+ values differ in tensor 0",
        r"batched_nms, float32: the process crashed",
        r"match_boxes, float32: RuntimeError: CUDA error: an illegal .* encountered\n",
        r"max_pool, float16: [\d,]+ of [\d,]+ values differ in tensor 1",
        r"box_iou_rotated, float32: no answer in 10 s",
    ]:
        assert re.search(f"- cpu: {reason}", process.stdout)


@pytest.mark.extended
def test_every_operator_passes():
    output = output_of(run_python("-m", "detops_torch", "check"))
    assert list(rows_of(output)) == list(all_samples("cpu", with_rle=True))
    assert output.endswith("All passed.\n")
    if not torch.cuda.is_available():
        assert f"gradients of {trials.describe('cpu')}, against" in output


@pytest.mark.parametrize(
    "pattern, words", [("(", "not a regular expression"), ("x{9}", "nms_padded")]
)
def test_bad_choice_of_operators(pattern, words, monkeypatch, capsys):
    from detops_torch.__main__ import main

    monkeypatch.setattr("sys.argv", ["detops_torch", "check", pattern])
    with pytest.raises(SystemExit, match="2"):
        main()
    assert words in capsys.readouterr().err


@pytest.mark.parametrize("name", ["sigmoid_focal_loss-sum", "complete_box_iou_loss-sum"])
def test_half_precision_gradients_of_sums_are_finite(name):
    results = results_and_gradients(trials._sample(name, "cpu", "float16"))
    assert all(result.isfinite().all() and result.any() for result in results)
