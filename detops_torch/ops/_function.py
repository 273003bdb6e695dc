"""An operator and its backward, as a torch.autograd.Function.

torch.library.register_autograd builds the same, but its checks take longer than a small call does.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

LIBRARY = torch.library.Library("detops", "FRAGMENT")


class Operator:
    """A Function sees only the tensors that are passed singly, so a leading list is spread out."""

    def __init__(self, name: str) -> None:
        self.name, self.call = name, getattr(torch.ops.detops, name).default
        arguments, results = self.call._schema.arguments, self.call._schema.returns
        self.names = [argument.name for argument in arguments]
        self.defaults = [argument.default_value for argument in arguments]
        self.takes_list = arguments[0].type == torch.ListType.ofTensors()
        self.returns_list = isinstance(results[0].type, torch.ListType)

    def spread(self, arguments: Sequence[Any]) -> tuple[Any, ...]:
        """Spreads a leading list, and restores the trailing defaults that the dispatcher drops."""
        first, *rest = *arguments, *self.defaults[len(arguments) :]
        return (*first, *rest) if self.takes_list else (first, *rest)

    def gathered(self, flat: Sequence[Any]) -> Sequence[Any]:
        if not self.takes_list:
            return flat
        end = len(flat) - len(self.names) + 1
        return [list(flat[:end]), *flat[end:]]

    def call_spread(self, *flat: Any) -> Any:
        result = self.call(*self.gathered(flat))
        return tuple(result) if self.returns_list else result


def function_of(
    operator: Operator, save: Callable[..., None], differentiate: Callable[..., Sequence[Any]]
) -> Any:
    """The Function takes spread arguments. `save` and `differentiate` get them gathered."""

    def forward(ctx: Any, *flat: Any) -> Any:
        output = operator.call_spread(*flat)
        save(ctx, operator.gathered(flat), output)
        return output

    def backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
        incoming = [list(grads)] if operator.returns_list else grads
        needed = operator.gathered(ctx.needs_input_grad)
        return operator.spread(differentiate(ctx, needed, *incoming))

    members = {"forward": staticmethod(forward), "backward": staticmethod(backward)}
    return type(f"detops_{operator.name.lstrip('_')}", (torch.autograd.Function,), members)
