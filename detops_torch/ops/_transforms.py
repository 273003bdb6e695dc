"""torch.func's grad, jvp, vmap and functionalize, for any operator.

An autograd kernel does not work under a transform. So while one is active, a call is rerouted
through a Function of the form that transforms take. Forward mode goes there too.
"""

import contextlib
import functools
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from .._forward_mode import is_nested_jvp
from .._private import find, require
from ._function import LIBRARY, Operator

_MAX_VMAP_LEVELS = 64


def is_transformed(input: Tensor) -> bool:
    """Whether a compiler, a tracer or torch.func stands between this tensor and its values."""
    return (
        type(input) not in (Tensor, torch.nn.Parameter)
        or torch.compiler.is_compiling()
        or torch.jit.is_tracing()
        or torch.func.debug_unwrap(input) is not input
    )


def vjp(function: Callable[..., Any], *inputs: Tensor) -> Callable[[Any], tuple[Tensor, ...]]:
    """The second result of torch.func.vjp, which itself refuses to run under saved-tensor hooks."""
    are_active = find("torch._C", "_are_functorch_transforms_active")
    if are_active is None or are_active():
        return torch.func.vjp(function, *inputs)[1]
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # A view of its own keeps each input's gradient apart from those of its other uses.
        own = [t.view_as(t) if t.requires_grad else t.detach().requires_grad_() for t in inputs]
        results = function(*own)

    def pull_back(grads: Any) -> tuple[Tensor, ...]:
        pairs = [(results, grads)] if isinstance(results, Tensor) else zip(results, grads)
        live = [(result, grad) for result, grad in pairs if result.requires_grad]
        if not live:
            return tuple(map(torch.zeros_like, inputs))
        outputs, incoming = zip(*live)
        return torch.autograd.grad(
            outputs, own, incoming, create_graph=create_graph, materialize_grads=True
        )

    return pull_back


def _item(argument: Any, dim: Any, index: int) -> Any:
    """No argument is nested deeper than a list."""
    if isinstance(dim, list | tuple):
        return [_item(*pair, index) for pair in zip(argument, dim)]
    if dim is None:
        return argument
    # An empty batch has no item to give the result its shape, so the sum of none stands in.
    is_empty = argument.size(dim) == 0
    return argument.sum(dim).to(argument.dtype) if is_empty else argument.select(dim, index)


def _one_at_a_time(call: Callable[..., Any], count: int, dims: Any, args: Sequence[Any]) -> Any:
    """A vmap rule. The kernels already spread each call over the whole device."""
    results = [call(*_item(args, dims, i)) for i in range(max(count, 1))]
    if isinstance(results[0], Tensor):
        return torch.stack(results)[:count], 0
    return tuple(torch.stack(parts)[:count] for parts in zip(*results)), (0,) * len(results[0])


def _over_batched_gradients(operator: Operator, *args: Any) -> Any:
    """autograd's `is_grads_batched` has a vmap of its own, whose loop takes no lists of tensors."""
    flat = operator.spread(args)
    remove = require("torch", "_remove_batch_dim", "batched gradients")
    add = require("torch", "_add_batch_dim", "batched gradients")
    for level in range(_MAX_VMAP_LEVELS):
        # A tensor that is not batched at this level comes back with a batch of none.
        plain = [remove(x, level, 0, 0) if isinstance(x, Tensor) else () for x in flat]
        if count := max(map(len, plain)):
            break
    dims = [0 if len(batch) else None for batch in plain]
    given = [batch if len(batch) else x for batch, x in zip(plain, flat)]
    result = _one_at_a_time(operator.call_spread, count, dims, given)[0]
    return [add(r, 0, level) for r in result] if operator.returns_list else add(result, 0, level)


