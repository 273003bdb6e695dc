import pytest
import torch
import torchvision.ops as tv
from support import EMULATED, INF, NAN, assert_same, not_emulated, random_boxes, threads

from detops_torch import batched_nms, multiclass_nms, nms, nms_padded, non_max_suppression

A = [0, 0, 10, 10]
MANY = 1300 if EMULATED else 3000


def descending(count):
    return torch.arange(count, 0.0, -1)


def reference_batched_nms(boxes, scores, groups, threshold):
    kept = torch.zeros(len(boxes), dtype=torch.bool)
    for group in groups.unique():
        members = (groups == group).nonzero()[:, 0]
        kept[members[tv.nms(boxes[members], scores[members], threshold)]] = True
    order = scores.argsort(descending=True, stable=True)
    return order[kept[order]]


def scene(name, count):
    if name == "crowded":
        return random_boxes(count, 100, (10, 60))
    if name == "sparse":
        return random_boxes(count, 600, (10, 30))
    if name == "every size":
        return random_boxes(count, 50, (1e-3, 1e3)) * 10 ** torch.randint(-6, 7, (count, 1))
    if name == "on a lattice":
        return random_boxes(count, 60, (1, 8)).round()
    if name == "far away":
        return random_boxes(count, 400, (4, 30)) + torch.tensor([1e7, -3e6] * 2)
    if name == "stripes":
        return random_boxes(count, 200, (0.1, 1)) + torch.tensor([-500.0, 0, 500, 0])
    if name == "chain":
        return torch.tensor(A) + torch.arange(count)[:, None] * torch.tensor([2.0, 0, 2, 0])
    boxes = random_boxes(count, 400, (5, 40))
    if name == "some inverted":
        boxes[::5] = boxes[::5][:, [2, 1, 0, 3]]
        boxes[::7] = boxes[::7][:, [2, 3, 0, 1]]
    if name == "extremes":
        boxes[::9] *= 1e-22
        boxes[1::9] *= 1e17
    if name == "giants":
        boxes[::400] = random_boxes(len(boxes[::400]), 400, (1e3, 1e12))
    return boxes


SCENES = ["crowded", "sparse", "every size", "on a lattice", "far away", "stripes", "chain"]
SCENES += ["some inverted", "extremes", "giants"]


@pytest.mark.parametrize("threshold", [0.5, 0.7, 0.0, 0.1, 1 / 3, 0.95, 1.0, -0.1])
@pytest.mark.parametrize("name", SCENES)
def test_matches_torchvision(device, name, threshold):
    if EMULATED and threshold not in (0.5, 0.0, -0.1):
        pytest.skip("the other thresholds reach the same code")
    boxes = scene(name, MANY)
    scores = descending(MANY) if name == "chain" else torch.randn(MANY).round(decimals=2)
    if name in ("sparse", "on a lattice") and threshold < 0.2:
        boxes, scores = boxes.double(), scores.double()
    assert_same(
        nms(boxes.to(device), scores.to(device), threshold), tv.nms(boxes, scores, threshold)
    )


@pytest.mark.parametrize("name, threshold", [*zip(SCENES * 2, [0.5, 0.0, 0.95] * 7)])
def test_scenes_after_many_are_kept(device, name, threshold):
    """CUDA turns to its grid once 4,096 boxes are kept, among more than 8,192."""
    apart = torch.tensor([0, -9e4, 5, -8e4]) + torch.arange(4200)[:, None] * torch.tensor(
        [8, 0] * 2
    )
    boxes = torch.cat([apart, scene(name, 4100)])
    scores = torch.cat([descending(4200) + 1, torch.rand(4100)])
    kept = nms(boxes.to(device), scores.to(device), threshold)
    assert_same(kept, tv.nms(boxes, scores, threshold))


def test_a_box_whose_relative_size_overflows(device):
    boxes = torch.tensor([0, 0, 0.5, 0.5]) + torch.arange(600)[:, None] * torch.tensor([1, 0, 1, 0])
    boxes[-1] = torch.tensor([0, 0, 3e38, 0.5])
    assert nms(boxes.to(device), descending(600).to(device), 0.0).tolist() == [*range(599)]


@pytest.mark.parametrize("count", [0, 1, 2, 19, 33, 111, 989])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_awkward_counts_and_limits(device, dtype, count):
    boxes, scores = random_boxes(count, 200, dtype=dtype), torch.rand(count, dtype=dtype)
    expected = tv.nms(boxes, scores, 0.4)
    for limit in (None, 0, 1, 17, 600, 1 << 60):
        assert_same(nms(boxes.to(device), scores.to(device), 0.4, limit), expected[:limit])


