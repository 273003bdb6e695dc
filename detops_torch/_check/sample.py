"""A call of an operator, with the traits that say how it may be tested."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor


class Sample(NamedTuple):
    function: Callable[..., Any]
    tensors: list[Any]  # the leading arguments: each a tensor, or a list of them
    options: list[Any]
    differentiable: int = 0  # how many of the leading tensors have a gradient
    module: torch.nn.Module | None = None
    has_onnx: bool = True
    first_opset: int = 11
    data_dependent: bool = False  # whether the size of its result depends on the values
    box_gradient: bool = False  # whether its second tensor has a first derivative, and no more
    derivatives: int = 2  # how many orders are exact; CIoU holds a weight constant
    empty_results: list[Tensor] | None = None  # without boxes, unless they merely lose their rows
    takes_bare_empty: bool = True  # whether torch.tensor([]) may stand for no boxes
    exact: bool = False  # whether its first result, a maximum, is the same on every device
    nhwc: bool = False  # whether its maps have their channels last in shape too
    order: tuple[int, ...] = ()  # of [*tensors, *options] as arguments, where tensors do not lead
    variant: str | None = None  # for its name, where no string among the options tells it apart

    def arguments(self, *tensors: Any) -> list[Any]:
        listed = [*(tensors or self.tensors), *self.options]
        return [listed[i] for i in self.order] or listed

    def call(self, *tensors: Any) -> Any:
        return self.function(*self.arguments(*tensors))

    def mapped(self, change: Callable[[Tensor], Tensor], count: int | None = None) -> "Sample":
        """With a change to each of its tensors, or to the first `count`."""
        changed = [
            change(value) if isinstance(value, Tensor) else [*map(change, value)]
            for value in self.tensors[:count]
        ]
        return self._replace(tensors=changed + self.tensors[len(changed) :])

    def channels_last(self) -> "Sample":
        def change(tensor: Tensor) -> Tensor:
            is_nchw = tensor.dim() == 4 and not self.nhwc
            return tensor.contiguous(memory_format=torch.channels_last) if is_nchw else tensor

        return self.mapped(change)


def leaves(tree: Any) -> list[Tensor]:
    return [tree] if isinstance(tree, Tensor) else [leaf for part in tree for leaf in leaves(part)]


def with_gradients(sample: Sample) -> tuple[list[Any], list[Tensor]]:
    """The sample's tensors, as fresh leaves where they are differentiable; and those leaves."""
    fresh = sample.mapped(lambda tensor: tensor.detach().requires_grad_(), sample.differentiable)
    return fresh.tensors, leaves(fresh.tensors[: sample.differentiable])


def results_and_gradients(
    sample: Sample, function: Callable[..., Any] | None = None
) -> list[Tensor]:
    tensors, inputs = with_gradients(sample)
    results = leaves((function or sample.call)(*tensors))
    # The result serves as its own gradient. That of a large sum would overflow half precision.
    incoming = results[0].detach().clamp(-2, 2) if inputs else None
    gradients = torch.autograd.grad(results[0], inputs, incoming) if inputs else []
    return [result.detach() for result in results] + list(gradients)
