"""Suppression by any metric and shape, its groups, and the padded forms' further options."""

import random

import pytest
import references
import torch
from support import (
    EMULATED,
    FLOATS,
    INF,
    NAN,
    assert_near,
    assert_same,
    for_each_seed,
    not_emulated,
    random_boxes,
    random_cuboids,
    random_quads,
    routes_of,
    threads,
    turned,
)

import detops_torch as ops
from detops_torch import box_overlap, group_boxes, merge_boxes, multiclass_nms, nms_3d, nms_padded

MAKERS = {
    "xyxy": random_boxes,
    "xywh": lambda *sizes: random_boxes(*sizes).abs() * torch.tensor([1, 1, 0.1, 0.1]),
    "cxcywh": lambda *sizes: turned(random_boxes(*sizes))[:, :4],
    "xyzxyz": random_cuboids,
    "cxcywhr": lambda *sizes: turned(random_boxes(*sizes)),
    "xywhr": lambda *sizes: turned(random_boxes(*sizes)),
    "xyxyxyxy": random_quads,
}


def metrics_of(fmt):
    penalised = {"xyzxyz": ["giou", "diou"], "cxcywhr": [], "xywhr": [], "xyxyxyxy": []}
    return ["iou", "iof", "ios", *penalised.get(fmt, ["giou", "diou", "ciou"])]


def check_groups(device, boxes, threshold, metric, fmt, idxs=None):
    scores = torch.rand(len(boxes)).round(decimals=2)
    # Rotated boxes are compared in float64, before the result is rounded.
    wide = boxes.double() if fmt in ("cxcywhr", "xywhr", "xyxyxyxy") else boxes
    overlaps = box_overlap(wide, wide, metric, fmt=fmt)
    if idxs is not None:
        overlaps, idxs = overlaps.where(idxs[:, None] == idxs, NAN), idxs.to(device)
    actual = group_boxes(boxes.to(device), scores.to(device), threshold, metric, idxs, fmt)
    for mine, expected in zip(actual, references.groups(overlaps, scores, threshold), strict=True):
        assert_same(mine, expected)


