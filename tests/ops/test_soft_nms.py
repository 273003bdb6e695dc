import math

import pytest
import references
import torch
import torchvision.ops as tv
from support import EMULATED, INF, NAN, assert_near, assert_same, random_boxes

from detops_torch import soft_nms

MANY = 600 if EMULATED else 2500


@pytest.mark.parametrize("groups", [1, 7])
@pytest.mark.parametrize("count", [1, 33, MANY])
@pytest.mark.parametrize("method, dtype", [("gaussian", torch.float64), ("linear", torch.float32)])
def test_matches_the_contract(device, method, dtype, count, groups):
    boxes = random_boxes(count, 3 * count**0.5, (4, 30), dtype)
    scores = torch.rand(count, dtype=dtype).round(decimals=1)
    idxs = torch.randint(groups, (count,)) * 10**15
    boxes[3::50, 0], boxes[4::50, 3], boxes[5::50, 2] = NAN, INF, -9
    options = 0.3, 0.4, 0.05, method
    overlaps = tv.box_iou(boxes, boxes).where(idxs[:, None] == idxs, 0)
    indices, lowered = references.soft_nms(overlaps, scores, *options)
    for limit in (None, 9):
        actual = soft_nms(boxes.to(device), scores.to(device), *options, idxs.to(device), limit)
        assert_same(actual[0], indices[:limit])
        assert_near(actual[1], lowered[:limit])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
@pytest.mark.parametrize("sigma", [1e-300, 1e-3, 0.02, 0.37, 5.0, 1e300])
def test_gaussian_factor(device, sigma, dtype):
    boxes, scores = torch.tensor([[0, 0, 4, 4]] * 2).to(device), torch.ones(2).to(device, dtype)
    indices, lowered = soft_nms(boxes, scores, sigma=sigma, score_threshold=-1)
    assert indices.tolist() == [0, 1]
    tolerance = 100 * torch.finfo(dtype).eps
    assert lowered.tolist() == pytest.approx([1, math.exp(-1 / sigma)], rel=tolerance, abs=0)


def test_odd_scores(device):
    boxes = torch.tensor([[0, 0, 10, 10]] * 3 + [[0, 0, 10, 5]] * 2, device=device)
    scores = torch.tensor([NAN, -INF, INF, -1, -8], device=device, dtype=torch.float16)
    indices, lowered = soft_nms(boxes, scores, score_threshold=-2, method="linear")
    assert indices.tolist() == [2, 3]
    assert_same(lowered, torch.tensor([INF, -0.5], dtype=torch.float16))


@pytest.mark.parametrize(
    "option, words",
    [
        ({"sigma": 0}, "sigma to be finite and positive"),
        ({"method": "hard"}, "one of 'gaussian', 'linear', got 'hard'"),
        ({"score_threshold": NAN}, "score_threshold to be a number"),
        ({"idxs": torch.zeros(2)}, r"idxs of shape \[3\]"),
    ],
)
def test_bad_arguments(option, words):
    with pytest.raises(RuntimeError, match=f"detops::soft_nms: expected .*{words}"):
        soft_nms(torch.zeros(3, 4), torch.zeros(3), **option)
