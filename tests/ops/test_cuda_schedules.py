"""Inputs that reach each way in which the CUDA kernels split their work. They hold on a CPU too."""

import pytest
import torch
import torchvision.ops as tv
from support import (
    INF,
    NAN,
    assert_near,
    assert_same,
    assert_values_and_gradients_near,
    laid_out,
    not_emulated,
    random_boxes,
    random_rois,
    turned,
    value_and_gradient,
)

import detops_torch as ops


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize(
    "channels, dtype", [(136, torch.float32), (137, torch.float32), (264, torch.bfloat16)], ids=str
)
def test_many_channels(device, layout, channels, dtype):
    maps, rois = laid_out(torch.randn(2, channels, 9, 11).to(dtype), layout), random_rois(6, 2, 10)
    assert_values_and_gradients_near(
        lambda x: ops.roi_align(x, rois.to(device), (3, 9), 1.0, 2),
        lambda x: tv.roi_align(x, rois, (3, 9), 1.0, 2),
        maps.to(device),
    )


def test_more_boxes_on_a_tile_than_a_block_looks_up_at_once(device):
    maps, rois = (
        torch.randn(2, 2, 5, 9, dtype=torch.float64),
        random_rois(2100, 2, 7, torch.float64),
    )
    assert_values_and_gradients_near(
        lambda x: ops.roi_align(x, rois.to(device), 9, 1.0, 1),
        lambda x: tv.roi_align(x, rois, 9, 1.0, 1),
        maps.to(device),
    )


def test_more_taps_than_one_table_holds(device):
    """Adaptive boxes on so wide a map get 1 MB of table each, and a table has 64 MB."""
    maps, rois = torch.randn(1, 1, 1, 1 << 16), random_rois(150, 1, 20)
    rois[:, 2], rois[:, 4] = 0, 1
    assert_values_and_gradients_near(
        lambda x: ops.roi_align(x, rois.to(device), (1, 2)),
        lambda x: tv.roi_align(x, rois, (1, 2)),
        maps.to(device),
    )


READERS = {
    "roi_align": lambda maps, rois: ops.roi_align(maps, rois, 2, 1.0, 2),
    "roi_align max": lambda maps, rois: ops.roi_align(maps, rois, 2, 1.0, 2, mode="max"),
    "roi_align_rotated": lambda maps, rois: ops.roi_align_rotated(maps, turned(rois), 2),
    "roi_pool": lambda maps, rois: ops.roi_pool(maps, rois, 2),
    "ps_roi_align": lambda maps, rois: ops.ps_roi_align(maps, rois, 2, 1.0, 2),
}


@pytest.mark.parametrize("axis", range(4))
@pytest.mark.parametrize("name", READERS)
def test_reads_past_2_to_the_31(device, name, axis):
    """The storage is 4 GB, of which a CPU maps only the pages that are touched."""
    dense, rois = torch.randn(2, 8, 4, 4).half().to(device), random_rois(9, 2, 4).to(device)
    strides = list(dense.stride())
    strides[axis] = (2**31 // (dense.size(axis) - 1) + 1024) | 128
    far = dense.new_empty_strided(dense.shape, strides).copy_(dense)
    results = []
    for maps in (far, dense):
        torch.manual_seed(0)
        results.append(READERS[name](maps, rois))
    assert_near(*results)


def spread_to_one_pixel(gradients):
    maps = gradients.new_ones(1, 1, 1, 2).cumsum(3).requires_grad_()
    pooled = ops.roi_pool(maps, gradients.new_tensor([[0, 0, 0, 1, 0]] * len(gradients)), 1)
    return torch.autograd.grad(pooled, maps, gradients.view_as(pooled))[0].flatten()


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
@pytest.mark.parametrize(
    "terms",
    [
        [1e-40, 3e-40],
        [1e38, 2e38, 1],
        [0.1] * 999,
        [1, INF, 2],
        [INF, -INF],
        [NAN, 1],
        [3, -3],
        [0],
    ],
)
def test_gradients_of_maxima_of_any_size(device, terms, dtype):
    gradients = torch.tensor(terms, dtype=dtype, device=device)
    expected = torch.stack([gradients.new_zeros(()), gradients.double().sum().to(dtype)])
    tolerance = 1e-4 if dtype == torch.float32 else 1e-13
    actual = spread_to_one_pixel(gradients)
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=0, equal_nan=True)


