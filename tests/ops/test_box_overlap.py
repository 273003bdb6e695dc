import random

import pytest
import references
import torch
import torchvision.ops as tv
from support import (
    EMULATED,
    FLOATS,
    INF,
    NAN,
    assert_near,
    assert_same,
    assert_values_and_gradients_near,
    for_each_seed,
    not_emulated,
    random_boxes,
    random_cuboids,
    random_quads,
    threads,
    turned,
    value_and_gradient,
)

import detops_torch as ops
from detops_torch import box_iou, box_iou_rotated, box_overlap

RATIOS = ["iou", "iof", "ios"]
PENALISED = {"giou": "generalized_box_iou", "diou": "distance_box_iou", "ciou": "complete_box_iou"}


def in_format(fmt, count, extent=20, dtype=torch.float64):
    sizes = count, extent, (2, 20), dtype
    if fmt in ("xyzxyz", "xyxyxyxy"):
        return random_cuboids(*sizes) if fmt == "xyzxyz" else random_quads(*sizes)
    boxes = random_boxes(*sizes)
    return turned(boxes) if fmt.endswith("r") else tv.box_convert(boxes, "xyxy", fmt)


FORMATS = ["xyxy", "xywh", "cxcywh", "xyzxyz", "cxcywhr", "xywhr", "xyxyxyxy"]


@pytest.mark.parametrize("rows, columns", [(1, 1), (19, 300), (131, 7)])
@pytest.mark.parametrize("metric", PENALISED)
def test_variants_have_the_values_of_torchvision(device, metric, rows, columns):
    first, second = random_boxes(rows), random_boxes(columns)
    expected = getattr(tv, PENALISED[metric])(first, second)
    named = getattr(ops, PENALISED[metric])(first.to(device), second.to(device))
    torch.testing.assert_close(named.cpu(), expected, rtol=0, atol=1e-6 * (metric == "ciou"))
    assert_same(box_overlap(first.to(device), second.to(device), metric), named)


@pytest.mark.parametrize("whole", [False, True], ids=["random", "shared edges"])
@pytest.mark.parametrize("name", ["box_iou", *PENALISED.values()])
def test_variants_have_the_gradients_of_torchvision(device, name, whole):
    if whole and torch.func.grad(lambda x: x.clamp(min=0))(torch.zeros(())) != 0:
        pytest.skip("this torch's clamp gives boxes that only touch a gradient")
    boxes = random_boxes(2 * 70, 9, (2, 9), torch.float64).view(2, 70, 4)
    options = [1e-2] * name.startswith(("distance", "complete"))
    assert_values_and_gradients_near(
        lambda b: getattr(ops, name)(b, b[0, :67], *options),
        lambda b: getattr(tv, name)(b, b[0, :67], *options),
        (boxes.round() if whole else boxes).to(device),
    )


@pytest.mark.parametrize("name", PENALISED.values())
def test_variants_of_odd_boxes(device, name):
    odd = [[1, 1, 1, 1], [0, 0, 0, 5], [0, 0, 5, 0], [6, 6, 2, 3], [5, 1, 3, 4], [NAN, 0, 1, 1]]
    boxes = torch.tensor([[0, 0, 4, 4], *odd])
    # To torchvision a point has no aspect ratio. To us it has that of a box without width.
    theirs = boxes.double()
    theirs[1, 3] += 1e-9 * (name == "complete_box_iou")
    assert_near(getattr(ops, name)(*[boxes.to(device)] * 2), getattr(tv, name)(theirs, theirs))
    whole = boxes[:1].long()
    assert_near(getattr(ops, name)(*[whole.to(device)] * 2), getattr(tv, name)(whole, whole))


@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
@pytest.mark.parametrize("metric", [*RATIOS, "giou", "diou"])
@pytest.mark.parametrize("fmt", ["xyxy", "xyzxyz"])
def test_axis_aligned_boxes_match_the_contract(device, fmt, metric, dtype):
    boxes = in_format(fmt, 90, 12, dtype)
    boxes[::2] = boxes[::2].round()
    assert_values_and_gradients_near(
        lambda b: box_overlap(b[:70], b[20:], metric, fmt=fmt),
        lambda b: references.aligned_overlap(b[:70], b[20:], metric),
        boxes.to(device),
    )


