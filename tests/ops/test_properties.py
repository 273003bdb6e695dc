"""Seeded random cases of every operator against its reference. See docs/architecture.md."""

import math
import random
from functools import partial

import pytest
import references
import torch
import torchvision.ops as tv
from support import (
    EMULATED,
    FLOATS,
    INF,
    LAYOUTS,
    NAN,
    assert_near,
    assert_same,
    assert_values_and_gradients_near,
    for_each_seed,
    laid_out,
    random_boxes,
    random_rois,
    turned,
    value_and_gradient,
)
from torchvision.models.detection import roi_heads

import detops_torch as ops

choice, randint = random.choice, random.randint


def some_maps(device, channels=None, dtypes=FLOATS):
    shape = (
        randint(1, 3),
        channels or choice([1, 2, 3, 8, 17, 33, 70]),
        randint(1, 24),
        randint(1, 24),
    )
    maps = laid_out(torch.randn(shape).to(device, choice(dtypes)), choice(LAYOUTS))
    return maps[:1].expand_as(maps) if random.random() < 0.1 else maps


def wide(maps):
    return torch.promote_types(maps.dtype, torch.float32)


def check_pooling(ours, reference, maps, rois, *options):
    """A padding row and a non-finite one are added, which must not disturb the others."""
    odd = rois[[0, 0]]
    odd[0, 0], odd[1, randint(1, rois.shape[1] - 1)] = -1, choice([NAN, INF, -INF])
    rows = torch.cat([rois, odd]).to(maps.device)
    blanks = ours(maps, rows, *options)[-2:]
    assert (blanks[0] == 0).all() and blanks[1].isnan().all()
    assert_values_and_gradients_near(
        lambda x: ours(x, rows, *options)[:-2], lambda x: reference(x, rois, *options), maps
    )


def bins(most=7):
    return randint(1, most), randint(1, most)


def roi_align(device):
    maps = some_maps(device)
    rois = random_rois(randint(1, 40), len(maps), 30, wide(maps))
    options = bins(), random.uniform(0.1, 1), randint(-1, 3), choice([False, True])
    check_pooling(ops.roi_align, tv.roi_align, maps, rois, *options)


def roi_align_maxima(device):
    maps, mode = some_maps(device, dtypes=[torch.float64]), choice(["max", "onnx_max"])
    check_pooling(
        partial(ops.roi_align, aligned=True, mode=mode),
        partial(references.roi_align, convention="aligned", mode=mode),
        *(maps, random_rois(2, len(maps), 12, torch.float64), bins(2), 0.3, randint(0, 2)),
    )


def roi_align_normalized(device):
    maps = some_maps(device)
    rois = random_rois(2, len(maps), 1, torch.float64)
    reference = partial(references.roi_align, convention="normalized")
    check_pooling(ops.roi_align_normalized, reference, maps, rois, bins(2), 0.9, randint(1, 2))


def roi_align_rotated(device):
    maps = some_maps(device)
    rois = turned(random_rois(2, len(maps), 12, torch.float64))
    options = bins(2), 0.3, randint(0, 2)
    check_pooling(ops.roi_align_rotated, references.roi_align_rotated, maps, rois, *options)


def multi_scale_roi_align(device):
    def levels(maps):
        return [maps, maps[..., ::2, ::2], maps[..., ::4, ::4]]

    def reference(maps, rois, size):
        level = (1 + (tv.box_area(rois[:, 1:]).sqrt() / 8).log2() + 1e-6).floor().clamp(0, 2)
        pooled = [tv.roi_align(m, rois, size, 0.5**i, 2) for i, m in enumerate(levels(maps))]
        return torch.stack(pooled)[level.long(), torch.arange(len(rois))]

    def ours(maps, rois, size):
        return ops.multi_scale_roi_align(levels(maps), rois, size, [1, 0.5, 0.25], 2, False, 8, 1)

    maps = some_maps(device, dtypes=FLOATS[:2])
    check_pooling(
        ours, reference, maps, random_rois(randint(1, 20), len(maps), 24, maps.dtype), bins()
    )


def roi_pool(device):
    maps = some_maps(device)
    maps = maps.where(torch.rand_like(maps) < 0.9, choice([0, INF]))
    rois = random_rois(randint(1, 40), len(maps), 30)
    reference = lambda x, rois, *options: tv.roi_pool(x, rois.to(x), *options)  # noqa: E731
    check_pooling(
        ops.roi_pool, reference, maps, rois.to(wide(maps)), bins(), random.uniform(0.1, 1)
    )


def roi_pool_nhwc(device):
    """With a power of two of bins, its rounding cannot differ from torchvision's."""

    def ours(maps, *arguments):
        return ops.roi_pool_nhwc(maps.movedim(1, 3), *arguments).movedim(3, 1)

    maps = some_maps(device)
    rois = random_rois(randint(1, 40), len(maps), 30, wide(maps))
    check_pooling(ours, tv.roi_pool, maps, rois, (choice([1, 2, 4]), choice([1, 8])), 0.5)


