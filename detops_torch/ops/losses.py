"""The losses of dense detectors, each in one pass forward and one backward."""

import torch
from torch import Tensor
from torch.nn import functional

from ._autograd import Call, backward_of, backward_of_backward, gradient_of_terms
from ._errors import raises_value_errors
from ._fake import Checks, acc_dtype, fake_of
from ._overlap import differentiate, fake_overlaps
from ._overlap_formula import Options
from ._transforms import vjp


@raises_value_errors
def generalized_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - GIoU of [..., 4] boxes (x1, y1, x2, y2), row against row, as in torchvision.

    `reduction` is "none", "sum" or "mean". The mean of no boxes is 0.

    Examples:
        >>> first, second = torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[1.0, 0, 3, 2]])
        >>> generalized_box_iou_loss(first, second)
        tensor([0.6667])
    """
    return torch.ops.detops.generalized_box_iou_loss(boxes1, boxes2, reduction, eps)


@raises_value_errors
def distance_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - DIoU, with the arguments of `generalized_box_iou_loss`.

    Examples:
        >>> first, second = torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[1.0, 0, 3, 2]])
        >>> distance_box_iou_loss(first, second)
        tensor([0.7436])
    """
    return torch.ops.detops.distance_box_iou_loss(boxes1, boxes2, reduction, eps)


@raises_value_errors
def complete_box_iou_loss(
    boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 1e-7
) -> Tensor:
    """1 - CIoU, with the arguments of `generalized_box_iou_loss`.

    Examples:
        >>> first, second = torch.tensor([[0.0, 0, 2, 2]]), torch.tensor([[1.0, 0, 3, 2]])
        >>> complete_box_iou_loss(first, second)
        tensor([0.7436])
    """
    return torch.ops.detops.complete_box_iou_loss(boxes1, boxes2, reduction, eps)


@torch.jit.unused
def _refuse_learning(alpha: float, gamma: float) -> None:
    if any(isinstance(value, Tensor) and value.requires_grad for value in (alpha, gamma)):
        raise RuntimeError("detops::sigmoid_focal_loss: expected alpha and gamma without gradients")


@raises_value_errors
def sigmoid_focal_loss(
    inputs: Tensor,
    targets: Tensor,
    alpha: float = 0.25,
    gamma: float = 2.0,
    reduction: str = "none",
    ignore_index: int | None = None,
) -> Tensor:
    """The binary cross entropy of each logit, scaled down where it is already right.

    Args:
        inputs: logits of any shape.
        targets: of the same shape, from 0 to 1. Or for [..., C] logits, integer labels [...] from
            0 to C, where C is the background.
        alpha: the weight of a positive, with 1 - `alpha` for a negative; or -1 for no weights.
        gamma: the power of the missed probability by which a loss is scaled.
        reduction: "none", "sum" or "mean".
        ignore_index: a label whose rows give 0. They still count in the mean.

    Returns:
        float32, or float64 if an argument is.

    Examples:
        >>> sigmoid_focal_loss(torch.zeros(2, 2), torch.tensor([0, 2]), reduction="sum")
        tensor(0.4332)
    """
    if not torch.jit.is_scripting():
        _refuse_learning(alpha, gamma)
    return torch.ops.detops.sigmoid_focal_loss(
        inputs, targets, alpha, gamma, reduction, ignore_index
    )


@fake_of("generalized_box_iou_loss", "distance_box_iou_loss", "complete_box_iou_loss")
def _box_loss_fake(
    check: Checks, boxes1: Tensor, boxes2: Tensor, reduction: str = "none", eps: float = 0
) -> Tensor:
    losses = fake_overlaps(check, boxes1, boxes2, True, "xyxy")
    return losses if reduction == "none" else losses.new_empty(())


