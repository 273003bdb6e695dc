import random

import pytest
import torch
import torchvision.ops as tv
from support import (
    FLOATS,
    NAN,
    assert_near,
    assert_same,
    assert_values_and_gradients_near,
    for_each_seed,
    random_boxes,
    threads,
    value_and_gradient,
)

import detops_torch as ops
from detops_torch import sigmoid_focal_loss

every_box_loss = pytest.mark.parametrize(
    "name", [f"{kind}_box_iou_loss" for kind in ("generalized", "distance", "complete")]
)
every_reduction = pytest.mark.parametrize("reduction", ["none", "mean", "sum"])


def one_hot(labels, classes):
    return labels[..., None] == torch.arange(classes, device=labels.device)


@every_box_loss
@every_reduction
@pytest.mark.parametrize("eps", [1e-7, 0.1])
def test_box_losses_match_torchvision(device, name, reduction, eps):
    boxes = random_boxes(2 * 3 * 101, 9, (2, 9), torch.float64).view(2, 3, 101, 4)
    boxes[:, 0] = boxes[:, 0].round()
    boxes[:, 1, :20] = boxes[:, 1, :20].roll(2, -1)  # inverted, as early in training
    assert_values_and_gradients_near(
        lambda b: getattr(ops, name)(b[0], b[1], reduction, eps),
        lambda b: getattr(tv, name)(b[0], b[1], reduction, eps),
        boxes.to(device),
    )


@every_box_loss
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16, torch.int64], ids=str)
def test_box_losses_take_any_dtype_and_one_box(device, name, dtype):
    first, second = (random_boxes(9, 9).round().to(dtype) for _ in range(2))
    for pair in ((first, second), (first, second[0]), (first[0], second[0])):
        expected = getattr(tv, name)(*pair)
        torch.testing.assert_close(
            getattr(ops, name)(*(b.to(device) for b in pair)).cpu(), expected
        )


@every_box_loss
def test_second_derivatives_are_torchvisions(device, name):
    def curvature(ops, boxes):
        boxes = boxes.detach().requires_grad_()
        loss = getattr(ops, name)(boxes[:20], boxes[20:], "mean", 0.01)
        [gradient] = torch.autograd.grad(loss, boxes, create_graph=True)
        return torch.autograd.grad(gradient.square().sum(), boxes)[0]

    boxes = random_boxes(40, 9, (2, 9), torch.float64)
    assert_near(curvature(ops, boxes.to(device)), curvature(tv, boxes))


def test_a_long_sum_of_box_losses(device):
    first, second = random_boxes(20_000).to(device), random_boxes(20_000).to(device)
    total = ops.distance_box_iou_loss(first, second).double().sum()
    assert_same(ops.distance_box_iou_loss(first, second, "sum"), total.float())


@every_reduction
@pytest.mark.parametrize("alpha, gamma", [(0.25, 2), (-1, 0), (1, 0.5), (0.6, 3), (0, 1.5)])
def test_focal_loss_matches_torchvision(device, alpha, gamma, reduction):
    both = torch.stack([4 * torch.randn(3, 700), torch.rand(3, 700)]).double()
    both[1, 0] = both[1, 0].round()
    assert_values_and_gradients_near(
        lambda x: sigmoid_focal_loss(x[0], x[1], alpha, gamma, reduction),
        lambda x: tv.sigmoid_focal_loss(x[0], x[1], alpha, gamma, reduction),
        both.to(device),
    )


@pytest.mark.parametrize("gamma", [2, 0.3])
@pytest.mark.parametrize("target", [0.0, 1.0])
def test_focal_loss_keeps_its_digits_in_the_tails(device, gamma, target):
    def exact(logits):
        wrong = logits * (1 - 2 * target)
        return torch.logaddexp(wrong, wrong * 0) * wrong.sigmoid() ** gamma

    logits = torch.linspace(-25, 25, 1001)
    targets = torch.full_like(logits, target, device=device)
    ours = value_and_gradient(
        lambda x: sigmoid_focal_loss(x, targets, -1, gamma), logits.to(device)
    )
    for actual, expected in zip(ours, value_and_gradient(exact, logits.double())):
        torch.testing.assert_close(actual.cpu().double(), expected, rtol=3e-6, atol=0)


