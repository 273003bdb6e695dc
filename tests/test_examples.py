import re

import pytest
import torch
from PIL import Image
from support import output_of, run_python

pytestmark = pytest.mark.slow


def test_demo_finds_every_coin(tmp_path):
    output = output_of(run_python("examples/mask_rcnn.py", "--output", tmp_path))
    assert "Found 24 objects" in output and "the same count" in output
    assert Image.open(tmp_path / "mask_rcnn.png").size == (384, 303)


@pytest.mark.parametrize("missing", ["image", "weights"])
def test_demo_names_a_missing_file_in_one_line(tmp_path, missing):
    files = {"image": tmp_path / "photo.png", "weights": tmp_path / "weights.pt"}
    if missing != "image":
        Image.new("RGB", (8, 8)).save(files["image"])
    process = run_python("examples/mask_rcnn.py", *(f"--{k}={v}" for k, v in files.items()))
    assert process.returncode == 1
    assert process.stderr.count("\n") == 1 and str(files[missing]) in process.stderr


def test_yolo_postprocessing_finds_three_objects():
    lines = output_of(run_python("examples/yolo_postprocess.py")).splitlines()
    assert sorted(int(line.split()[1]) for line in lines) == [0, 16, 32]


@pytest.mark.extended
def test_deformable_detr_keeps_its_logits():
    output = output_of(run_python("examples/deformable_detr.py", "--size", 96, 128))
    assert float(output.split()[-1]) < 1e-4


def test_distributed_training_keeps_equal_weights(tmp_path):
    (tmp_path / "train.py").write_text(f"""
import torch, detops_torch, discs
torch.distributed.init_process_group("gloo")
rank = torch.distributed.get_rank()
model = detops_torch.convert(discs.small_mask_rcnn())
weights = lambda: torch.cat([p.detach().flatten() for p in model.parameters()])
before = weights()
discs.train(model, 4)
torch.save((before, weights()), f"{tmp_path}/{{rank}}.pt")
torch.distributed.destroy_process_group()
""")
    launch = "-m torch.distributed.run --standalone --local-addr=127.0.0.1 --nproc-per-node=2"
    settings = {"PYTHONPATH": ".:examples", "GLOO_SOCKET_IFNAME": "lo"}
    output_of(run_python(*launch.split(), tmp_path / "train.py", **settings))
    (before, first), (_, second) = (torch.load(tmp_path / f"{rank}.pt") for rank in range(2))
    assert torch.equal(first, second) and not torch.equal(first, before)


@pytest.mark.extended
def test_tiles_merge_into_one_detection_per_object(tmp_path):
    output = output_of(run_python("examples/tiled_coco.py", "--output", tmp_path / "results.json"))
    pieces, objects, true = map(int, re.search(r"(\d+) pieces\D+(\d+)\D+(\d+)", output).groups())
    assert pieces > 2 * true and abs(objects - true) <= 2
    assert float(re.search(r"IoU=0.50 .* = ([\d.]+)", output)[1]) > 0.95
