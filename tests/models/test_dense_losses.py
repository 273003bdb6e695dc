"""The fused losses of RetinaNet and FCOS, against the stock ones."""

import copy

import pytest
import torch
from detectors import detector, pictures, targets_for
from support import events_of

from detops_torch import convert, jit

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
    expected = losses_and_gradients(stock, *inputs)
    for model in [converted] + [jit.script(converted)] * (len(counts) > 1):
        torch.testing.assert_close(
            losses_and_gradients(model, *inputs), expected, rtol=1e-4, atol=1e-5
        )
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
