"""torch.func's grad, vmap and functionalize, for any operator.

register_autograd alone does not work under a transform. So while one is active, a call is rerouted
through an autograd.Function with the same backward. It has no jvp, so forward mode raises.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch._functorch.pyfunctorch import (
    FunctionalizeInterpreter,
    retrieve_current_functorch_interpreter,
)
from torch._subclasses.functional_tensor import FunctorchFunctionalizeAPI
from torch.utils import _pytree as pytree

_LIBRARY = torch.library.Library("detops", "FRAGMENT")


def _one_at_a_time(call: Callable[..., Any], count: int, dims: Any, args: Sequence[Any]) -> Any:
    """A vmap rule. The kernels already spread each call over the whole device."""
    leaves, structure = pytree.tree_flatten(list(args))
    mapped = list(zip(leaves, pytree._broadcast_to_and_flatten(list(dims), structure) or []))
    results = []
    for i in range(count):
        taken = [leaf if dim is None else leaf.select(dim, i) for leaf, dim in mapped]
        results.append(call(*pytree.tree_unflatten(taken, structure)))
    stacked = pytree.tree_map(lambda *parts: torch.stack(parts), *results)
    return stacked, pytree.tree_map(lambda _: 0, stacked)


def _functionalized(operator: Callable[..., Any], interpreter: Any, args: Any) -> Any:
    """A Function has no rule for functionalize. Ours is simple, since no operator mutates."""
    transform = FunctorchFunctionalizeAPI(interpreter)
    unwrapped = transform.unwrap_tensors(args)
    with transform.redispatch_to_next():
        return transform.wrap_tensors(operator(*unwrapped))


def support_vmap(name: str) -> None:
    """For an operator without gradients whose output has a static shape."""
    operator = getattr(torch.ops.detops, name).default
    torch.library.register_vmap(
        operator, lambda info, dims, *args: _one_at_a_time(operator, info.batch_size, dims, args)
    )


def support_transforms(
    name: str, setup_context: Callable[..., None], backward: Callable[..., tuple[Any, ...]]
) -> None:
    operator = getattr(torch.ops.detops, name).default
    defaults = [argument.default_value for argument in operator._schema.arguments]
    returns_list = isinstance(operator._schema.returns[0].type, torch.ListType)
    takes_list = operator._schema.arguments[0].type == torch.ListType.ofTensors()

    # A Function sees only the tensors that are passed singly, so a leading list is spread out.
    def gathered(flat: Sequence[Any]) -> list[Any]:
        end = len(flat) - len(defaults) + 1
        return [list(flat[:end]), *flat[end:]] if takes_list else list(flat)

    class Rerouted(torch.autograd.Function):
        @staticmethod
        def forward(*flat: Any) -> Any:
            result = operator(*gathered(flat))
            return tuple(result) if returns_list else result

        @staticmethod
        def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            setup_context(ctx, gathered(inputs), output)

        @staticmethod
        def backward(ctx: Any, *grads: Tensor) -> tuple[Any, ...]:
            incoming = [list(grads)] if returns_list else grads
            first, *rest = backward(ctx, gathered(ctx.needs_input_grad), *incoming)
            return (*first, *rest) if takes_list else (first, *rest)

        @staticmethod
        def vmap(info: Any, dims: Any, *flat: Any) -> Any:
            return _one_at_a_time(Rerouted.apply, info.batch_size, dims, flat)

    def reroute(*args: Any) -> Any:
        interpreter = retrieve_current_functorch_interpreter()
        if isinstance(interpreter, FunctionalizeInterpreter):
            return _functionalized(operator, interpreter, args)
        first, *rest = *args, *defaults[len(args) :]
        return Rerouted.apply(*first, *rest) if takes_list else Rerouted.apply(first, *rest)

    _LIBRARY.impl(name, reroute, "FuncTorchDynamicLayerFrontMode")
