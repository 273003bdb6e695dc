"""Keeps a module whole in an FX graph."""

from typing import Any

from torch import fx, nn


def can_be_leaf(module: nn.Module, input: Any, cls: type[nn.Module]) -> bool:
    """Whether FX has entered `cls.forward` directly. Code on the way there would run twice."""
    return (
        isinstance(input, fx.Proxy)
        and getattr(input.tracer, "root", module) is not module
        and getattr(module.forward, "__func__", None) is cls.forward
        and not (module._forward_hooks or module._forward_pre_hooks)
    )


def is_feature_leaf(module: nn.Module, input: Any, cls: type[nn.Module]) -> bool:
    """Under torchvision's feature extraction, to which its own poolers are leaves."""
    return can_be_leaf(module, input, cls) and hasattr(input.tracer, "leaf_modules")


def as_leaf(module: nn.Module, proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
    path = proxy.tracer.path_of_module(module)
    return proxy.tracer.create_proxy("call_module", path, args, kwargs)