def outlines(name, count):
    quads = random_quads(count, 30, (2, 40), torch.float64).view(-1, 4, 2)
    if name in ("shared edges", "nearly shared edges"):
        quads = (random_boxes(count, 6, (2, 6)).round().double())[:, [0, 1, 2, 1, 2, 3, 0, 3]]
        quads = quads.view(-1, 4, 2) @ torch.tensor([[1.0, 0], [1, 1]]).double()
        quads[::2] = quads[::2].flip(1)
    if name == "nearly shared edges":
        quads += torch.randn_like(quads) * 10.0 ** torch.randint(-15, -3, (count, 1, 1))
    if name == "triangles":
        quads[:, 1] = quads[:, 0]
    if name == "concave":
        quads[:, 0] = quads[:, 1:].mean(1)
    return quads + 1e5 * (name == "far away")


@pytest.mark.parametrize(
    "name", ["random", "shared edges", "nearly shared edges", "triangles", "concave", "far away"]
)
def test_quadrilaterals_match_polygon_clipping(device, name):
    quads = outlines(name, 45)
    areas, shared = references.polygon_areas(quads)
    boxes = quads.flatten(1).to(device)
    for metric in RATIOS:
        overlaps = box_overlap(boxes, boxes, metric, fmt="xyxyxyxy").cpu()
        expected = references.area_ratio(metric, shared, areas, areas.T)
        torch.testing.assert_close(overlaps, expected, rtol=0, atol=1e-8)
        assert name != "random" or overlaps.eq(0).equal(shared == 0)
    assert_same(box_iou(boxes, boxes, "xyxyxyxy"), box_overlap(boxes, boxes, fmt="xyxyxyxy"))


@pytest.mark.parametrize("metric", RATIOS)
def test_rotated_boxes_match_polygon_clipping(device, metric):
    boxes = in_format("cxcywhr", 50)
    areas, shared = references.polygon_areas(references.corners(boxes))
    overlaps = box_overlap(boxes.to(device), boxes.to(device), metric, fmt="cxcywhr").cpu()
    expected = references.area_ratio(metric, shared, areas, areas.T)
    torch.testing.assert_close(overlaps, expected, rtol=0, atol=1e-8)


@pytest.mark.parametrize("metric", RATIOS)
@pytest.mark.parametrize("fmt", FORMATS)
def test_gradients_are_those_of_the_values(device, fmt, metric):
    inputs = [in_format(fmt, count, 6).to(device).requires_grad_() for count in (3, 4)]
    assert torch.autograd.gradcheck(
        lambda a, b: box_overlap(a, b, metric, fmt=fmt), inputs, fast_mode=EMULATED
    )


def test_gradient_of_concave_quadrilaterals(device):
    boxes = outlines("concave", 12).flatten(1).to(device).requires_grad_()
    assert torch.autograd.gradcheck(
        lambda b: box_overlap(b[:6], b[6:], fmt="xyxyxyxy"), [boxes], fast_mode=True
    )


@pytest.mark.parametrize("fmt", ["cxcywhr", "xywhr", "xyxyxyxy"])
def test_upright_boxes_have_the_same_gradient_in_a_rotated_format(device, fmt):
    """Among them are identical, touching and parallel ones."""

    def rotated(boxes):
        if fmt == "xyxyxyxy":
            return boxes[:, [0, 1, 2, 1, 2, 3, 0, 3]]
        return torch.nn.functional.pad(tv.box_convert(boxes, "xyxy", fmt[:-1]), (0, 1))

    assert_values_and_gradients_near(
        lambda b: box_iou(rotated(b), rotated(b[:30]), fmt),
        lambda b: references.aligned_overlap(b, b[:30], "iou"),
        random_boxes(40, 5, (2, 6), torch.float64).round().to(device),
    )


@pytest.mark.parametrize("fmt", FORMATS)
def test_a_box_on_its_target_has_no_gradient(device, fmt):
    boxes = in_format(fmt, 40).to(device)
    overlaps, gradient = value_and_gradient(
        lambda b: box_overlap(b, boxes, "iou", True, fmt), boxes
    )
    assert_near(overlaps, torch.ones(40))
    assert_near(gradient, torch.zeros_like(boxes))


def test_rotated_boxes_descend_onto_their_targets(device):
    targets = torch.tensor([[10.0, 10, 12, 4, 30], [0, 0, 9, 3, -80]], device=device)
    boxes = (targets + torch.tensor([1, -1, -2, 1, 20], device=device)).requires_grad_()
    optimizer = torch.optim.Adam([boxes], 0.5, (0.5, 0.9))
    for step in range(120):
        optimizer.param_groups[0]["lr"] *= 0.9 if step > 70 else 1
        optimizer.zero_grad()
        overlaps = box_overlap(boxes, targets, "iou", True, "cxcywhr")
        (-overlaps.sum()).backward()
        optimizer.step()
    assert overlaps.min() > 0.98


