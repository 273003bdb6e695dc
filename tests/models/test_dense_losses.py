"""The fused losses of RetinaNet and FCOS, against the stock ones."""

import copy
from unittest import mock

import pytest
import torch
import torchvision
from detectors import detector, pictures, targets_for
from support import events_of

from detops_torch import convert, explain, jit

pytestmark = pytest.mark.filterwarnings("ignore:.*always returns a")


def losses_and_gradients(model, images, targets):
    model.zero_grad()
    losses = model(images, targets)
    losses = losses[0] if isinstance(losses, tuple) else losses
    sum(losses.values()).backward()
    return losses, [weight.grad.clone() for weight in model.head.parameters()]


def scene(counts):
    images = pictures(*[(96, 128)] * len(counts))
    return images, targets_for(images, counts)


@pytest.mark.parametrize("counts", [(3, 0), (0,)], ids=str)
@pytest.mark.parametrize(
    "family, kind, fused",
    [
        ("fcos", None, "generalized"),
        ("retinanet", "giou", "generalized"),
        ("retinanet", "diou", "distance"),
        ("retinanet", "ciou", "complete"),
        ("retinanet", "smooth_l1", None),
    ],
)
def test_losses_and_gradients_are_stocks(family, kind, fused, counts):
    stock, inputs = detector(family).train(), scene(counts)
    if kind:
        stock.head.regression_head._loss_type = kind
    converted = convert(copy.deepcopy(stock))
    stock_losses, stock_gradients = losses_and_gradients(stock, *inputs)
    for model in [converted] + [jit.script(converted)] * (len(counts) > 1):
        losses, gradients = losses_and_gradients(model, *inputs)
        torch.testing.assert_close(losses, stock_losses, rtol=1e-4, atol=1e-5)
        for gradient, expected in zip(gradients, stock_gradients, strict=True):
            # A small entry is a sum of large terms, so it carries their rounding error.
            noise = 1e-5 * max(1, expected.abs().max().item())
            torch.testing.assert_close(gradient, expected, rtol=1e-4, atol=noise)
    ours = {name for name in events_of(lambda: converted(*inputs)) if name.endswith("_loss")}
    assert "detops::sigmoid_focal_loss" in ours
    assert fused is None or f"detops::{fused}_box_iou_loss" in ours


@pytest.mark.parametrize("family", ["retinanet", "fcos"])
def test_labels_outside_the_classes_do_what_they_do_in_stock(family):
    stock, (images, targets) = detector(family).train(), scene((3,))
    converted = convert(copy.deepcopy(stock))
    targets[0]["labels"][0] = -1
    torch.testing.assert_close(converted(images, targets), stock(images, targets))
    targets[0]["labels"][:] = stock.head.classification_head.num_classes
    for model in (stock, converted):
        with pytest.raises(IndexError):
            model(images, targets)


@pytest.mark.parametrize("family", ["retinanet", "fcos"])
def test_changed_defaults_and_a_patched_entropy_are_used(family):
    stock, inputs = detector(family).train(), scene((3,))
    converted, usual = convert(copy.deepcopy(stock)), stock(*inputs)["classification"]
    entropy = torch.nn.functional.binary_cross_entropy_with_logits
    focal_loss, defaults = torchvision.ops.sigmoid_focal_loss, (0.75, 1, "none")

    def check(place):
        assert stock(*inputs)["classification"] != usual and place in explain(converted)
        torch.testing.assert_close(converted(*inputs), stock(*inputs))

    with mock.patch.object(
        torch.nn.functional, entropy.__name__, lambda *a, **k: 2 * entropy(*a, **k)
    ):
        check(entropy.__name__)
    defaults, focal_loss.__defaults__ = focal_loss.__defaults__, defaults
    try:
        check("sigmoid_focal_loss.__defaults__")
    finally:
        focal_loss.__defaults__ = defaults


@pytest.mark.parametrize("family, count", [("retinanet", 1), ("retinanet", 0), ("fcos", 0)])
def test_labels_in_a_column(family, count):
    stock, (images, targets) = detector(family).train(), scene((count,))
    targets[0]["labels"] = targets[0]["labels"][:, None]
    converted = convert(copy.deepcopy(stock))
    torch.testing.assert_close(converted(images, targets), stock(images, targets))
