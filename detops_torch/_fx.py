"""Keeps a module whole in an FX graph."""

import functools
from typing import Any

from torch import fx, nn


def is_traced_by_fx(module: nn.Module, input: Any) -> bool:
    """Whether FX traces `module` within a larger model. The root cannot be a leaf."""
    return isinstance(input, fx.Proxy) and getattr(input.tracer, "root", module) is not module


def is_feature_leaf(module: nn.Module, input: Any, cls: type[nn.Module]) -> bool:
    """Under torchvision's feature extraction, to which its own poolers are leaves.

    FX must have entered `cls.forward` directly, or code on the way there would run twice.
    """
    return (
        is_traced_by_fx(module, input)
        and hasattr(input.tracer, "leaf_modules")
        and getattr(module.forward, "__func__", None) is cls.forward
        and not (module._forward_hooks or module._forward_pre_hooks)
    )


def as_leaf(module: nn.Module, proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
    """For use inside `forward`."""
    path = proxy.tracer.path_of_module(module)
    return proxy.tracer.create_proxy("call_module", path, args, kwargs)


def call_as_leaf(module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    """In place of `module(*args, **kwargs)`."""
    forward = functools.partial(as_leaf, module, args[0])
    return args[0].tracer.call_module(module, forward, args, kwargs)
