"""Sizes and scenes that take shortcuts of their own, against the plain way to the same result."""

import random

import pytest
import torch
import torchvision
from support import INF, NAN, assert_same, for_each_seed, not_emulated, random_boxes
from torch.nn import functional

import detops_torch as ops

pytestmark = not_emulated


@pytest.mark.parametrize("kind", ["spread", "tied", "equal", "ascending", "not finite"])
@pytest.mark.parametrize("threshold", [None, 0.3])
@pytest.mark.parametrize("extent", [3, 3000])
def test_a_low_limit_equals_slicing(device, kind, threshold, extent):
    """In a crowd, the first shortlists run out."""
    boxes, scores = random_boxes(9000, extent, (20, 40))[None], torch.rand(1, 9000, 9)
    if kind in ("tied", "equal"):
        scores = (scores * 7).round() / 7 if kind == "tied" else torch.ones_like(scores)
    elif kind == "ascending":
        scores = scores.flatten().sort().values.view_as(scores)
    elif kind == "not finite":
        scores[0, -1, -1], scores[0, 70, 2], scores[0, 5], scores[0, 100:8000] = NAN, NAN, INF, -INF
    given = boxes.to(device), scores.to(device), 0.3
    whole, few = (ops.multiclass_nms(*given, limit, threshold) for limit in (81000, 100))
    assert_same(torch.stack(few[:2]), torch.stack(whole[:2])[..., :100])


@pytest.mark.parametrize("shift", [2.0**31, -(2.0**40)])
def test_nms_far_from_the_origin(device, shift):
    boxes = (random_boxes(9000, 30, (0.1, 0.6), torch.float64) * 256).round().to(device) / 256
    scores = torch.rand(9000, device=device)
    assert_same(ops.nms(boxes + shift, scores, 0.3), ops.nms(boxes, scores, 0.3))


@pytest.mark.parametrize("method", ["gaussian", "linear"])
def test_soft_nms_among_boxes_of_every_size(device, method):
    boxes, scores = random_boxes(700, 100, (0.05, 400)), torch.rand(700)
    overlaps, left, expected = ops.box_iou(boxes, boxes), scores.clone(), torch.zeros(700)
    while left.max() > 0.01:
        best = left.argmax()
        expected[best], left[best], iou = left[best], 0, overlaps[best]
        left *= (-(iou**2) / 0.5).exp() if method == "gaussian" else 1 - iou * (iou > 0.05)
    kept, lowered = ops.soft_nms(boxes.to(device), scores.to(device), 0.05, 0.5, 0.01, method)
    actual = torch.zeros(700).index_put_((kept.cpu(),), lowered.cpu())
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=0)


def test_soft_nms_in_a_deep_tree(device):
    """Labels never meet, so each gives in a tree of its own what it gives among the others."""
    boxes, labels = random_boxes(20_000, 1500).to(device), torch.randint(70, (20_000,))
    scores, lowered = torch.rand(20_000).round(decimals=3).to(device), torch.zeros(2, 20_000)
    kept, values = ops.soft_nms(boxes, scores, 0.3, 0.5, 0.01, "gaussian", labels.to(device))
    assert (values[1:] <= values[:-1]).all()
    lowered[0, kept.cpu()] = values.cpu()
    for members in map(torch.nonzero, labels == torch.arange(70)[:, None]):
        kept, values = ops.soft_nms(boxes[members[:, 0]], scores[members[:, 0]], 0.3, 0.5, 0.01)
        lowered[1, members[kept.cpu(), 0]] = values.cpu()
    assert_same(*lowered)


@pytest.mark.parametrize("threshold", [0, 0.2])
@pytest.mark.parametrize("count", [300, 700, 1500, 4000])
def test_nms_that_keeps_nearly_all(device, count, threshold):
    boxes, scores = random_boxes(count, 300 * count**0.5).round(), torch.rand(count)
    boxes[-9:] = boxes[:9] + torch.tensor([1, 0, 1, 0])
    expected = torchvision.ops.nms(boxes, scores, threshold)
    assert 0.9 * count < len(expected) < count
    assert_same(ops.nms(boxes.to(device), scores.to(device), threshold), expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
def test_a_few_wide_windows(device, dtype):
    def check():
        maps = torch.randint(30, (1, 3, 9, random.randint(40, 70))).to(dtype)
        maps[0, 1], maps[0, 2, 3, 17:19] = -INF, NAN
        kernel = [random.randint(1, 9), random.randint(3, 40)]
        pads = [random.randint(0, side // 2) for side in kernel]
        values, indices = ops.max_pool_with_indices(maps.to(device), kernel, kernel, pads * 2)
        expected, places = functional.max_pool2d(maps, kernel, kernel, pads, return_indices=True)
        assert_same(values, expected)
        assert_same(indices[:, :2] % maps[0, 0].numel(), places[:, :2])
        assert_same(maps.flatten()[indices.cpu()], expected)

    for_each_seed(check)


def test_windows_far_larger_than_the_map(device):
    def check():
        maps, kernel = torch.randn(1, 2, 7, 9), random.randint(9, 60)
        stride, dilation = random.randint(1, 3), random.randint(1, 3)
        before = random.randint(0, kernel * dilation)
        after = kernel * dilation - before + random.randint(0, 9)
        window = [kernel] * 2, [stride] * 2, [before, before, after, after], [dilation] * 2
        padded = functional.pad(maps, [before, after] * 2, value=-INF)
        expected = functional.max_pool2d(padded, kernel, stride, 0, dilation)
        assert_same(ops.max_pool(maps.to(device), *window), expected)
        assert_same(ops.max_pool_with_indices(maps.to(device), *window)[0], expected)

    for_each_seed(check)
