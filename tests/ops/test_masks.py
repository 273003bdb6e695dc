import random

import pytest
import references
import torch
import torchvision.ops as tv
from support import (
    FLOATS,
    INF,
    NAN,
    assert_same,
    for_each_seed,
    not_emulated,
    random_boxes,
    random_masks,
)
from torch.nn import functional

from detops_torch import assemble_masks, decode_rle, mask_nms, mask_overlap, masks_to_boxes

every_size = pytest.mark.parametrize("size", [(1, 1), (70, 5), (9, 64), (37, 136), (5, 301)])
every_metric = pytest.mark.parametrize("metric", ["iou", "iof", "ios"])


def scene(count, size):
    masks = random_masks(count, *size)
    masks[0], masks[1], masks[2], masks[3] = False, False, True, False
    masks[3, 0, -1] = masks[3, -1, 0] = True  # with empty rows between
    return masks


def counted_overlap(masks1, masks2, metric):
    a, b = masks1.flatten(1).double(), masks2.flatten(1).double()
    return references.area_ratio(metric, a @ b.T, a.sum(1, True), b.sum(1))


@every_size
@pytest.mark.parametrize("dtype", [torch.bool, torch.uint8, torch.int64, torch.float16], ids=str)
def test_boxes_are_torchvisions(device, dtype, size):
    masks = (scene(9, size) * torch.randint(1, 256, size)).to(dtype)
    assert_same(masks_to_boxes(masks.to(device)), tv.masks_to_boxes(masks))
    assert_same(masks_to_boxes(masks.to(device)[1:].mT), tv.masks_to_boxes(masks[1:].mT))


@pytest.mark.parametrize("shape", [(0,), (0, 4, 4), (3, 0, 4)])
def test_boxes_of_no_pixels(device, shape):
    masks = torch.zeros(shape, device=device)
    assert_same(masks_to_boxes(masks), tv.masks_to_boxes(masks))


@every_size
@every_metric
def test_overlaps_are_exact(device, metric, size):
    masks = scene(17, size)
    expected = counted_overlap(masks, masks, metric).float()
    same, others = masks.to(device), (masks[:11].byte() * 128).to(device)
    assert_same(mask_overlap(same, same, metric), expected)
    assert_same(mask_overlap(same, others, metric), expected[:, :11])
    assert_same(mask_overlap(same.mT, others.mT.contiguous(), metric), expected[:, :11])
    assert mask_overlap(same, decode_rle([], device), metric).shape == (17, 0)


@not_emulated
def test_counts_past_what_float32_holds(device):
    masks = torch.ones(2, 4200, 4200, dtype=torch.bool, device=device)
    masks[1, -1, -1] = False
    scores, exact = torch.tensor([2.0, 1], device=device), 1 - 1 / 4200**2
    assert len(mask_nms(masks, scores, exact - 1e-12)) == 1
    assert len(mask_nms(masks, scores, exact + 1e-12)) == 2


@every_metric
@pytest.mark.parametrize("threshold", [-1, 0, 0.3, 0.75])
def test_nms_is_greedy_on_the_overlaps(device, metric, threshold):
    masks, scores = scene(60, (20, 70)), torch.rand(60).round(decimals=1)
    overlaps, idxs = counted_overlap(masks, masks, metric), torch.randint(2, (60,))
    inputs = masks.to(device), scores.to(device), threshold, metric
    assert_same(mask_nms(inputs[0].mT, *inputs[1:]), mask_nms(*inputs))
    assert_same(mask_nms(*inputs), references.greedy(overlaps, scores, threshold))
    expected = references.greedy(overlaps.where(idxs[:, None] == idxs, NAN), scores, threshold)
    assert_same(mask_nms(*inputs, idxs.to(device), 9), expected[:9])


@not_emulated
def test_nms_of_enough_masks_for_the_grid(device):
    x1, y1, x2, y2 = random_boxes(1200, 120, (2, 9)).T[..., None, None]
    x, y = torch.arange(120), torch.arange(120)[:, None]
    masks = (x1 < x) & (x < x2) & (y1 < y) & (y < y2) & (torch.rand(1200, 120, 120) < 0.8)
    scores = torch.rand(1200)
    expected = references.greedy(counted_overlap(masks, masks, "ios"), scores, 0.4)
    assert len(expected) > 500
    assert_same(mask_nms(masks.to(device), scores.to(device), 0.4, "ios"), expected)


def test_probabilities_and_unlike_sizes_are_refused():
    masks = torch.ones(2, 3, 4, dtype=torch.bool)
    with pytest.raises(RuntimeError, match=r"bool or uint8, got Float\. Compare"):
        mask_overlap(masks, masks.float())
    with pytest.raises(RuntimeError, match=r"masks2 of shape \[M, 3, 4\], got \[2, 4, 3\]"):
        mask_overlap(masks, masks.mT)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize(
    "maps, image", [((32, 40, 40), (160, 160)), ((3, 9, 70), (131, 45)), ((1, 1, 1), (5, 7))]
)
def test_assembly_matches_plain_torch(device, maps, image, dtype):
    assert check_assembly(device, maps, image, dtype) > 0.999


def check_assembly(device, maps, image, dtype):
    """Returns the share of the pixels that it could compare."""
    prototypes, coefficients = torch.randn(maps).to(dtype), torch.randn(9, maps[0]).to(dtype)
    boxes = random_boxes(9, min(image), (0.5, 2 * max(image)))
    boxes[:4] = torch.tensor([[1, 2, 4, 5], [-INF, -INF, INF, INF], [0, NAN, 9, 9], [4, 0, 2, 9]])
    mixed = torch.einsum("nc,chw->nhw", coefficients.double(), prototypes.double())
    resized = functional.interpolate(mixed[None], image, mode="bilinear")[0]
    x1, y1, x2, y2 = boxes.T[..., None, None]
    x, y = torch.arange(image[1]), torch.arange(image[0])[:, None]
    inside = (x1 <= x) & (x < x2) & (y1 <= y) & (y < y2)
    masks = assemble_masks(prototypes.to(device), coefficients.to(device), boxes.to(device), image)
    # Rounding decides a value next to 0.
    certain = (
        resized.abs() > (1e-12 if dtype == torch.float64 else 1e-4) * max(1, maps[0] / 32)
    ) | ~inside
    assert masks.dtype == torch.bool
    assert_same(masks.cpu()[certain], ((resized > 0) & inside)[certain])
    return certain.float().mean()


def test_random_assemblies(device):
    def check():
        maps = random.choice([1, 5, 32, 300]), random.randint(1, 40), random.randint(1, 70)
        image = random.randint(1, 150), random.randint(1, 90)
        assert check_assembly(device, maps, image, random.choice(FLOATS)) > 0.8

    for_each_seed(check)


def test_random_masks(device):
    def check():
        count, metric = random.randint(1, 30), random.choice(["iou", "iof", "ios"])
        masks = random_masks(count, random.randint(1, 80), random.randint(1, 200))
        masks = masks.mT.contiguous().mT if random.random() < 0.3 else masks
        overlaps, scores = (
            counted_overlap(masks, masks, metric),
            torch.rand(count).round(decimals=1),
        )
        ours, threshold = (
            masks.to(device, random.choice([torch.bool, torch.uint8])),
            random.random(),
        )
        assert_same(masks_to_boxes(ours), tv.masks_to_boxes(masks))
        assert_same(mask_overlap(ours, ours[::2], metric), overlaps[:, ::2].float())
        kept = mask_nms(ours, scores.to(device), threshold, metric)
        assert_same(kept, references.greedy(overlaps, scores, threshold))

    for_each_seed(check)
