"""mmdet's own scripts, unchanged, through `python -m detops_torch run`."""

import importlib.util
import re
from pathlib import Path

import pytest
from hosts import needs
from support import ROOT, output_of, run_python

pytestmark = [needs("mmdet"), pytest.mark.slow]
CONFIG = ROOT / "examples" / "mmdet" / "config.py"


@pytest.fixture
def run(tmp_path):
    output_of(run_python(CONFIG.with_name("draw_shapes.py"), cwd=tmp_path))
    return lambda *words: output_of(run_python("-m", "detops_torch", "run", *words, cwd=tmp_path))


def tool(name):
    return Path(importlib.util.find_spec("mmdet").origin).parent / ".mim" / "tools" / name


def precisions(log):
    return [float(re.findall(rf"coco/{kind}_mAP_50: (\S+)", log)[-1]) for kind in ("bbox", "segm")]


def test_learns_resumes_and_evaluates(run):
    early = run(tool("train.py"), CONFIG, "--cfg-options", "train_cfg.max_epochs=1")
    late = run(tool("train.py"), CONFIG, "--resume")
    assert "resumed epoch: 1, iter: 64" in late
    assert max(precisions(early)) < 0.9 < min(precisions(late))
    tested = run(tool("test.py"), CONFIG, "work_dirs/config/epoch_5.pth")
    assert precisions(tested) == precisions(late)
