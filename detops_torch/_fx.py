"""Keeps a module whole in an FX graph."""

from typing import Any

from torch import fx, nn


def is_root(module: nn.Module, proxy: fx.Proxy) -> bool:
    return getattr(proxy.tracer, "root", module) is module


def is_feature_leaf(module: nn.Module, input: Any) -> bool:
    """Under torchvision's feature extraction, to which its own poolers are leaves."""
    is_extracting = isinstance(input, fx.Proxy) and hasattr(input.tracer, "leaf_modules")
    return is_extracting and not is_root(module, input)


def as_leaf(module: nn.Module, proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
    path = proxy.tracer.path_of_module(module)
    return proxy.tracer.create_proxy("call_module", path, args, kwargs)