@pytest.mark.parametrize("fmt", MAKERS)
def test_groups_are_greedy_on_the_overlaps(device, fmt):
    def check():
        count = random.choice([1, 9, 150] + [1500] * (not EMULATED))
        extent = random.choice([3, 12]) * count ** (1 / 3 if fmt == "xyzxyz" else 1 / 2)
        sides = random.choice([(4, 12), (1, 60), (0.01, 900)])
        boxes = MAKERS[fmt](count, extent, sides, random.choice(FLOATS[:2]))
        boxes[random.randrange(count), 0] = random.choice([NAN, INF, boxes[0, 0] - 1e-3])
        boxes[count // 2] = boxes[count // 3]
        metric = random.choice(metrics_of(fmt))
        if metric.endswith("iou") and metric != "iou":
            boxes = MAKERS[fmt](count, extent, sides)  # whose penalties need proper boxes
        idxs = random.choice([None, torch.randint(3, (count,))])
        check_groups(device, boxes, random.choice([-0.2, 0, 0.1, 0.5, 0.8, 1]), metric, fmt, idxs)

    for_each_seed(check, weight=2)


def test_giou_that_rounding_lifts_above_zero(device):
    """The pair is just apart, on either side of a border of cells, behind enough to fill a grid."""
    height = 40.79647445678711
    pair = torch.tensor(
        [[1e-7, 0, 31.259647369384766, height], [-44.75404357910156, 0, -1e-7, height]]
    )
    assert box_overlap(pair[0], pair[1], "giou", True) > 0
    far = torch.arange(1, 501.0)[:, None] * 100 + torch.tensor([0, 0, 30, 30])
    boxes = torch.cat([far[:300], pair, far[300:]]).to(device)
    assert group_boxes(boxes, -torch.arange(502.0, device=device), 0, "giou")[1][301] == 300


def test_iof_divides_by_the_better_box(device):
    boxes = torch.tensor([[0.0, 0, 10, 10], [1, 1, 3, 3]], device=device)
    for scores, owners in (([2, 1], [0, 1]), ([1, 2], [1, 1])):
        assert group_boxes(boxes, boxes.new_tensor(scores), 0.5, "iof")[1].tolist() == owners


def test_the_owner_is_the_best_box_and_not_the_nearest(device):
    boxes = torch.tensor([[4.0, 0, 14, 9], [5, 0, 15, 9], [0, 0, 8, 9]], device=device)
    kept, owners = group_boxes(boxes, boxes.new_tensor([1, 2, 3]), 0.25)
    assert (kept.tolist(), owners.tolist()) == ([2, 1], [2, 1, 2])


@pytest.mark.parametrize("fmt, metric", [("xyxy", "ios"), ("xyzxyz", "iou")])
def test_a_scene_large_enough_for_every_index(device, fmt, metric):
    """Clusters far apart, which can be grouped one at a time."""
    clusters, size = (2800, 4) if EMULATED else (9000, 5)
    local = MAKERS[fmt](clusters * size, 12, (3, 12), torch.float64).view(clusters, size, -1)
    axes = local.size(2) // 2
    places = torch.stack(
        torch.unravel_index(torch.arange(clusters), (21 if axes == 3 else 95,) * axes)
    )
    boxes = local + 32 * places.T.repeat(1, 2)[:, None]
    boxes[7] *= 1e-200  # too small for cells
    scores = torch.rand(clusters, size).sort(descending=True).values
    overlaps = box_overlap(boxes, boxes, metric, fmt=fmt) > 0.2
    owners = torch.arange(size).repeat(clusters, 1)
    for later in range(size):
        for better in reversed(range(later)):
            takes = (owners[:, better] == better) & overlaps[:, better, later]
            owners[takes, later] = better
    expected = (owners + size * torch.arange(clusters)[:, None]).flatten()
    inputs = boxes.flatten(0, 1).to(device), scores.flatten().to(device), 0.2, metric, None, fmt
    kept, actual = group_boxes(*inputs)
    assert_same(actual, expected)
    assert_same(kept.sort().values, expected.unique())


@not_emulated
def test_tiles_group_as_one_thread_does():
    inputs = random_boxes(30_000, 6000), torch.rand(30_000), 0.5, "ios"
    with threads(1):
        expected = group_boxes(*inputs)
    with threads(3):
        assert routes_of(lambda: group_boxes(*inputs)) == {"tiles"}
        torch.testing.assert_close(group_boxes(*inputs), expected)


@pytest.mark.parametrize("threshold", [0.0, 0.22, 0.6])
@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_nms_3d_is_greedy(device, dtype, threshold):
    boxes = random_cuboids(1100, 60, (4, 20), dtype)
    boxes[::2] = boxes[::2].round()
    boxes[0], boxes[1, 2] = boxes[2, [0, 4, 5, 3, 1, 2]], NAN  # the first is inverted twice
    scores, idxs = torch.rand(1100).round(decimals=2), torch.randint(2, (1100,))
    overlaps = references.aligned_overlap(boxes, boxes, "iou").double()
    inputs = boxes.to(device), scores.to(device), threshold
    assert_same(nms_3d(*inputs), references.greedy(overlaps, scores, threshold))
    expected = references.greedy(overlaps.where(idxs[:, None] == idxs, NAN), scores, threshold)
    assert_same(nms_3d(*inputs, idxs.to(device), 300), expected[:300])


@pytest.mark.parametrize("method", ["union", "weighted"])
@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_merging_joins_each_group(device, dtype, method):
    boxes, scores = random_boxes(300, 20, dtype=dtype), torch.rand(300)
    idxs = torch.randint(2, (300,))
    kept, owners = group_boxes(boxes, scores, 0.5, "ios", idxs)
    members = (owners == kept[:, None])[..., None]
    assert members.sum(1).max() > 32
    if method == "union":
        lows, highs = boxes[:, :2].where(members, INF), boxes[:, 2:].where(members, -INF)
        expected = torch.cat([lows.amin(1), highs.amax(1)], 1)
    else:
        weights = members * scores[:, None].double()
        expected = ((weights * boxes).sum(1) / weights.sum(1)).to(dtype)
    merged, indices = merge_boxes(
        boxes.to(device), scores.to(device), 0.5, idxs=idxs.to(device), method=method
    )
    assert_same(indices, kept)
    (assert_same if method == "union" else assert_near)(merged, expected)


@pytest.mark.parametrize(
    "scores, mean", [([3, 1], 1), ([0, 0], 0), ([2, -1], 0), ([NAN, 1], 4), ([INF, 1], 0)]
)
def test_weights_that_are_not_probabilities(device, scores, mean):
    boxes = torch.tensor([[0.0, 0, 20, 20], [4, 0, 20, 20], [NAN, 0, 1, INF]], device=device)
    merged, _ = merge_boxes(boxes, boxes.new_tensor([*scores, -5]), 0.5, method="weighted")
    assert_same(merged, torch.tensor([[mean, 0, 20, 20], [NAN, 0, 1, INF]]))


@pytest.mark.parametrize("by_class", [False, True], ids=["classes adjacent", "boxes adjacent"])
@pytest.mark.parametrize("box_per_class", [False, True])
@pytest.mark.parametrize("classes, dtype", list(zip((80, 19, 1, 5), FLOATS)), ids=str)
def test_best_class_lets_only_the_highest_score_compete(
    device, classes, dtype, box_per_class, by_class
):
    boxes = random_boxes(2 * 300 * classes).view(2, 300, classes, 4).to(device)
    scores = (torch.rand(2, 300, classes) * torch.rand(2, 300, 1)).round(decimals=1)
    scores[0, 5, -1], scores[1, 7] = NAN, -INF
    scores = (scores.mT.contiguous().mT if by_class else scores).to(device, dtype)
    best, labels = scores.max(2)
    own = boxes.take_along_dim(labels[..., None, None] * box_per_class, 2)[:, :, 0]
    for floor in (None, 0.3):
        kept, counts = nms_padded(own, best, 0.3, 280, floor, labels)
        expected = kept, labels.gather(1, kept.relu()).where(kept >= 0, -1), counts
        actual = multiclass_nms(boxes if box_per_class else own, scores, 0.3, 280, floor, True)
        torch.testing.assert_close(actual, expected)


@pytest.mark.parametrize("best_class", [False, True])
def test_padded_forms_take_rotated_boxes(device, best_class):
    boxes = turned(random_boxes(2 * 70, 40)).view(2, 70, 5).to(device)
    scores = torch.rand(2, 70, 3, device=device)
    indices, labels, counts = multiclass_nms(boxes, scores, 0.2, 200, 0.4, best_class)
    padded, totals = nms_padded(boxes, scores[..., 0], 0.2, 70)
    for i in range(2):
        competes = (scores[i] > 0.4) & (scores[i] >= scores[i].amax(1, True) * best_class)
        rows, classes = competes.nonzero().T
        kept = ops.nms_rotated(boxes[i, rows], scores[i, rows, classes], 0.2, classes)
        assert_same(indices[i, : counts[i]], rows[kept])
        assert_same(labels[i, : counts[i]], classes[kept])
        assert_same(padded[i, : totals[i]], ops.nms_rotated(boxes[i], scores[i, :, 0], 0.2))


def test_random_merges_and_cuboids(device):
    def check():
        count, threshold = random.randint(1, 120), random.random() * 0.8
        boxes, scores = random_cuboids(count, 30), torch.rand(count).round(decimals=2)
        overlaps = references.aligned_overlap(boxes, boxes, "iou")
        kept = nms_3d(boxes.to(device), scores.to(device), threshold)
        assert_same(kept, references.greedy(overlaps, scores, threshold))

        boxes = boxes[:, [0, 1, 3, 4]]
        kept, owners = references.groups(box_overlap(boxes, boxes, "ios"), scores, threshold)
        groups = [boxes[owners == owner] for owner in kept]
        hulls = torch.stack([torch.cat([g[:, :2].amin(0), g[:, 2:].amax(0)]) for g in groups])
        merged = merge_boxes(boxes.to(device), scores.to(device), threshold)
        assert_same(merged[0], hulls)
        assert_same(merged[1], kept)

    for_each_seed(check)


def test_class_ids_may_be_bool(device):
    boxes, scores = random_boxes(60, 20).to(device), torch.rand(60, device=device)
    for call in (
        lambda ids: ops.batched_nms(boxes, scores, ids, 0.2),
        lambda ids: ops.soft_nms(boxes, scores, idxs=ids),
        lambda ids: group_boxes(boxes, scores, 0.2, idxs=ids),
        lambda ids: nms_padded(boxes[None], scores[None], 0.2, 60, labels=ids[None]),
    ):
        ids = torch.rand(60, device=device) < 0.5
        torch.testing.assert_close(call(ids), call(ids.long()), rtol=0, atol=0)


@not_emulated
@pytest.mark.parametrize("threshold", [0.02, 0.5])
@pytest.mark.parametrize("metric", ["iou", "ios"])
@pytest.mark.parametrize("fmt", ["xyxy", "xyzxyz", "cxcywhr", "xyxyxyxy"])
def test_groups_of_very_mixed_sizes(device, fmt, metric, threshold):
    axes = 3 if fmt == "xyzxyz" else 2
    sides = 3 * 256 ** torch.rand(3000, 1) * (1 + torch.rand(3000, axes))
    lows = torch.rand(3000, axes) * 12_000 ** (2 / axes) * 2
    boxes = torch.cat([lows, lows + sides], 1)
    boxes[1::2] = boxes[::2] + sides[::2].repeat(1, 2) * torch.rand(1500, 2 * axes) * 0.4
    if fmt != "xyzxyz":
        shapes = {"cxcywhr": turned(boxes), "xyxyxyxy": boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]]}
        boxes = shapes.get(fmt, boxes)
    check_groups(device, boxes, threshold, metric, fmt)