@pytest.mark.parametrize(
    "groups",
    [[7], [0, 1, 2], list(range(80)), [-(1 << 63), 0, (1 << 63) - 1], [0.25, 0.5, -0.0, 0]],
)
def test_batched_matches_nms_per_group(device, groups):
    boxes, scores = random_boxes(MANY, 200), torch.rand(MANY).round(decimals=2)
    idxs = torch.tensor(groups)[torch.randint(len(groups), (MANY,))]
    expected = reference_batched_nms(boxes, scores, idxs, 0.5)
    for limit, count in ((None, 1), (None, 3), (50, 2)):
        with threads(count):
            kept = batched_nms(boxes.to(device), scores.to(device), idxs.to(device), 0.5, limit)
        assert_same(kept, expected[:limit])


@pytest.mark.parametrize(
    "batch, count, limit", [(3, 1100, 40), (33, 300, 400), (1, 17_000, 9), (2, 0, 3), (0, 5, 3)]
)
@pytest.mark.parametrize("floor, labelled", [(None, False), (0.3, True), (2.0, False)])
def test_padded_matches_batched_nms_per_image(device, batch, count, limit, floor, labelled):
    boxes = random_boxes(batch * count).view(batch, count, 4)
    scores = torch.rand(batch, count).round(decimals=2)
    labels = torch.randint(3 if labelled else 1, (batch, count))
    options = 0.5, limit, floor, labels.to(device) if labelled else None
    indices, counts = nms_padded(boxes.to(device), scores.to(device), *options)
    assert indices.shape == (batch, limit) and counts.shape == (batch,)
    for image in range(batch):
        passed = (scores[image] > (floor or -1)).nonzero()[:, 0]
        inputs = (tensor[image, passed] for tensor in (boxes, scores, labels))
        expected = passed[reference_batched_nms(*inputs, 0.5)][:limit].tolist()
        assert indices[image].tolist() == expected + [-1] * (limit - len(expected))
        assert counts[image] == len(expected)


@pytest.mark.parametrize("box_per_class", [False, True])
@pytest.mark.parametrize("count, classes", [(111, 5), (0, 3), (4, 0)])
def test_multiclass_matches_flattened_candidates(device, count, classes, box_per_class):
    boxes = random_boxes(2 * count * classes).view(2, count, classes, 4)
    given = boxes if box_per_class else random_boxes(2 * count).view(2, count, 4)
    boxes = boxes if box_per_class else given[:, :, None].expand_as(boxes)
    scores = torch.rand(2, count, classes).round(decimals=1)
    indices, labels, counts = multiclass_nms(given.to(device), scores.to(device), 0.3, 300, 0.5)
    for image in range(2):
        rows, columns = (scores[image] > 0.5).nonzero().unbind(1)
        candidates = boxes[image, rows, columns], scores[image, rows, columns]
        kept = reference_batched_nms(*candidates, columns, 0.3)
        padding = [-1] * (300 - len(kept))
        assert indices[image].tolist() == rows[kept].tolist() + padding
        assert labels[image].tolist() == columns[kept].tolist() + padding
        assert counts[image] == len(kept)


@pytest.mark.parametrize("limit, floor", [(0, None), (7, 0.6), (3, 2.0)])
@pytest.mark.parametrize("centres", [False, True])
def test_onnx_nms_matches_nms_per_class(device, centres, limit, floor):
    boxes, scores = random_boxes(2 * 150).round().view(2, 150, 4), torch.rand(2, 3, 150)
    given = tv.box_convert(boxes, "xyxy", "cxcywh") if centres else boxes[..., [2, 1, 0, 3]]
    expected = []
    for image in range(2):
        for label in range(3):
            kept = tv.nms(boxes[image], scores[image, label], 0.25)
            kept = kept[scores[image, label, kept] > (floor or -1)][: limit or None]
            expected += [[image, label, box] for box in kept.tolist()]
    selected = non_max_suppression(given.to(device), scores.to(device), limit, 0.25, floor, centres)
    assert selected.tolist() == expected and selected.shape[1] == 3


def test_onnx_nms_rounds_its_threshold(device):
    boxes = torch.tensor([[A, [0, 0, 10, 3]]], device=device).float()
    assert len(non_max_suppression(boxes, descending(2).view(1, 1, 2).to(device), 0, 0.3)) == 2


@pytest.mark.parametrize(
    "options, words",
    [((-1,), "per_class of at least 0"), ((0, 1.5), "from 0 to 1"), ((0, 0.5, NAN), "score_thr")],
)
def test_bad_onnx_nms_arguments(options, words):
    with pytest.raises(RuntimeError, match=words):
        non_max_suppression(torch.zeros(1, 2, 4), torch.zeros(1, 1, 2), *options)


