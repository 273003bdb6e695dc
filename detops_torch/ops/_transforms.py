"""torch.func's grad, vmap and functionalize, for any operator.

An autograd kernel does not work under a transform. So while one is active, a call is rerouted
through a Function of the form that transforms take. It has no jvp, so forward mode raises.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor

from .._private import require
from ._function import LIBRARY, Operator


def _item(argument: Any, dim: Any, index: int) -> Any:
    """No argument is nested deeper than a list."""
    if isinstance(dim, list | tuple):
        return [_item(*pair, index) for pair in zip(argument, dim)]
    return argument if dim is None else argument.select(dim, index)


def _one_at_a_time(call: Callable[..., Any], count: int, dims: Any, args: Sequence[Any]) -> Any:
    """A vmap rule. The kernels already spread each call over the whole device."""
    results = [call(*_item(args, dims, i)) for i in range(count)]
    if isinstance(results[0], Tensor):
        return torch.stack(results), 0
    return tuple(map(torch.stack, zip(*results))), (0,) * len(results[0])


def _functionalized(operator: Callable[..., Any], interpreter: Any, args: Any) -> Any:
    """A Function has no rule for functionalize. Ours is simple, since no operator mutates."""
    home, name = "torch._subclasses.functional_tensor", "FunctorchFunctionalizeAPI"
    transform = require(home, name, "torch.func.functionalize")(interpreter)
    unwrapped = transform.unwrap_tensors(args)
    with transform.redispatch_to_next():
        return transform.wrap_tensors(operator(*unwrapped))


def support_vmap(name: str) -> None:
    """For an operator without gradients whose output has a static shape."""
    operator = getattr(torch.ops.detops, name).default
    torch.library.register_vmap(
        operator, lambda info, dims, *args: _one_at_a_time(operator, info.batch_size, dims, args)
    )


def support_transforms(operator: Operator, function: Any, save: Callable[..., None]) -> None:
    # This rests on torch's private parts, so it is put together only when a transform first calls.
    rerouted = functools.cache(lambda: _rerouted(operator, function, save))
    # If torch drops the dispatch key, its own error says that transforms are not supported.
    with contextlib.suppress(RuntimeError):
        key = "FuncTorchDynamicLayerFrontMode"
        LIBRARY.impl(operator.name, lambda *args: rerouted()(*args), key)


def _rerouted(operator: Operator, function: Any, save: Callable[..., None]) -> Callable[..., Any]:
    current_interpreter, functionalizing = (
        require("torch._functorch.pyfunctorch", member, "torch.func")
        for member in ("retrieve_current_functorch_interpreter", "FunctionalizeInterpreter")
    )

    class Rerouted(function):
        forward = staticmethod(operator.call_spread)

        @staticmethod
        def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            save(ctx, operator.gathered(inputs), output)

        @staticmethod
        def vmap(info: Any, dims: Any, *flat: Any) -> Any:
            return _one_at_a_time(Rerouted.apply, info.batch_size, dims, flat)

    def reroute(*args: Any) -> Any:
        interpreter = current_interpreter()
        if isinstance(interpreter, functionalizing):
            return _functionalized(operator.call, interpreter, args)
        return Rerouted.apply(*operator.spread(args))

    return reroute
