"""Ultralytics on detops, against its own functions."""

import copy
import importlib
import itertools

import pytest
import torch
import torchvision
from hosts import as_stock, assert_same_detections, assert_same_masks, converted, installed, needs
from support import (
    assert_same,
    events_of,
    output_of,
    random_boxes,
    run_python,
)

import detops_torch
from benchmarks.hosts import ultralytics as host

pytestmark = needs("ultralytics")


@pytest.fixture(autouse=True)
def utils():
    with installed("ultralytics"):
        importlib.import_module("ultralytics.utils.ops")
        yield importlib.import_module("ultralytics.utils")


@pytest.mark.parametrize("upsample", [True, False])
def test_masks(utils, device, upsample):
    given = [x.to(device) for x in (torch.randn(8, 24, 32), torch.randn(30, 8), random_boxes(30))]
    ours = utils.ops.process_mask
    assert_same_masks(
        ours(*given, (96, 128), upsample), as_stock(ours)(*given, (96, 128), upsample)
    )
    assert ours(given[0], given[1][:0], given[2][:0], (96, 128)).shape == (0, 24, 32)


@pytest.mark.parametrize("count", [3, 30])
def test_masks_at_the_size_of_the_image(utils, device, count):
    ours = utils.ops.process_mask_native
    for size in [(24, 32), *itertools.product(range(85, 100), (64, 127, 200))]:
        boxes = random_boxes(count, min(size), (20, 90))
        given = [x.to(device) for x in (torch.randn(8, 24, 32), torch.randn(count, 8), boxes)]
        assert_same_masks(ours(*given, size), as_stock(ours)(*given, size))


@pytest.mark.parametrize("options", [{}, {"k": 3, "n": 2, "shortcut": True}])
def test_sppf(device, options):
    stock = (
        importlib.import_module("ultralytics.nn.modules").SPPF(8, 8, **options).to(device).eval()
    )
    detops_torch.uninstall()
    ours = detops_torch.convert(copy.deepcopy(stock), skip=("cv1", "cv2"))  # which would round
    maps = torch.randn(2, 8, 20, 17, device=device)
    gradients = [torch.autograd.grad(m(maps).sum(), m.cv1.conv.weight) for m in (ours, stock)]
    torch.testing.assert_close(*gradients)
    with torch.no_grad():
        assert_same(ours(maps), stock(maps))
        assert "detops::spatial_pyramid_pool" in events_of(lambda: ours(maps))
        ours.m.register_forward_hook(lambda _, __, output: output * 0)
        assert not torch.equal(ours(maps), stock(maps))


@pytest.mark.slow
@pytest.mark.parametrize("name", [*host.MODELS, "yolo11n-pose.yaml"])
def test_predictions_equal_its_own(name):
    size = (300, 401)
    stock, ours = (host.build(name, (320, 416)) for _ in range(2))
    found = host.predict(ours, size)
    events = events_of(lambda: host.predict(ours, size))
    assert {"detops::spatial_pyramid_pool", "detops::nms", "detops::conv2d"} <= events
    detops_torch.install(exclude=("conv2d",))
    unrounded = host.predict(ours, size)
    detops_torch.uninstall()
    expected = host.predict(stock, size)
    assert len(expected["boxes"]) > 0
    assert_same(unrounded["boxes"], expected["boxes"])
    assert_same_detections(found, expected)


@pytest.mark.slow
def test_validation_equals_its_own(tmp_path, monkeypatch):
    model, size = host.build("yolo11n-seg.yaml", (320, 320)), (320, 320)
    for folder in ("images", "labels"):
        (tmp_path / folder).mkdir()
    torchvision.io.write_png(host.scene(size).image.flip(0), str(tmp_path / "images" / "0.png"))
    # Its own best detections serve as the truth.
    model.overrides["imgsz"] = 320
    rows = host.predict(model, size)["boxes"][:20]
    outlines = rows[:, [0, 1, 2, 1, 2, 3, 0, 3]] / 320
    lines = [" ".join(map(str, [int(row[5]), *xy.tolist()])) for row, xy in zip(rows, outlines)]
    (tmp_path / "labels" / "0.txt").write_text("\n".join(lines))
    (tmp_path / "data.yaml").write_text(f"path: {tmp_path}\ntrain: images\nval: images\nnc: 80")
    checks = importlib.import_module("ultralytics.data.utils")
    monkeypatch.setattr(checks, "check_font", lambda *_: None)  # which would download one

    def validate():
        options = {"project": tmp_path, "plots": False, "workers": 0, "rect": False}
        return model.val(data=tmp_path / "data.yaml", **options).results_dict

    assert {"detops::nms", "detops::assemble_masks"} <= events_of(validate)
    ours = validate()
    detops_torch.adapters.ultralytics.uninstall()
    assert ours == validate() and ours["metrics/mAP50(B)"] > 0.3


def test_a_switch_after_the_first_prediction_reaches_the_predictors_copy():
    detops_torch.uninstall()
    model, size = host.build("YOLO11n", (64, 64)), (64, 64)

    def is_fused():
        return "detops::spatial_pyramid_pool" in events_of(lambda: host.predict(model, size))

    assert not is_fused()
    with detops_torch.install():
        assert is_fused() and "not converted" not in detops_torch.explain(model)
    assert not is_fused() and "runs on detops" not in detops_torch.explain(model)
    converted(model)
    assert is_fused() and "predictor.model.model.model.9 (SPPF): runs on detops" in (
        detops_torch.explain(model)
    )


@pytest.mark.slow
def test_a_saved_model_opens_without_detops(tmp_path):
    converted(host.build("YOLO11n", (64, 64))).save(tmp_path / "yolo.pt")
    script = """
import sys, torch, ultralytics
sys.modules["detops_torch"] = None
print(len(ultralytics.YOLO("yolo.pt").predict(torch.rand(1, 3, 64, 64), verbose=False)))
"""
    assert output_of(run_python("-c", script, cwd=tmp_path)).endswith("1\n")


def test_the_attention_of_rt_detr(device):
    from ultralytics.nn.modules.transformer import MSDeformAttn

    layer = MSDeformAttn(32, 2, 4, 3).to(device)
    torch.nn.init.normal_(layer.attention_weights.weight)
    given = torch.randn(2, 9, 32), torch.rand(2, 9, 1, 4), torch.randn(2, 42, 32)

    def attend():
        return layer(*(tensor.to(device) for tensor in given), [[6, 5], [3, 4]])

    actual = attend()
    assert "detops::multi_scale_deformable_attention" in events_of(attend)
    detops_torch.uninstall()
    torch.testing.assert_close(actual, attend())