def _push_forward(
    call: Callable[..., Any],
    inputs: Sequence[Any],
    tangents: Sequence[Any],
    zeros: Sequence[Tensor],
) -> Any:
    """A jvp rule. Backward is linear in its gradient, so its own backward is the tangent.

    `zeros` are like the outputs.
    """
    if is_nested_jvp():
        # torch would take the second derivative of any Function for zero.
        raise NotImplementedError("detops has no jvp of a jvp. Use jacfwd(jacrev(...)) instead.")
    moving = [i for i, tangent in enumerate(tangents) if tangent is not None]
    floating = [i for i, output in enumerate(zeros) if output.is_floating_point()]

    def forward(*values: Tensor) -> list[Tensor]:
        changed = dict(zip(moving, values))
        result = call(*(changed.get(i, value) for i, value in enumerate(inputs)))
        return [result] if isinstance(result, Tensor) else [result[i] for i in floating]

    def backward(*grads: Tensor) -> tuple[Tensor, ...]:
        return vjp(forward, *(inputs[i] for i in moving))(list(grads))

    transposed = vjp(backward, *(zeros[i] for i in floating))
    pushed = dict(zip(floating, transposed(tuple(tangents[i] for i in moving))))
    return tuple(map(pushed.get, range(len(zeros))))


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


def support_transforms(
    operator: Operator, function: Any, save: Callable[..., None]
) -> Callable[[], Any]:
    """Returns a getter of the Function that takes every transform, which is slower to call."""
    # Most programs use no transform, so it is put together only when one first calls.
    general = functools.cache(lambda: _general_function(operator, function, save))
    # If torch drops a dispatch key, its own error says that transforms are not supported.
    with contextlib.suppress(RuntimeError):
        key = "FuncTorchDynamicLayerFrontMode"
        LIBRARY.impl(operator.name, lambda *args: _reroute(operator, general(), args), key)
        if operator.takes_list or operator.returns_list:
            LIBRARY.impl(
                operator.name, functools.partial(_over_batched_gradients, operator), "Batched"
            )
    return general


def _general_function(operator: Operator, function: Any, save: Callable[..., None]) -> Any:
    class General(function):
        forward = staticmethod(operator.call_spread)

        @staticmethod
        def setup_context(ctx: Any, inputs: Sequence[Any], output: Any) -> None:
            save(ctx, operator.gathered(inputs), output)
            ctx.options = [None if isinstance(x, Tensor) else x for x in inputs]
            ctx.save_for_forward(*(x if isinstance(x, Tensor) else None for x in inputs))
            # A tangent of zeros would ask for derivatives that an operator may lack.
            ctx.set_materialize_grads(False)
            outputs = [output] if isinstance(output, Tensor) else output
            ctx.zeros = [
                functools.partial(torch.zeros, t.shape, dtype=t.dtype, device=t.device)
                for t in outputs
            ]

        @staticmethod
        def backward(ctx: Any, *grads: Tensor | None) -> Any:
            filled = [zeros() if grad is None else grad for grad, zeros in zip(grads, ctx.zeros)]
            return function.backward(ctx, *filled)

        @staticmethod
        def jvp(ctx: Any, *tangents: Tensor | None) -> Any:
            inputs = [
                option if tensor is None else forward_ad.unpack_dual(tensor, level=0).primal
                for tensor, option in zip(ctx.saved_tensors, ctx.options)
            ]
            pushed = _push_forward(
                operator.call_spread, inputs, tangents, [zeros() for zeros in ctx.zeros]
            )
            return pushed if len(pushed) > 1 or operator.returns_list else pushed[0]

        @staticmethod
        def vmap(info: Any, dims: Any, *flat: Any) -> Any:
            return _one_at_a_time(General.apply, info.batch_size, dims, flat)

    return General


def _reroute(operator: Operator, general: Any, args: Any) -> Any:
    interpreter = _from_functorch("retrieve_current_functorch_interpreter")()
    if isinstance(interpreter, _from_functorch("FunctionalizeInterpreter")):
        return _functionalized(operator.call, interpreter, args)
    return general.apply(*operator.spread(args))


@functools.cache
def _from_functorch(name: str) -> Any:
    return require("torch._functorch.pyfunctorch", name, "torch.func")