differentiate(
    "generalized_box_iou_loss", lambda call: Options("giou", True, "xyxy", call.eps, True)
)
differentiate("distance_box_iou_loss", lambda call: Options("diou", True, "xyxy", call.eps, True))
differentiate("complete_box_iou_loss", lambda call: Options("ciou", True, "xyxy", call.eps, True))


def _check_targets(check: Checks, inputs: Tensor, targets: Tensor) -> None:
    is_integer = not targets.is_floating_point() and targets.dtype != torch.bool
    labelled = is_integer and targets.dim() == inputs.dim() - 1
    check.shape("targets", targets, *(inputs.shape[:-1] if labelled else inputs.shape))


@fake_of("sigmoid_focal_loss")
def _focal_loss_fake(
    check: Checks,
    inputs: Tensor,
    targets: Tensor,
    alpha: float = 0,
    gamma: float = 0,
    reduction: str = "none",
    ignore_index: int | None = None,
) -> Tensor:
    _check_targets(check, inputs, targets)
    has_labels = targets.dim() < inputs.dim()
    check.expect(ignore_index is None or has_labels, lambda: "ignore_index only with labels")
    shape = inputs.shape if reduction == "none" else ()
    return inputs.new_empty(shape, dtype=acc_dtype(inputs, targets))


@fake_of("_sigmoid_focal_loss_backward")
def _focal_loss_backward_fake(
    check: Checks, grad: Tensor, inputs: Tensor, targets: Tensor, *_: object
) -> Tensor:
    _check_targets(check, inputs, targets)
    check.shape("grad", grad, *inputs.shape)
    return inputs.new_empty(inputs.shape)


def _plain_focal_loss(call: Call, logits: Tensor, targets: Tensor) -> Tensor:
    """For the rare derivatives: by the targets, and of the second order."""
    bounded = logits.clamp(-1e4, 1e4)  # beyond which a slope of 0 could meet an infinity
    miss = bounded.sigmoid() * (1 - targets) + (-bounded).sigmoid() * targets
    entropy = -functional.logsigmoid(logits) * targets - functional.logsigmoid(-logits) * (
        1 - targets
    )
    weight = 1 if call.alpha < 0 else call.alpha * targets + (1 - call.alpha) * (1 - targets)
    # Towards 0, the derivatives of a small power overflow.
    missed = ~(miss.abs() < torch.finfo(miss.dtype).tiny ** 0.5)
    return weight * entropy * (miss.where(missed, 1) ** call.gamma).where(missed, call.gamma == 0)


@backward_of("sigmoid_focal_loss", with_respect_to=["inputs", "targets"])
def _focal_loss_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    grad, gradients = gradient_of_terms(grad, call.inputs.shape, call.reduction), {}
    if "inputs" in call.needs:
        gradients["inputs"] = torch.ops.detops._sigmoid_focal_loss_backward(
            grad, call.inputs, call.targets, call.alpha, call.gamma, call.ignore_index
        )
    if "targets" in call.needs:
        logits, targets = call.inputs.to(grad.dtype), call.targets.to(grad.dtype)
        pull_back = vjp(lambda t: _plain_focal_loss(call, logits, t), targets)
        gradients["targets"] = pull_back(grad)[0].to(call.targets.dtype)
    return gradients


@backward_of("_sigmoid_focal_loss_backward", with_respect_to=["grad", "inputs", "targets"])
def _focal_loss_double_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    inputs, targets = call.inputs, call.targets
    if targets.dim() < inputs.dim():
        labels = targets.long()[..., None]
        targets = labels == torch.arange(inputs.size(-1), device=labels.device)
        if call.ignore_index is not None:
            counted = labels != call.ignore_index
            inputs, grad = inputs.where(counted, 0), grad.where(counted, 0)
    results = backward_of_backward(
        lambda x, t: _plain_focal_loss(call, x, t),
        call.grad,
        [inputs, targets],
        [grad, torch.zeros_like(grad)],
    )
    gradients = zip(["grad", "inputs", "targets"], results)
    return {key: gradient for key, gradient in gradients if key in call.needs}