@pytest.mark.parametrize("gamma", [0, 0.2, 1, 2])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_focal_loss_of_huge_logits(device, dtype, gamma):
    logits = torch.tensor([1e4, -1e4, 1e4, -1e4], dtype=dtype, device=device, requires_grad=True)
    loss = sigmoid_focal_loss(logits, torch.tensor([1, 0, 0, 1.0], device=device), 0.25, gamma)
    assert_same(loss.double(), logits.abs().double() * loss.new_tensor([0, 0, 0.75, 0.25]))
    assert torch.autograd.grad(loss.sum(), logits)[0].tolist() == [0, 0, 0.75, -0.25]


def test_second_derivative_of_the_focal_loss_is_finite(device):
    logits = torch.linspace(-120, 120, 481, device=device, requires_grad=True)
    loss = sigmoid_focal_loss(logits, torch.zeros_like(logits), gamma=0.1, reduction="sum")
    [gradient] = torch.autograd.grad(loss, logits, create_graph=True)
    assert torch.autograd.grad(gradient.sum(), logits)[0].isfinite().all()


@every_reduction
@pytest.mark.parametrize("shape", [(5,), (2500, 1), (2, 500, 3), (130, 80), (3, 3000)])
def test_labels_equal_one_hot_targets(device, shape, reduction):
    logits = torch.randn(shape, device=device)
    labels = torch.randint(shape[-1] + 1, shape[:-1], device=device, dtype=torch.int32)
    results = [
        value_and_gradient(lambda x, t=t: sigmoid_focal_loss(x, t, reduction=reduction), logits)
        for t in (labels, one_hot(labels, shape[-1]))
    ]
    torch.testing.assert_close(*results, rtol=0, atol=0)


@pytest.mark.parametrize("reduction", ["none", "sum"])
def test_ignored_rows_give_nothing(device, reduction):
    logits, labels = torch.randn(300, 7, device=device), torch.randint(-1, 8, (300,), device=device)
    counted = (labels >= 0)[:, None]

    def reference(x):
        targets = one_hot(labels.cpu(), 7).float()
        losses = tv.sigmoid_focal_loss(x.where(counted.cpu(), 0), targets) * counted.cpu()
        return losses.sum() if reduction == "sum" else losses

    assert_values_and_gradients_near(
        lambda x: sigmoid_focal_loss(x, labels, reduction=reduction, ignore_index=-1),
        reference,
        logits.where(counted, NAN),
    )


@pytest.mark.parametrize("wide_targets", [False, True])
@pytest.mark.parametrize("dtype", FLOATS[2:], ids=str)
def test_focal_loss_of_half_precision_is_float32(device, dtype, wide_targets):
    logits, targets = (3 * torch.randn(50, 50)).to(device, dtype), torch.rand(50, 50).to(device)
    targets = targets if wide_targets else targets.to(dtype)
    loss, gradient = value_and_gradient(lambda x: sigmoid_focal_loss(x, targets), logits)
    wide = value_and_gradient(lambda x: sigmoid_focal_loss(x, targets.float()), logits.float())
    assert_same(loss, wide[0])
    assert_same(gradient, wide[1].to(dtype))


def test_focal_loss_passes_on_nan_and_averages_nothing_to_nan(device):
    logits = torch.tensor([NAN, 0], device=device)
    assert sigmoid_focal_loss(logits, torch.ones_like(logits)).isnan().tolist() == [True, False]
    assert_near(sigmoid_focal_loss(logits[:0], logits[:0], reduction="mean"), torch.tensor(NAN))


@pytest.mark.parametrize(
    "targets, options, message",
    [
        (torch.tensor([0, 4]), {}, "labels from 0 to"),
        (torch.tensor([-1, 0]), {}, "labels from 0 to"),
        (torch.tensor([0.0, 1]), {}, "or integer labels"),
        (torch.zeros(2, 3), {"ignore_index": 0}, "ignore_index only with labels"),
        (torch.zeros(2, 3), {"alpha": 2}, "alpha from 0 to 1"),
        (torch.zeros(2, 3), {"gamma": -1}, "gamma from 0"),
        (torch.zeros(2, 3), {"gamma": torch.ones((), requires_grad=True)}, "without gradients"),
        (torch.zeros(2, 3), {"reduction": "max"}, "reduction to be one of"),
    ],
)
def test_focal_loss_refuses(targets, options, message):
    with pytest.raises(RuntimeError, match=message):
        sigmoid_focal_loss(torch.zeros(2, 3), targets, **options)


