import pytest
import references
import torch
import torchvision.ops as tv
from support import (
    FLOATS,
    INF,
    LAYOUTS,
    NAN,
    assert_near,
    assert_same,
    assert_values_and_gradients_near,
    laid_out,
    ramp,
    random_rois,
    value_and_gradient,
)

from detops_torch import roi_pool, roi_pool_nhwc, roi_pool_normalized

INTEGERS = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64]


@pytest.mark.parametrize("channels", [1, 3, 35])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_matches_torchvision(device, dtype, layout, channels):
    tied = torch.randn(2, channels, 19, 23).round(decimals=1)
    rois = random_rois(23, 2, 44, torch.promote_types(dtype, torch.float32))
    assert_values_and_gradients_near(
        lambda x: roi_pool(x, rois.to(device), (7, 5), 0.5),
        lambda x: tv.roi_pool(x, rois, (7, 5), 0.5),
        laid_out(tied.to(device, dtype), layout),
    )


def test_normalized(device):
    rois = random_rois(19, 2, 1.0)
    assert_values_and_gradients_near(
        lambda x: roi_pool_normalized(x, rois.to(device), (3, 2), 0.5),
        lambda x: references.roi_pool_normalized(x, rois, (3, 2), 0.5),
        torch.randn(2, 33, 19, 23, device=device),
    )
    stray = torch.tensor([[5.0, 0, 0, 1, 1]], device=device)
    assert not roi_pool_normalized(ramp(device), stray, 2).any()


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("dtype", INTEGERS, ids=str)
def test_integers_are_exact(device, dtype, layout):
    small, rois = torch.randint(100, (1, 35, 9, 9)), random_rois(9, 1, 9).abs().clamp(max=8)
    for base in (torch.iinfo(dtype).min, torch.iinfo(dtype).max - 100):
        output = roi_pool(laid_out((small + base).to(device, dtype), layout), rois.to(device), 2)
        assert_same(output, (tv.roi_pool(small.float(), rois, 2).long() + base).to(dtype))


def test_nhwc(device):
    rois = random_rois(9, 1, 9)
    assert_values_and_gradients_near(
        lambda x: roi_pool_nhwc(x, rois[:, 1:].to(device), 2),
        lambda x: tv.roi_pool(x.permute(0, 3, 1, 2), rois, 2).permute(0, 2, 3, 1),
        torch.randn(1, 9, 8, 5, device=device),
    )
    codes = torch.ones(1, 4, 4, 2, dtype=torch.int8, device=device)
    rois = torch.tensor([[0, 9, 9, 9, 9], [0, NAN, 0, 1, 1]], device=device)
    assert roi_pool_nhwc(codes, rois, 1, 1.0, -5).flatten().tolist() == [-5, -5, 0, 0]
    with pytest.raises(RuntimeError, match="zero_point that Char can hold, got 200"):
        roi_pool_nhwc(codes, rois, 1, 1.0, 200)


def test_corners_round_half_away_from_zero(device):
    row = torch.tensor([9.0, 1, 2, 3], device=device).view(1, 1, 1, 4)
    assert roi_pool(row, torch.tensor([[0.0, 1, 0, 5, 0]], device=device), 1, 0.5).item() == 3


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
@pytest.mark.parametrize("channels", [1, 64])
@pytest.mark.parametrize("row, best", [([-INF, -INF, -INF], 0), ([1, NAN, NAN], 1), ([2, 5, 5], 1)])
def test_first_maximum_takes_the_gradient(device, row, best, channels, dtype):
    input = torch.tensor(row, dtype=dtype, device=device).repeat(1, channels, 1, 1).requires_grad_()
    output = roi_pool(input, torch.tensor([[0.0, 0, 0, 2, 0]] * 9, device=device), 1)
    output.sum().backward()
    assert_same(output.flatten(), input[0, 0, 0, best].expand(9 * channels))
    assert (input.grad[..., best] == 9).all() and input.grad.count_nonzero() == channels


def test_odd_boxes(device):
    rois = [[0, 0, 0, INF, 1], [-1, 0, 0, 3, 3], [0, 0, 0, 1e30, 1e30]]
    rois = torch.tensor(rois, device=device)
    output, gradient = value_and_gradient(lambda x: roi_pool(x, rois, 1), ramp(device))
    assert_near(output.flatten(), torch.tensor([NAN, 0, 16]))
    assert not gradient.flatten()[:15].any()
    with pytest.raises(RuntimeError, match="batch index"):
        roi_pool(ramp(), torch.tensor([[1.0, 0, 0, 1, 1]]), 1)


def test_gradient_of_a_large_map_for_no_boxes(device):
    maps = torch.ones(1, 1, 500, 500, device=device, requires_grad=True)
    torch.ops.detops.roi_pool(maps, torch.tensor([], device=device), 1.0, 2, 2).sum().backward()
    assert not maps.grad.any()