def test_a_huge_gradient_leaves_its_neighbours_precise(device):
    maps, rois = torch.rand(1, 1, 1, 2, device=device), torch.tensor([[0.0, 0, 0, 1, 0]])
    grad = torch.tensor([[[[1e30, 1e-30]]]], device=device)
    pooled = ops.roi_pool(maps.requires_grad_(), rois.to(device), (1, 2))
    assert_same(torch.autograd.grad(pooled, maps, grad)[0], grad)


def test_gradients_of_maxima_repeat_to_the_bit(device):
    maps, rois = torch.rand(1, 2, 4, 4, device=device), random_rois(300, 1, 4).to(device)

    def gradient():
        return value_and_gradient(lambda x: ops.roi_pool(x, rois, 3) * 0.1, maps)[1]

    assert_same(gradient(), gradient())


def long_row(name, count):
    """Few distinct boxes, so that a limit is reached late or never."""
    boxes = random_boxes(40, 300, (10, 30))[torch.randint(40, (count,))]
    scores = {
        "random": torch.rand(count),
        "ascending": torch.arange(count) / count,
        "tied": torch.randint(2, (count,)).float(),
        "mostly NaN": torch.rand(count).where(torch.rand(count) < 0.1, NAN),
    }
    if name in scores:
        return boxes, scores[name]
    # Hides from the sample behind CUDA's shortlist, which then overflows.
    stretch = torch.arange(2048)
    offsets = (stretch * 0x9E3779B9 % 2**32) * count >> 32
    return boxes, (torch.rand(count) + 1).index_fill_(0, (stretch * count + offsets) // 2048, 0.6)


@pytest.mark.parametrize(
    "name, floor, dtype",
    [
        ("random", 0.7, torch.float32),
        ("random", 0.99, torch.float32),
        ("random", 0.8, torch.float64),
        ("ascending", 0.8, torch.float32),
        ("tied", 0.5, torch.float32),
        ("mostly NaN", 0.5, torch.float32),
        ("unlucky", 0.5, torch.float32),
    ],
    ids=str,
)
def test_a_long_row_with_a_small_limit(device, name, floor, dtype):
    boxes, scores = long_row(name, 50_000)
    last = scores.nan_to_num(9).where(scores > floor, 9).argmin()
    boxes[last] = torch.tensor([900, 900, 901, 901])
    passed = (scores > floor).nonzero()[:, 0]
    expected = passed[tv.nms(boxes[passed], scores[passed], 0.5)].tolist()
    kept, counts = ops.nms_padded(
        boxes[None].to(device), scores[None].to(device, dtype), 0.5, 50, floor
    )
    assert last in expected and kept[0, : counts[0]].tolist() == expected


@not_emulated
def test_a_million_boxes_spread_out(device):
    boxes, scores = random_boxes(1_000_000, 30_000, (12, 60)), torch.rand(1_000_000)
    kept = ops.nms(boxes.to(device), scores.to(device), 0.5).cpu()
    # No box of a corner depends on one so far outside it.
    near, inside = ((boxes[:, :2] < side).all(1) for side in (2500, 2000))
    expected = near.nonzero()[:, 0][tv.nms(boxes[near], scores[near], 0.5)]
    assert_same(kept[inside[kept]], expected[inside[expected]])


def test_rows_too_long_to_sort_by_counting(device):
    boxes, scores = random_boxes(2 * 6000, 900, (8, 40)).view(2, -1, 4), torch.rand(2, 6000)
    kept, counts = ops.nms_padded(boxes.to(device), scores.to(device), 0.3, 3000, 0.4)
    for row in range(2):
        expected = tv.nms(boxes[row], scores[row], 0.3)
        expected = expected[scores[row, expected] > 0.4]
        assert kept[row, : counts[row]].tolist() == expected.tolist()
