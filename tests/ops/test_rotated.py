import pytest
import references
import torch
from support import (
    EMULATED,
    FLOATS,
    INF,
    LAYOUTS,
    NAN,
    assert_near,
    assert_same,
    assert_values_and_gradients_near,
    laid_out,
    ramp,
    random_boxes,
    random_rois,
    threads,
    turned,
    value_and_gradient,
)

from detops_torch import box_iou, box_iou_rotated, nms_rotated, roi_align, roi_align_rotated


def scene(name, count):
    boxes = turned(random_boxes(count, 60, (2, 40)))
    if name in ("shared edges", "next to right angles"):
        boxes = (boxes / torch.tensor([8, 8, 8, 8, 90])).ceil() * torch.tensor([4, 4, 8, 8, 90])
    if name == "next to right angles":
        boxes[:, 4] += torch.randn(count) * 10.0 ** torch.randint(-7, 0, (count,))
    if name == "thin":
        boxes = torch.tensor([500, 500, 1000, 0.01, 33]) + torch.randn(count, 5) * 1e-3
    if name == "far away":
        boxes[:, :2] += 100_000
    if name == "concentric":
        boxes[:, :2], boxes[::2, 2:4], boxes[::3, 4] = 7.3, 11.1, 45
    if name == "sparse":
        boxes[:, :2] *= count**0.5 / 4
        boxes[::300, 2:4] *= 100
    return boxes


SCENES = ["random", "shared edges", "next to right angles", "thin", "far away", "concentric"]


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize("name", SCENES)
def test_iou_matches_polygon_clipping(device, name, dtype):
    boxes = scene(name, 67).to(dtype)
    overlaps = box_iou_rotated(boxes.to(device), boxes.to(device)).cpu()
    assert overlaps.dtype == dtype and (overlaps.diagonal() == 1).all()
    torch.testing.assert_close(overlaps.double(), references.rotated_iou(boxes), rtol=0, atol=1e-7)


def test_iou_of_odd_boxes(device):
    others = [
        [0, 0, 2, 4, 90],  # the same box
        [0, 0, 4, 2, 360 * 2.0**80],
        [4, 0, 4, 2, 0],  # one edge in common
        [0, 0, 0, 2, 10],
        [0, 0, -4, -2, 10],
        [0, 0, 4, 2, INF],
        [NAN, 0, 4, 2, 0],
    ]
    box = torch.tensor([[0.0, 0, 4, 2, 0]], device=device)
    others = torch.tensor(others, device=device)
    expected = torch.tensor([[1, 1, 0, 0, 0, NAN, NAN]])
    assert_same(box_iou_rotated(box, others), expected)
    assert_same(box_iou_rotated(others, box), expected.T)


def test_iou_formats_and_batches(device):
    boxes = scene("random", 2 * 150).double()
    expected = references.rotated_iou(boxes)[:, :290].view(2, 150, 290)
    formats = {
        "cxcywhr": boxes,
        "xywhr": torch.cat([references.corners(boxes)[:, 0], boxes[:, 2:]], 1),
        "xyxyxyxy": references.corners(boxes).flatten(1),
    }
    for fmt, given in formats.items():
        given = given.to(device)
        assert_near(box_iou(given.view(2, 150, -1), given[:290], fmt), expected)


@pytest.mark.parametrize("threshold", [0.5, 0.0, -0.1])
@pytest.mark.parametrize("name", [*SCENES, "sparse"])
def test_nms_is_greedy_on_the_overlaps(device, name, threshold):
    count = 1100 if name in ("sparse", "random") or not EMULATED else 200
    boxes = scene(name, count)
    scores = torch.rand(count).round(decimals=2)
    groups = torch.randint(3, (count,))
    boxes[5, 0], boxes[6, 2] = NAN, 0
    overlaps = box_iou_rotated(boxes.double(), boxes.double()).T
    inputs = boxes.to(device), scores.to(device), threshold
    assert_same(nms_rotated(*inputs), references.greedy(overlaps, scores, threshold))
    expected = references.greedy(overlaps.where(groups[:, None] == groups, NAN), scores, threshold)
    assert_same(nms_rotated(*inputs, groups.to(device), 500), expected[:500])


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype, channels", list(zip(FLOATS, (37, 3, 1, 19))), ids=str)
def test_roi_align_matches_the_contract(device, dtype, channels, layout, ratio):
    maps = laid_out(torch.randn(2, channels, 19, 11).to(device, dtype), layout)
    rois = turned(random_rois(9, 2, 20, torch.promote_types(dtype, torch.float32)))
    rois[0, 3] *= -1
    assert_values_and_gradients_near(
        lambda x: roi_align_rotated(x, rois.to(device), (2, 3), 0.7, ratio),
        lambda x: references.roi_align_rotated(x, rois, (2, 3), 0.7, ratio),
        maps,
    )


@pytest.mark.parametrize("quarters", range(4))
@pytest.mark.parametrize("ratio, size", [(0, 1), (0, 5), (3, 5)])
def test_roi_align_at_right_angles(device, quarters, ratio, size):
    maps = torch.randn(2, 5, 40, 50, dtype=torch.float64)
    rois = random_rois(30, 2, 50, torch.float64)
    rotated = turned(rois)
    rotated[:, 3:5], rotated[:, 5] = rotated[:, 3:5].roll(quarters, 1), 90 * quarters
    assert_values_and_gradients_near(
        lambda x: roi_align_rotated(x, rotated.to(device), size, 1.0, ratio),
        lambda x: roi_align(x, rois, size, 1.0, ratio, True).rot90(-quarters, (2, 3)),
        maps.to(device),
    )


@pytest.mark.parametrize(
    "roi, value",
    [
        ([-1, 2, 2, 2, 2, 30], 0),
        ([0, 2, 2, 2, 2, INF], NAN),
        ([0, 40, 2, 2, 2, 30], 0),
        ([0, 2, 2, 1e30, 1e30, 30], 0),
        ([0, 5e29, 2, 1e30, 1e8, 0], 0),
        ([0, 2, 2, 1e6, 1e6, 45], 0),
    ],
)
def test_roi_align_of_odd_boxes(device, roi, value):
    rois = torch.tensor([roi], device=device)
    pooled, gradient = value_and_gradient(lambda x: roi_align_rotated(x, rois, 2), ramp(device))
    assert_near(pooled, torch.full((1, 1, 2, 2), value))
    assert_near(gradient, torch.zeros(1, 1, 4, 4))


def test_roi_align_has_the_same_bits_on_any_threads():
    maps, rois = torch.randn(1, 6, 60, 50), turned(random_rois(20 if EMULATED else 200, 1, 50))
    results = []
    for count in (1, 7):
        with threads(count):
            results.append(value_and_gradient(lambda x: roi_align_rotated(x, rois, 5), maps))
    torch.testing.assert_close(*results, rtol=0, atol=0)
