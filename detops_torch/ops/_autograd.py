"""Registers backward functions, which see an operator's arguments by name."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ._regions import is_channels_last

Call = SimpleNamespace


class Layout:
    """Stands in for a tensor whose values backward does not need, so that it can be freed."""

    def __init__(self, maps: Tensor) -> None:
        self.shape = maps.shape
        self.channels_last = is_channels_last(maps)


def backward_of(
    name: str, *, layout_only: Sequence[str] = ()
) -> Callable[[Callable[..., dict[str, Any]]], Callable[..., dict[str, Any]]]:
    """Registers `function(call, *grads)`, which returns gradients by argument name.

    `call` has the operator's arguments as attributes, a Layout for those in `layout_only`, and in
    `call.needs` the names of those that need a gradient.
    """
    names = [argument.name for argument in getattr(torch.ops.detops, name).default._schema.arguments]

    def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        arguments = dict(zip(names, inputs))
        arguments |= {key: Layout(arguments[key]) for key in layout_only}
        ctx.saved_names = [key for key, value in arguments.items() if isinstance(value, Tensor)]
        ctx.save_for_backward(*(arguments.pop(key) for key in ctx.saved_names))
        ctx.arguments = arguments

    def register(function: Callable[..., dict[str, Any]]) -> Callable[..., dict[str, Any]]:
        def backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
            needs = {key for key, needed in zip(names, ctx.needs_input_grad) if needed}
            saved = dict(zip(ctx.saved_names, ctx.saved_tensors))
            gradients = function(Call(**ctx.arguments, **saved, needs=needs), *grads)
            return tuple(gradients.get(key) for key in names[: len(ctx.needs_input_grad)])

        torch.library.register_autograd(f"detops::{name}", backward, setup_context=setup_context)
        return function

    return register
