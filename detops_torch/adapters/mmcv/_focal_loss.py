"""mmcv's focal losses, whose backward gives the slope of each term."""

from collections.abc import Callable

import torch
from torch import Tensor

from ... import ops
from ...ops._fake import acc_dtype
from ._extension import composed, kernel


def _fill(
    result: Tensor,
    terms: Callable[[Tensor, float], Tensor],
    target: Tensor,
    weight: Tensor,
    alpha: float,
) -> None:
    """`terms` takes labels and alpha. mmcv takes any other label than a class for background."""
    classes = result.size(1)
    labels = target.where((target >= 0) & (target < classes), classes)
    if 0 <= alpha <= 1:
        result.copy_(terms(labels, alpha))
    else:
        result.copy_(terms(labels, 0).lerp(terms(labels, 1), alpha))
    if weight.numel() > 0:
        if (labels == classes).any():  # mmcv reads past the end of `weight`
            raise RuntimeError(
                "detops::sigmoid_focal_loss: expected no background among the labels, "
                f"since weight has values only for the {classes} classes"
            )
        result.mul_(weight[labels, None])


@kernel("sigmoid_focal_loss")
def sigmoid_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    def losses(labels: Tensor, alpha: float) -> Tensor:
        return ops.sigmoid_focal_loss(input, labels, alpha, gamma)

    _fill(output, losses, target, weight, alpha)


@kernel("sigmoid_focal_loss")
def sigmoid_focal_loss_backward(
    input: Tensor, target: Tensor, weight: Tensor, grad_input: Tensor, gamma: float, alpha: float
) -> None:
    def slopes(labels: Tensor, alpha: float) -> Tensor:
        ones = input.new_ones(()).expand_as(input)
        return torch.ops.detops._sigmoid_focal_loss_backward(
            ones, input, labels, alpha, gamma, None
        )

    _fill(grad_input, slopes, target, weight, alpha)


def _own_class(softmax: Tensor, target: Tensor, weight: Tensor, alpha: float) -> tuple[Tensor, ...]:
    """Each row's label, its probability, the logarithm of that, and the factor of its loss."""
    if (target >= softmax.size(1)).any():
        raise RuntimeError(
            f"detops: softmax_focal_loss expected labels below the {softmax.size(1)} classes, "
            f"got {int(target.max())}"
        )
    labels = target.clamp(min=0)[:, None]  # a negative one is ignored
    chance = softmax.gather(1, labels).to(acc_dtype(softmax))
    factor = (
        (target >= 0)[:, None]
        * (weight[labels] if weight.numel() else torch.ones_like(chance))
        * alpha
    )
    return labels, chance, chance.clamp(min=torch.finfo(torch.float32).tiny).log(), factor


@composed()
def softmax_focal_loss_forward(
    input: Tensor, target: Tensor, weight: Tensor, output: Tensor, gamma: float, alpha: float
) -> None:
    """`input` has been through the softmax."""
    _, chance, logarithm, factor = _own_class(input, target, weight, alpha)
    output.copy_((-factor * (1 - chance) ** gamma * logarithm)[:, 0])


@composed()
def softmax_focal_loss_backward(
    input: Tensor,
    target: Tensor,
    weight: Tensor,
    buff: Tensor,
    grad_input: Tensor,
    gamma: float,
    alpha: float,
) -> None:
    """The gradient is with respect to the logits, although `input` has been through the softmax."""
    labels, chance, logarithm, factor = _own_class(input, target, weight, alpha)
    miss = 1 - chance
    # The ratio tends to -1 as the chance does to 1.
    slope = factor * miss**gamma * (1 - gamma * chance * (logarithm / miss).where(miss > 0, -1))
    torch.mul(input, slope, out=grad_input).scatter_add_(1, labels, -slope.to(grad_input.dtype))
