import pytest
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