def roi_pool_normalized(device):
    maps = some_maps(device)
    rois = random_rois(3, len(maps), 1)
    check_pooling(ops.roi_pool_normalized, references.roi_pool_normalized, maps, rois, bins(3), 0.9)


def position_sensitive(device):
    size = bins(3)
    maps = some_maps(device, choice([1, 2, 9, 33]) * math.prod(size))
    rois = random_rois(randint(1, 40), len(maps), 30, wide(maps))
    check_pooling(ops.ps_roi_align, tv.ps_roi_align, maps, rois, size, 0.7, randint(0, 3))
    expected = tv.ps_roi_pool(maps.to(rois), rois, size, 0.7)
    assert_near(ops.ps_roi_pool(maps, rois.to(device), size, 0.7), expected)


def crop_and_resize(device):
    image, count = some_maps(device).movedim(1, 3), randint(1, 20)
    boxes = torch.rand(count, 4, dtype=torch.float64) * 1.4 - 0.2
    indices = torch.randint(len(image), (count,))
    options = (randint(2, 9), randint(2, 9)), choice(["bilinear", "nearest"]), choice([0.0, -3.0])
    assert_values_and_gradients_near(
        lambda x: ops.crop_and_resize(x, boxes.to(device), indices.to(device), *options),
        lambda x: references.crop_and_resize(x, boxes, indices, *options),
        image,
    )


