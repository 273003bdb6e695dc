"""What every operator on the one overlap kernel shares: its shapes and its derivatives."""

from collections.abc import Callable

import torch
from torch import Tensor

from . import _overlap_formula as formula
from ._autograd import Call, backward_of, backward_of_backward, gradient_of_terms
from ._fake import Checks, acc_dtype, fake_of
from ._overlap_formula import Options

_BOXES = "boxes1", "boxes2"
_IN_TORCH = formula.Functions(
    torch.minimum, torch.maximum, torch.relu, torch.atan, torch.where, torch.detach
)


def _result_shape(boxes1: Tensor, boxes2: Tensor, paired: bool) -> tuple[int, ...]:
    if paired:
        # Broadcasting takes a tenth of a small loss's time. Only real sizes are safe to compare.
        if type(boxes1) is type(boxes2) is Tensor and boxes1.shape == boxes2.shape:
            return boxes1.shape[:-1]
        return torch.broadcast_shapes(boxes1.shape[:-1], boxes2.shape[:-1])
    batch = torch.broadcast_shapes(boxes1.shape[:-2], boxes2.shape[:-2])
    return *batch, boxes1.shape[-2], boxes2.shape[-2]


def fake_overlaps(check: Checks, boxes1: Tensor, boxes2: Tensor, paired: bool, fmt: str) -> Tensor:
    width = formula.VALUES_PER_BOX.get(fmt, 4)
    dims: list[int | str] = [width] if paired else ["N", width]
    for name, boxes in zip(_BOXES, (boxes1, boxes2)):
        check.expect(boxes.dim() >= len(dims), lambda: f"boxes of shape {['...', *dims]}")
        check.shape(name, boxes, *boxes.shape[: -len(dims)], *dims)
    return boxes1.new_empty(_result_shape(boxes1, boxes2, paired), dtype=acc_dtype(boxes1, boxes2))


def differentiate(name: str, options_of: Callable[[Call], Options]) -> None:
    """Registers the backward function of an operator on `boxes1` and `boxes2`."""

    @backward_of(name, with_respect_to=_BOXES)
    def backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
        options = options_of(call)
        if options.as_loss:
            shape = _result_shape(call.boxes1, call.boxes2, paired=True)
            grad = gradient_of_terms(grad, shape, call.reduction)
        arguments = grad, call.boxes1, call.boxes2, *options
        return {
            key: torch.ops.detops._box_overlap_backward(*arguments, key == "boxes2")
            for key in _BOXES
            if key in call.needs
        }


@fake_of("_box_overlap_backward")
def _backward_fake(
    check: Checks,
    grad: Tensor,
    boxes1: Tensor,
    boxes2: Tensor,
    metric: str | None,
    paired: bool,
    fmt: str,
    eps: float,
    as_loss: bool,
    of_second: bool,
) -> Tensor:
    check.shape("grad", grad, *fake_overlaps(check, boxes1, boxes2, paired, fmt).shape)
    boxes = boxes2 if of_second else boxes1
    return boxes.new_empty(boxes.shape)


@backward_of("_box_overlap_backward", with_respect_to=["grad", *_BOXES])
def _double_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    if call.fmt in formula.ROTATED:
        raise NotImplementedError(
            f"detops has no second derivative, and no forward mode, for the format {call.fmt!r}"
        )
    options = Options(*(getattr(call, field) for field in Options._fields))

    def forward(boxes1: Tensor, boxes2: Tensor) -> Tensor:
        if not call.paired:
            boxes1, boxes2 = boxes1.unsqueeze(-2), boxes2.unsqueeze(-3)
        return formula.overlap(_IN_TORCH, boxes1.unbind(-1), boxes2.unbind(-1), options)

    inputs = [call.boxes1, call.boxes2]
    grads = [grad if i == call.of_second else torch.zeros_like(inputs[i]) for i in range(2)]
    gradients = zip(["grad", *_BOXES], backward_of_backward(forward, call.grad, inputs, grads))
    return {key: gradient for key, gradient in gradients if key in call.needs}