def test_sums_have_the_same_bits_on_any_threads():
    logits, labels, results = torch.randn(2000, 80), torch.randint(81, (2000,)), []
    for count in (1, 7):
        with threads(count):
            results.append(sigmoid_focal_loss(logits, labels, reduction="sum"))
    assert_same(*results)


@every_box_loss
def test_random_box_losses(device, name):
    def check():
        boxes = random_boxes(2 * random.randint(1, 70), 30, (1, 40), torch.float64)
        options = random.choice(["none", "mean", "sum"]), random.choice([1e-7, 0.1])
        assert_values_and_gradients_near(
            lambda b: getattr(ops, name)(*b.chunk(2), *options),
            lambda b: getattr(tv, name)(*b.chunk(2), *options),
            boxes.to(device),
        )

    for_each_seed(check)


def test_random_focal_losses(device):
    def check():
        shape = random.randint(1, 40), random.choice([1, 3, 16, 81])
        logits = (random.choice([1, 4]) * torch.randn(shape)).to(random.choice(FLOATS[:2]))
        labels = torch.randint(shape[1] + 1, shape[:1])
        dense = random.choice([None, torch.rand(shape).to(logits)])
        options = random.choice([-1, 0.25, 0.9]), random.choice([0, 1, 1.5, 2, 3])
        ours, theirs = (labels, one_hot(labels, shape[1])) if dense is None else (dense, dense)
        assert_values_and_gradients_near(
            lambda x: sigmoid_focal_loss(x, ours.to(device), *options),
            lambda x: tv.sigmoid_focal_loss(x.double(), theirs.double(), *options),
            logits.to(device),
        )

    for_each_seed(check)


@every_box_loss
@pytest.mark.parametrize("box", [[2, 2, 2, 2], [2, 2, 3, 2], [2, 2, 2, 3], [0, 0, 1e-22, 1e-22]])
def test_a_collapsed_prediction_has_a_finite_loss_and_gradient(device, name, box):
    found = torch.tensor([box] * 2, dtype=torch.float32, device=device, requires_grad=True)
    losses = getattr(ops, name)(found, torch.tensor([[0, 0, 4, 5.0], box], device=device))
    [gradient] = torch.autograd.grad(losses.sum(), found, create_graph=True)
    assert losses.isfinite().all() and gradient.isfinite().all()
    if box[0] == 2:
        assert torch.autograd.grad(gradient.sum(), found)[0].isfinite().all()


@pytest.mark.parametrize("gamma", [0, 0.5, 2, 5])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_focal_gradient_at_the_largest_logits(device, dtype, gamma):
    logits = torch.tensor([-1, -1, 1, 1], dtype=dtype, device=device) * torch.finfo(dtype).max
    targets = torch.tensor([0, 1, 0, 1], dtype=dtype, device=device)
    losses = sigmoid_focal_loss(logits.requires_grad_(), targets, 0.25, gamma)
    assert losses.isfinite().all()
    [gradient] = torch.autograd.grad(losses.sum(), logits, create_graph=True)
    assert gradient.tolist() == [0, -0.25, 0.75, 0]
    assert not torch.autograd.grad(gradient.sum(), logits)[0].any()


@pytest.mark.parametrize(
    "name, option",
    [
        ("sigmoid_focal_loss", {"alpha": 2}),
        ("sigmoid_focal_loss", {"reduction": "max"}),
        ("generalized_box_iou_loss", {"reduction": "max"}),
        ("distance_box_iou_loss", {"reduction": "max"}),
        ("complete_box_iou_loss", {"reduction": "max"}),
        ("complete_box_iou_loss", {"reduction": None}),
        ("box_iou", {"fmt": "yxyx"}),
    ],
)
def test_a_bad_option_raises_torchvisions_error_and_ours(name, option):
    for library, error in ((tv, ValueError), (ops, ValueError), (ops, RuntimeError)):
        with pytest.raises(error):
            getattr(library, name)(torch.ones(1, 4), torch.ones(1, 4), **option)
