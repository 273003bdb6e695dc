"""Registers backward functions, which see an operator's arguments by name."""

import math
from collections.abc import Callable, Sequence
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from .._forward_mode import is_forward_mode
from ._fake import acc_dtype
from ._function import LIBRARY, Operator, function_of
from ._regions import is_channels_last
from ._transforms import support_transforms, vjp

Call = SimpleNamespace
_Backward = Callable[..., dict[str, Any]]

# No device has this key. binding/define.cpp sends the calls that autograd must record to it.
_RECORDING_KEY = "AutogradPrivateUse3"


class _Layout:
    """Stands in for a tensor whose values backward does not need, so that it can be freed."""

    def __init__(self, maps: Tensor) -> None:
        self.shape = maps.shape
        self.channels_last = maps.dim() > 1 and is_channels_last(maps)


def backward_of(
    name: str,
    *,
    with_respect_to: Sequence[str] = (),
    layout_only: Sequence[str] | Callable[[Call], Sequence[str]] = (),
    keeps_indices: bool = False,
    keeps_output: Callable[[Call], bool] | None = None,
) -> Callable[[_Backward], _Backward]:
    """Registers `function(call, *grads)`, which returns gradients by argument name.

    `call` has the operator's arguments as attributes, and in `call.needs` the names of those that
    need a gradient. The function is called only if one of `with_respect_to` does, which by default
    is the first argument. The arguments in `layout_only` keep only `shape` and `channels_last`.
    With `keeps_indices`, the operator's second result is there too, as `call.indices`. Where
    `keeps_output` says so, its one result is, as `call.output`.
    """
    operator = Operator(name)
    differentiable = with_respect_to or operator.names[:1]

    def save(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        arguments = dict(zip(operator.names, inputs))
        for key in layout_only(Call(**arguments)) if callable(layout_only) else layout_only:
            value = arguments[key]
            arguments[key] = _Layout(value) if isinstance(value, Tensor) else [*map(_Layout, value)]
        if keeps_output and keeps_output(Call(**arguments)):
            arguments["output"] = output
        if keeps_indices:
            arguments["indices"] = output[1]
            ctx.set_materialize_grads(False)  # or backward would fill zeros for the indices
        ctx.saved_names = [key for key, value in arguments.items() if isinstance(value, Tensor)]
        ctx.save_for_backward(*(arguments.pop(key) for key in ctx.saved_names))
        ctx.arguments = arguments

    def register(function: _Backward) -> _Backward:
        def differentiate(ctx: Any, needed: Sequence[Any], *grads: Tensor) -> list[Any]:
            needs = {key for key, flag in zip(operator.names, needed) if flag}
            saved = dict(zip(ctx.saved_names, ctx.saved_tensors))
            call = Call(**ctx.arguments, **saved, needs=needs)
            idle = needs.isdisjoint(differentiable)
            idle |= grads[0] is None  # only with `keeps_indices`, where none is materialised
            gradients = {} if idle else function(call, *grads)
            return [gradients.get(key) for key in operator.names]

        recorded = function_of(operator, save, differentiate)
        general = support_transforms(operator, recorded, save)

        def record(*args: Any) -> Any:
            return (general() if is_forward_mode() else recorded).apply(*operator.spread(args))

        LIBRARY.impl(name, record, _RECORDING_KEY)
        return function

    return register


def gradient_of_terms(grad: Tensor, shape: Sequence[int], reduction: str) -> Tensor:
    """The gradient of each term of a loss, from that of the loss. It is an expanded view."""
    if reduction == "mean":
        # torch cannot divide a tensor without axes under an empty vmap.
        grad = grad.reshape([1] * len(shape)) / math.prod(shape)
    return grad.expand(shape)


def backward_of_backward(
    forward: Callable[..., Tensor],
    grad: Tensor,
    inputs: Sequence[Tensor],
    grads_of_grads: Sequence[Tensor],
) -> list[Tensor]:
    """The gradients of `grad` and of each input, given those of the inputs' gradients.

    Second derivatives are rare, so they come from `forward`, the operator in plain torch.
    """
    given = grad, *inputs
    wide = acc_dtype(*given)

    def backward(grad: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        return vjp(forward, *inputs)(grad)

    with torch.autocast(grad.device.type, enabled=False):
        pull_back = vjp(backward, *(tensor.to(wide) for tensor in given))
        results = pull_back(tuple(tensor.to(wide) for tensor in grads_of_grads))
    return [result.to(tensor.dtype) for result, tensor in zip(results, given)]