@pytest.mark.parametrize("fmt", FORMATS)
def test_pairs_are_the_diagonal_and_broadcast(device, fmt):
    boxes = in_format(fmt, 3 * 90, 8).view(3, 90, -1).to(device)

    def diagonal(b):
        return box_overlap(b[:2], b[2], "iof", fmt=fmt).diagonal(0, 1, 2)

    paired = value_and_gradient(lambda b: box_overlap(b[:2], b[2], "iof", True, fmt), boxes)
    torch.testing.assert_close(paired, value_and_gradient(diagonal, boxes))
    assert_same(box_overlap(boxes[0, 0], boxes[2, 0], "iof", True, fmt), paired[0][0, 0])


def test_gradient_of_few_boxes_with_many_pairs(device):
    assert_values_and_gradients_near(
        lambda b: box_overlap(b[:2], b[2:], "giou"),
        lambda b: tv.generalized_box_iou(b[:2], b[2:]),
        random_boxes(1500, dtype=torch.float64).to(device),
    )


@pytest.mark.parametrize("metric", RATIOS)
@pytest.mark.parametrize("fmt", FORMATS)
def test_empty_boxes_give_zero_and_non_finite_ones_nan(device, fmt, metric):
    boxes = in_format(fmt, 5, 1).to(device)
    boxes[1:3], boxes[3, 0], boxes[4, -1] = 0, NAN, INF
    overlaps = box_overlap(boxes, boxes, metric, fmt=fmt).cpu()
    assert overlaps[3:].isnan().all() and overlaps[:, 3:].isnan().all()
    assert_near(overlaps[:3, :3], torch.diag(torch.tensor([1.0, 0, 0])))
    gradient = value_and_gradient(lambda b: box_overlap(b, b, metric, fmt=fmt), boxes[:3])[1]
    assert_near(gradient, torch.zeros_like(gradient))


def test_the_loops_of_an_outline_that_crosses_itself_cancel(device):
    triangle, by_rounding = [0, 0, 10, 0, 5, 8, 5, 8], [0, 0, 10, 0, 5, 8, 5 + 1e-6, 8]
    boxes = torch.tensor([triangle, by_rounding, [0, 0, 4, 0, 0, 4, 4, 4]], device=device)
    assert_near(box_overlap(boxes[:1], boxes, fmt="xyxyxyxy"), torch.tensor([[1, 1, 0]]))


def test_what_has_no_derivative():
    boxes = in_format("cxcywhr", 4, 2).requires_grad_()
    assert not box_iou_rotated(boxes, boxes).requires_grad
    total = box_iou(boxes, boxes, "cxcywhr").sum()
    [gradient] = torch.autograd.grad(total, boxes, create_graph=True)
    with pytest.raises(NotImplementedError, match="no second derivative"):
        gradient.sum().backward()


@pytest.mark.parametrize(
    "metric, fmt, message",
    [
        ("giou", "cxcywhr", "'iou', 'iof' or 'ios' for rotated"),
        ("ciou", "xyzxyz", "other than 'ciou' for 3-D"),
        ("IoU", "xyxy", "metric to be one of"),
    ],
)
def test_metrics_that_a_format_lacks(metric, fmt, message):
    with pytest.raises(RuntimeError, match=message):
        box_overlap(in_format(fmt, 1), in_format(fmt, 1), metric, fmt=fmt)


@pytest.mark.parametrize("fmt", ["xyxy", "cxcywhr"])
def test_gradients_have_the_same_bits_on_any_threads(fmt):
    boxes, results = in_format(fmt, 70 if EMULATED else 400, 60, torch.float32), []
    for count in (1, 7):
        with threads(count):
            results.append(value_and_gradient(lambda b: box_overlap(b, b, fmt=fmt), boxes))
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("fmt", ["xyxy", "xyzxyz"])
def test_random_axis_aligned_boxes(device, fmt):
    def check():
        rows, columns = random.randint(1, 40), random.randint(1, 70)
        metric, paired = random.choice([*RATIOS, "giou", "diou"]), random.random() < 0.3
        sizes = [rows, rows if paired else columns]

        def reference(boxes):
            matrix = references.aligned_overlap(*boxes.split(sizes), metric)
            return matrix.diagonal() if paired else matrix

        assert_values_and_gradients_near(
            lambda b: box_overlap(*b.split(sizes), metric, paired, fmt),
            reference,
            in_format(fmt, sum(sizes), 12, random.choice(FLOATS[:2])).to(device),
        )

    for_each_seed(check)


