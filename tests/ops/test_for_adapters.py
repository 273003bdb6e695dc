"""The private operators behind the adapters, and chosen levels, against plain torch."""

import pytest
import torch
import torchvision
from support import (
    INF,
    NAN,
    assert_same,
    assert_values_and_gradients_near,
    for_each_seed,
    random_boxes,
    random_rois,
)
from torch.nn.functional import grid_sample

import detops_torch
from detops_torch.ops.box_iou import _assign_boxes
from detops_torch.ops.paste_masks import _paste_aligned_masks
from detops_torch.ops.roi_pool import _roi_pool_continuous


@pytest.mark.parametrize("min_claim", [-INF, 0.25, INF])
def test_assignment(device, min_claim):
    def check():
        targets, anchors = (random_boxes(count, 12, (0.3, 9)).round() for count in (7, 300))
        shared, union = torchvision.ops.boxes._box_inter_union(targets, anchors)
        overlaps = shared / union.clamp(min=4)
        best = overlaps.amax(1, keepdim=True)
        is_claimed = (overlaps == best) & (best >= min_claim) & (best > 0)
        claims = is_claimed * torch.arange(1, 8)[:, None]
        expected = overlaps.argmax(0), overlaps.amax(0), claims.amax(0) - 1
        actual = _assign_boxes(targets.to(device), anchors.to(device), 4, min_claim)
        torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)

    for_each_seed(check)


@pytest.mark.parametrize("threshold", [0.02, 0.5])
@pytest.mark.parametrize("cropped", [False, True])
def test_aligned_pasting(device, threshold, cropped):
    masks, boxes = torch.rand(12, 1, 3, 5), random_boxes(12, 140, (0.5, 200))
    boxes[0], boxes[1, 2], boxes[2, 0] = boxes[0, [2, 1, 0, 3]], boxes[1, 0], NAN
    low, high = boxes.view(12, 2, 1, 1, 2).unbind(1)
    pixels = torch.cartesian_prod(torch.arange(135), torch.arange(70)).view(135, 70, 2).flip(2)
    grid = ((pixels + 0.5 - low) / (high - low) * 2 - 1).nan_to_num(9, 0, 0)
    samples = grid_sample(masks, grid, align_corners=False)[:, 0]
    if cropped:
        samples *= ((pixels >= low.floor() - 1) & (pixels < high.ceil() + 1)).all(3)
    pasted = _paste_aligned_masks(masks.to(device), boxes.to(device), [135, 70], threshold, cropped)
    clear = (samples - threshold).abs() > 1e-5
    assert_same(pasted.cpu()[clear], (samples >= threshold)[clear])


def test_aligned_pasting_sets_a_pixel_on_the_threshold(device):
    masks, boxes = torch.full((1, 1, 2, 2), 0.5), torch.tensor([[0, 0, 2, 2.0]])
    assert _paste_aligned_masks(masks.to(device), boxes.to(device), [2, 2], 0.5, False).all()


def test_continuous_roi_pool(device):
    maps = torch.arange(1.0, 7, device=device).view(1, 1, 1, 6)
    rois = torch.tensor(
        [[0, 0.4, 0, 3.4, 1], [0, 2, 0, 2, 1], [0, 2.5, 0, 2.5, 1], [0, 5, 0, 9, 1]]
    )
    pooled = _roi_pool_continuous(maps, rois.to(device), [1, 2], 1.0)
    assert pooled.flatten(1).tolist() == [[2, 4], [0, 0], [0, 0], [6, 0]]


def test_pyramid_with_chosen_levels(device):
    rois, levels = random_rois(40, 2, 30), torch.randint(-1, 3, (40,), dtype=torch.int32)
    scales = [1.0, 0.5, 0.25]

    def pyramid(maps):
        return [maps[..., :: 2**i, :: 2**i] for i in range(3)]

    def plain(maps):
        return sum(
            torchvision.ops.roi_align(level, rois, 2, scale, 2) * (levels == i).view(-1, 1, 1, 1)
            for i, (level, scale) in enumerate(zip(pyramid(maps), scales))
        )

    def ours(maps):
        given = pyramid(maps), rois.to(device), 2, scales
        return detops_torch.multi_scale_roi_align(*given, levels=levels.to(device))

    assert_values_and_gradients_near(ours, plain, torch.randn(2, 3, 30, 30, device=device))


@pytest.mark.parametrize("level", [-2, 4, 7, 2**32])
def test_a_level_off_the_pyramid_is_refused(level):
    given = [torch.ones(1, 1, 4, 4)] * 4, random_rois(1, 1, 4), 2, [1, 0.5, 0.25, 0.125]
    with pytest.raises(RuntimeError, match=r"expected .*level"):
        detops_torch.multi_scale_roi_align(*given, levels=torch.tensor([level]))
