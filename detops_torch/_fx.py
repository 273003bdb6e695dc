"""Keeps a module whole in an FX graph."""

import functools
from typing import TYPE_CHECKING, Any

from torch import fx, nn


def is_traced_by_fx(module: nn.Module, input: Any) -> bool:
    """Whether FX traces `module` within a larger model. The root cannot be a leaf."""
    return isinstance(input, fx.Proxy) and getattr(input.tracer, "root", module) is not module


def is_feature_leaf(module: nn.Module, input: Any, cls: type[nn.Module]) -> bool:
    """Whether torchvision's feature extraction is tracing, which keeps its own poolers whole.

    FX must have entered `cls.forward` directly, or code on the way there would run twice.
    """
    return (
        is_traced_by_fx(module, input)
        and hasattr(input.tracer, "leaf_modules")
        and getattr(module.forward, "__func__", None) is cls.forward
        and not (module._forward_hooks or module._forward_pre_hooks)
    )


def as_leaf(module: nn.Module, proxy: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Records a call of `module` as one node of the graph. It may be used inside `forward`."""
    path = proxy.tracer.path_of_module(module)
    return proxy.tracer.create_proxy("call_module", path, args, kwargs)


class Leaf(nn.Module):
    """A second base for a subclass of another library's module, which FX would look inside."""

    if TYPE_CHECKING:  # the first base has no types

        def __getattr__(self, name: str) -> Any: ...

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        # As a leaf, the module still runs its hooks and decides on each call. Quantizers know only
        # stock code, and a forward of the user's is theirs to trace.
        if args and is_traced_by_fx(self, args[0]):
            tracer, written_in = args[0].tracer, getattr(self.forward, "__module__", None)
            is_ours = str(written_in).partition(".")[0] == __package__
            if is_ours and "quantiz" not in type(tracer).__module__:
                forward = functools.partial(as_leaf, self, args[0])
                return tracer.call_module(self, forward, args, kwargs)
        return nn.Module.__call__(self, *args, **kwargs)