@pytest.mark.parametrize("name", PENALISED.values())
def test_random_variants(device, name):
    def check():
        rows = random.randint(1, 40)
        assert_values_and_gradients_near(
            lambda b: getattr(ops, name)(b[:rows], b[rows:]),
            lambda b: getattr(tv, name)(b[:rows], b[rows:]),
            random_boxes(rows + random.randint(1, 70), dtype=torch.float64).to(device),
        )

    for_each_seed(check)


def test_random_quadrilaterals(device):
    def check():
        name = random.choice(["random", "shared edges", "nearly shared edges", "triangles"])
        quads, metric = outlines(name, random.randint(1, 9)), random.choice(RATIOS)
        areas, shared = references.polygon_areas(quads)
        boxes = quads.flatten(1).to(device)
        overlaps = box_overlap(boxes, boxes, metric, fmt="xyxyxyxy").cpu()
        expected = references.area_ratio(metric, shared, areas, areas.T)
        torch.testing.assert_close(overlaps, expected, rtol=0, atol=1e-8)

    for_each_seed(check)


@pytest.mark.parametrize("metric", RATIOS)
def test_gradients_of_outlines_that_cross_themselves(device, metric):
    pairs = torch.rand(2, 60 if EMULATED else 1000, 8, dtype=torch.float64) * 10
    pairs[:, 0] = torch.tensor(
        [[2.5, 5.5, 5.5, -2.5, 3.5, 3.5, -0.5, 8.5], [0, 0, 4, 0, 4, 4, 0, 4]]
    )
    pairs, direction = pairs.to(device), torch.randn_like(pairs).to(device)

    def overlaps(pairs):
        return box_overlap(*pairs, metric, True, "xyxyxyxy")

    [gradient] = torch.autograd.grad(overlaps(pairs.requires_grad_()).sum(), pairs)
    slopes = (overlaps(pairs + 1e-7 * direction) - overlaps(pairs - 1e-7 * direction)) / 2e-7
    torch.testing.assert_close((gradient * direction).sum((0, 2)), slopes, rtol=1e-4, atol=1e-5)


@pytest.mark.parametrize("paired", [False, True])
def test_random_broadcasts_equal_their_copies(device, paired):
    def check():
        fmt, metric = random.choice(FORMATS), random.choice(RATIOS)
        sizes = [random.randint(1, 4) for _ in range(random.randint(0, 4))]
        own = [[], []] if paired else [[random.randint(1, 5)] for _ in range(2)]
        shapes = [
            [random.choice([1, n, n]) for n in sizes][random.randint(0, 1) :] + o for o in own
        ]
        inputs = [
            in_format(fmt, torch.Size(shape).numel(), 6)
            .view(*shape, -1)
            .to(device)
            .requires_grad_()
            for shape in shapes
        ]
        first, second = inputs if paired else (inputs[0].unsqueeze(-2), inputs[1].unsqueeze(-3))
        expanded = torch.broadcast_tensors(first, second)
        expected = box_overlap(*(boxes.contiguous() for boxes in expanded), metric, True, fmt)
        assert_same(box_overlap(*expanded, metric, True, fmt), expected)
        actual, grad = box_overlap(*inputs, metric, paired, fmt), torch.randn_like(expected)
        assert actual.is_contiguous()
        assert_same(actual, expected)
        torch.testing.assert_close(
            *(torch.autograd.grad(r, inputs, grad) for r in (actual, expected))
        )

    for_each_seed(check, weight=3)


@not_emulated
@pytest.mark.parametrize(
    "shapes", [[(3, 1, 701), (5, 503)], [(301,), (4, 203)], [(300, 1, 5), (200, 7)]]
)
def test_a_large_broadcast_whose_axes_interleave(device, shapes):
    sizes = [torch.Size(shape).numel() for shape in shapes]

    def overlaps(iou, boxes):
        return iou(*(part.view(*shape, 4) for part, shape in zip(boxes.split(sizes), shapes)))

    boxes = random_boxes(sum(sizes), dtype=torch.float64).to(device)
    assert_values_and_gradients_near(
        lambda b: overlaps(box_iou, b), lambda b: overlaps(tv.box_iou, b), boxes
    )
