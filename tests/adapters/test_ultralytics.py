"""Ultralytics on detops, against its own functions."""

import copy
import importlib
import itertools
import random
import sys

import pytest
import torch
import torchvision
from hosts import assert_same_detections, assert_same_masks, converted, installed, needs
from support import assert_same, events_of, for_each_seed, libraries_run_by, random_boxes

import detops_torch
from benchmarks.hosts import ultralytics as host

pytestmark = needs("ultralytics")


@pytest.fixture(autouse=True)
def utils():
    with installed("ultralytics"):
        yield importlib.import_module("ultralytics.utils")


def head_output(batch, classes, extras, anchors, dtype=torch.float32):
    boxes = torchvision.ops.box_convert(random_boxes(batch * anchors, 60), "xyxy", "cxcywh")
    scores = (torch.rand(batch * anchors, classes) ** 9 * 50).round() / 50  # with ties
    rows = torch.cat([boxes, scores, torch.randn(batch * anchors, extras)], 1)
    return rows.view(batch, anchors, -1).mT.contiguous().to(dtype)


@pytest.mark.parametrize("has_torchvision", [True, False])
def test_nms_equals_its_own(utils, device, monkeypatch, has_torchvision):
    ours = utils.nms.non_max_suppression

    def check():
        classes, extras = random.choice([1, 3, 80]), random.choice([0, 5])
        dtype = random.choice([torch.float32, torch.float32, torch.float16, torch.float64])
        prediction = head_output(2, classes, extras, random.choice([1, 50, 400]), dtype).to(device)
        prediction[0, 4, 0] = torch.nan
        options = {
            "conf_thres": random.choice([0, 0.3, 0.9, 1]),
            "iou_thres": random.choice([0, 0.3, 0.7, 1]),
            "classes": random.choice([None, None, [0, 2], 2, []]),
            "agnostic": random.random() < 0.3,
            "multi_label": random.random() < 0.5,
            "max_det": random.choice([0, 7, 300]),
            "nc": classes if extras else random.choice([0, classes]),
            "max_nms": random.choice([20, 900]),
            "max_wh": random.choice([7680, 7680, 10]),
            "return_idxs": random.random() < 0.5,
        }
        with monkeypatch.context() as patch:
            if not has_torchvision:
                patch.delitem(sys.modules, "torchvision")
            expected = ours.__wrapped__([prediction.clone()], **options)
            actual = ours([prediction], **options)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0)

    for_each_seed(check, weight=8)
    assert libraries_run_by(lambda: ours(head_output(1, 3, 0, 50))) == {"detops"}


def test_nms_drops_no_image_however_long_it_takes(utils):
    ours, prediction = utils.nms.non_max_suppression, head_output(3, 3, 0, 50)
    assert len(ours.__wrapped__(prediction.clone(), max_time_img=-1)[2]) == 0
    assert_same(ours(prediction, max_time_img=-1)[2], ours.__wrapped__(prediction)[2])


def test_other_kinds_of_nms_stay_its_own(utils, monkeypatch):
    ours, prediction = utils.nms.non_max_suppression, head_output(1, 3, 1, 50)
    assert not libraries_run_by(lambda: ours(prediction, nc=3, rotated=True))
    assert not libraries_run_by(lambda: ours(prediction.mT, end2end=True))
    with pytest.raises(AssertionError, match="Invalid IoU"):
        ours(prediction, iou_thres=2)
    monkeypatch.setattr(torchvision.ops, "nms", lambda *_: torch.tensor([0]))
    assert len(ours(prediction)[0]) == 1


@pytest.mark.parametrize("upsample", [True, False])
def test_masks(utils, device, upsample):
    given = [x.to(device) for x in (torch.randn(8, 24, 32), torch.randn(30, 8), random_boxes(30))]
    ours = utils.ops.process_mask
    assert_same_masks(
        ours(*given, (96, 128), upsample), ours.__wrapped__(*given, (96, 128), upsample)
    )
    assert ours(given[0], given[1][:0], given[2][:0], (96, 128)).shape == (0, 24, 32)


@pytest.mark.parametrize("count", [3, 30])
def test_masks_at_the_size_of_the_image(utils, device, count):
    ours = utils.ops.process_mask_native
    for size in [(24, 32), *itertools.product(range(85, 100), (64, 127, 200))]:
        boxes = random_boxes(count, min(size), (20, 90))
        given = [x.to(device) for x in (torch.randn(8, 24, 32), torch.randn(count, 8), boxes)]
        assert_same_masks(ours(*given, size), ours.__wrapped__(*given, size))


@pytest.mark.parametrize("options", [{}, {"k": 3, "n": 2, "shortcut": True}])
def test_sppf(device, options):
    stock = (
        importlib.import_module("ultralytics.nn.modules").SPPF(8, 8, **options).to(device).eval()
    )
    ours, maps = converted(copy.deepcopy(stock)), torch.randn(2, 8, 20, 17, device=device)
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
    converted(ours)
    found = host.predict(ours, size)
    assert "detops::nms" in events_of(lambda: host.predict(ours, size))
    detops_torch.adapters.ultralytics.uninstall()
    expected = host.predict(stock, size)
    assert len(expected["boxes"]) > 0
    assert_same(found["boxes"], expected["boxes"])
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
