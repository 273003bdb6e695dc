"""mmcv's sigmoid focal loss, whose backward gives the slope of each term."""

from collections.abc import Callable

import torch
from torch import Tensor

from ... import ops
from ._extension import kernel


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