def test_strided_inputs(device):
    rows = torch.cat([random_boxes(200), torch.rand(200, 1)], 1).T.contiguous().T.to(device)
    assert_same(nms(rows[:, :4], rows[:, 4], 0.5), tv.nms(rows[:, :4].cpu(), rows[:, 4].cpu(), 0.5))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16], ids=str)
def test_order_of_special_scores(device, dtype):
    scores = torch.tensor([-0.0, 1, NAN, -INF, 0, INF, -NAN, -1], dtype=dtype, device=device)
    assert nms(torch.zeros(8, 4, device=device), scores, 0.5).tolist() == [2, 6, 5, 1, 0, 4, 7, 3]


def test_wide_scores_keep_their_precision(device):
    boxes = torch.tensor([A, A], device=device)
    for scores in (torch.tensor([1, 1 + 1e-12], dtype=torch.float64), torch.tensor([0, 1]) + 2**30):
        assert nms(boxes, scores.to(device), 0.5).tolist() == [1]


@pytest.mark.parametrize(
    "boxes, dtype, groups, threshold, expected",
    [
        ([A, [1, 0, 11, 10], A], torch.float32, None, 0.5, [0]),
        ([[0, 0, 400, 400], [4, 4, 400, 400]], torch.float16, None, 0.5, [0]),
        ([[900, 900, 1000, 1000]] * 2, torch.float16, [70, 70], 0.5, [0]),
        ([[-80, -80, 10, 10]] * 2, torch.float32, [0, 1], 0.5, [0, 1]),
        ([[3, 3, 7, 7]] * 2 + [[0, 0, 4e3, 4e3]], torch.float32, [100000, 100000, 0], 0.5, [0, 2]),
        ([A, [1, 0, 11, 10], [NAN] * 4], torch.float32, [0, 0, 1], 0.5, [0, 2]),
        (
            [[0, 0, INF, 10], A, [0, 0, INF, 10], [NAN, 0, 9, 9]],
            torch.float32,
            None,
            -1,
            [0, 1, 2, 3],
        ),
        ([[5, 5, 5, 5]] * 2, torch.float32, None, 0.5, [0, 1]),
        ([A, [0, 0, 10, 3]], torch.float32, None, 0.3, [0]),
    ],
)
def test_inputs_that_go_wrong_elsewhere(device, boxes, dtype, groups, threshold, expected):
    boxes = torch.tensor(boxes, dtype=dtype, device=device)
    tied = torch.full((len(boxes),), 0.5, dtype=torch.float16, device=device)
    if groups is None:
        assert nms(boxes, tied, threshold).tolist() == expected
    else:
        groups = torch.tensor(groups, device=device)
        assert batched_nms(boxes, tied, groups, threshold).tolist() == expected


@not_emulated
def test_400_000_boxes(device):
    cells = torch.cartesian_prod(torch.arange(500.0), torch.arange(400.0)).repeat(1, 2) * 20
    boxes = torch.cat([cells + torch.tensor(A), cells + torch.tensor([1, 0, 11, 10])])
    kept = nms(boxes.to(device), descending(400_000).to(device), 0.5)
    assert_same(kept, torch.arange(200_000))


@not_emulated
def test_exports_after_a_score_filter(device):
    class Head(torch.nn.Module):
        def forward(self, boxes, scores, labels):
            passed = scores > 0.5
            return batched_nms(boxes[passed], scores[passed], labels[passed], 0.5)

    boxes, labels = random_boxes(40).to(device), torch.arange(40, device=device) % 3
    exported = torch.export.export(Head(), (boxes, torch.rand(40, device=device), labels)).module()
    for survivors in (0, 1, 30):
        scores = (descending(40) / 100 + (torch.arange(40) < survivors)).to(device)
        assert_same(exported(boxes, scores, labels), Head()(boxes, scores, labels))


@pytest.mark.parametrize(
    "change, words",
    [
        (
            {"boxes": torch.zeros(3, 5)},
            r"batched_nms: expected boxes of shape \[N, 4\], got \[3, 5",
        ),
        ({"scores": torch.zeros(2)}, r"scores of shape \[3\], got \[2\]"),
        ({"idxs": torch.zeros(3, 1)}, r"idxs of shape \[3\], got \[3, 1\]"),
        ({"iou_threshold": NAN}, "iou_threshold to be a number, got NaN"),
        ({"max_output": -1}, "max_output of at least 0, got -1"),
    ],
)
def test_bad_arguments(change, words):
    arguments = {"boxes": torch.zeros(3, 4), "scores": torch.zeros(3), "idxs": torch.zeros(3)}
    with pytest.raises(RuntimeError, match=words):
        batched_nms(**arguments | {"iou_threshold": 0.5} | change)