def max_pool(device):
    rank = randint(1, 3)
    kernel, strides, dilations = (
        [randint(1, most) for _ in range(rank)] for most in (12 // rank, 3, 2)
    )
    pads = [randint(0, 3) for _ in range(2 * rank)]
    check_max_pool(device, kernel, strides, pads, dilations, 40 // rank**2)


def max_pool_in_the_plane(device):
    """The windows that have kernels of their own on the CPU."""
    kernel = [choice([1, 2, 3, 5, randint(1, 18)]) for _ in range(2)]
    strides = choice([[1, 1], [2, 2], [randint(1, 3), randint(1, 2)]])
    pads = [choice([0, k // 2, randint(0, k + 2)]) for k in kernel * 2]
    check_max_pool(device, kernel, strides, pads, [1, 1], 8 if EMULATED else 24)


def check_max_pool(device, kernel, strides, pads, dilations, most_room):
    dtype = choice([*FLOATS, torch.uint8, torch.int8, torch.int32, torch.int64])
    sides = [d * k + randint(0, most_room) for k, d in zip(kernel, dilations)]
    maps = torch.randn(randint(1, 2), choice([1, 3, 18, 35]), *sides).mul(20).round().to(dtype)
    if maps.is_floating_point():
        maps = maps.where(torch.rand_like(maps) < choice([0.97, 0.999]), choice([NAN, INF, -INF]))
    window = kernel, strides, pads, dilations
    values, indices = references.max_pool(maps, *window)
    maps = laid_out(maps.to(device), choice(LAYOUTS))
    assert_same(ops.max_pool(maps, *window).double(), values)
    assert_same(ops.max_pool_with_indices(maps, *window)[1], indices)
    if maps.is_floating_point():
        gradient = value_and_gradient(lambda x: ops.max_pool(x, *window), maps)[1]
        picked = lambda x: x.flatten()[indices].where(indices >= 0, 0)  # noqa: E731
        assert_near(gradient, value_and_gradient(picked, maps.cpu().double())[1])


def spatial_pyramid_pool(device):
    sizes = [2 * randint(0, 9) + 1 for _ in range(randint(0, 3))]
    assert_values_and_gradients_near(
        lambda x: ops.spatial_pyramid_pool(x, sizes),
        lambda x: torch.cat([x, *(torch.max_pool2d(x, k, 1, k // 2) for k in sizes)], 1),
        some_maps(device),
    )


def candidates(count, dtype=torch.float32):
    boxes = random_boxes(count, choice([10, 100, 1000]), choice([(5, 40), (0.01, 500)]), dtype)
    boxes = (boxes.round() if choice([False, True]) else boxes) * choice([1, 1, 1e-15, 1e15])
    scores = torch.rand(count, dtype=dtype).round(decimals=choice([1, 7]))
    for tensor in (boxes, scores):
        tensor[torch.rand_like(tensor) < 0.01] = choice([NAN, INF, -INF, 0])
    return boxes, scores


def overlaps_of(boxes, labels):
    finite = boxes.isfinite().all(1)
    return (
        tv.box_iou(boxes, boxes)
        .double()
        .where((labels[:, None] == labels) & finite & finite[:, None], NAN)
    )


def nms(device):
    count = choice([randint(0, 40), randint(0, 600)])
    threshold = choice([0, 0.5, random.uniform(-0.1, 1)])
    boxes, scores = candidates(count, choice(FLOATS[:2]))
    labels = torch.randint(choice([1, 5]), (count,))
    expected = references.greedy(overlaps_of(boxes, labels), scores, threshold)
    inputs, limit = [tensor.to(device) for tensor in (boxes, scores, labels)], randint(0, count)
    assert_same(ops.batched_nms(*inputs, threshold), expected)
    if not labels.any():
        assert_same(ops.nms(*inputs[:2], threshold, limit), expected[:limit])
    rows = [tensor[None] for tensor in inputs]
    indices, counts = ops.nms_padded(*rows[:2], threshold, limit, labels=rows[2])
    assert_same(indices[0, : counts[0]], expected[:limit])


def nms_by_class(device):
    count, classes = randint(1, 40), randint(1, 4)
    boxes, scores = random_boxes(count, 50), torch.rand(count, classes).round(decimals=1)
    overlaps = overlaps_of(boxes.repeat_interleave(classes, 0), torch.arange(classes).repeat(count))
    kept = references.greedy(overlaps, scores.flatten(), 0.25)
    kept = kept[scores.flatten()[kept] > 0.3]
    boxes, scores = boxes[None].to(device), scores[None].to(device)
    indices, labels, _ = ops.multiclass_nms(boxes, scores, 0.25, len(kept), 0.3)
    assert_same(indices[0] * classes + labels[0], kept)
    rows = ops.non_max_suppression(boxes, scores.mT, 0, 0.25, 0.3)
    assert_same(rows[:, 2] * classes + rows[:, 1], kept[(kept % classes).argsort(stable=True)])


def soft_nms(device):
    count = randint(0, 70)
    (boxes, scores), labels = candidates(count), torch.randint(choice([1, 3]), (count,))
    options = random.random(), 0.5, choice([0, 0.2]), "linear"
    overlaps = tv.box_iou(boxes, boxes).where(labels[:, None] == labels, 0)
    actual = ops.soft_nms(boxes.to(device), scores.to(device), *options, labels.to(device))
    for ours, expected in zip(actual, references.soft_nms(overlaps, scores, *options)):
        assert_same(ours, expected)


def rotated_overlaps(device):
    boxes = turned(random_boxes(randint(1, 12), 30, dtype=torch.float64))
    boxes = boxes.round(decimals=choice([-1, 0, 9])).add(torch.tensor([0, 0, 1, 1, 0]))
    expected, scores = references.rotated_iou(boxes), torch.rand(len(boxes))
    assert_near(ops.box_iou_rotated(boxes.to(device), boxes.to(device)).float(), expected)
    threshold = random.random() / 2
    kept = ops.nms_rotated(boxes.to(device), scores.to(device), threshold)
    assert_same(kept, references.greedy(expected, scores, threshold))


def overlaps_and_matches(device):
    targets, anchors = (candidates(randint(1, n))[0] for n in (12, 600))
    targets, anchors = targets.nan_to_num(0, 0, 0), anchors.nan_to_num(0, 0, 0)
    overlaps = tv.box_iou(targets, anchors)
    options = 0.5, random.random() / 2, choice([False, True])
    inputs = targets.to(device), anchors.to(device)
    assert_same(ops.box_iou(*inputs), overlaps)
    assert_same(ops.match_boxes(*inputs, *options), references.matches(overlaps, *options))


def paste_masks(device):
    count = randint(1, 4)
    side = randint(1, 12)
    size = randint(20, 40), randint(20, 40)
    padding = randint(0, 2)
    masks = laid_out(torch.rand(count, 1, side, side).to(device, choice(FLOATS)), choice(LAYOUTS))
    boxes = random_boxes(count, 19, (0.2, 60), wide(masks))
    assert_values_and_gradients_near(
        lambda x: ops.paste_masks(x, boxes.to(device), size, padding),
        lambda x: roi_heads.paste_masks_in_image(x, boxes, size, padding),
        masks,
    )


def heatmaps_to_keypoints(device):
    maps = some_maps(device, randint(1, 3))
    boxes = random_boxes(len(maps), 50, (0.2, 70), choice(FLOATS[:2]))
    keypoints, scores = ops.heatmaps_to_keypoints(maps, boxes.to(device))
    maps = maps.to("cpu", wide(maps))
    assert_near(scores, roi_heads.heatmaps_to_keypoints(maps, boxes)[1])
    # Rounding decides among near ties, so any keypoint will do where the resized map peaks.
    for heatmaps, box, points, peaks in zip(maps, boxes, keypoints.cpu(), scores):
        size = (box[2:] - box[:2]).clamp(min=1)
        grid = size.ceil().int().tolist()[::-1]
        resized = torch.nn.functional.interpolate(heatmaps[None], grid, mode="bicubic")[0]
        x, y = ((points[:, :2] - box[:2]) / size * size.ceil()).long().unbind(1)
        assert_near(peaks, resized.amax((1, 2)))
        assert_near(peaks, resized[range(len(resized)), y, x])


PROPERTIES = [
    roi_align,
    roi_align_maxima,
    roi_align_normalized,
    roi_align_rotated,
    multi_scale_roi_align,
    roi_pool,
    roi_pool_nhwc,
    roi_pool_normalized,
    position_sensitive,
    crop_and_resize,
    max_pool,
    max_pool_in_the_plane,
    spatial_pyramid_pool,
    nms,
    nms_by_class,
    soft_nms,
    rotated_overlaps,
    overlaps_and_matches,
    paste_masks,
    heatmaps_to_keypoints,
]


@pytest.mark.parametrize("check", PROPERTIES)
def test_matches_the_reference(device, check):
    for_each_seed(partial(check, device))
