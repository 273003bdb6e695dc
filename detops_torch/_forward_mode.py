"""Notices forward-mode differentiation."""

import torch
from torch import Tensor
from torch.autograd import forward_ad

from ._private import require


def is_forward_mode() -> bool:
    """Whether a `dual_level` is open, as under torch.func.jvp. True if torch will not tell."""
    return getattr(forward_ad, "_current_level", 0) >= 0


def has_tangent(tensor: Tensor) -> bool:
    """A tensor of torch.func's counts as having one, since its wrapper would hide it."""
    return is_forward_mode() and (
        torch.func.debug_unwrap(tensor) is not tensor
        or forward_ad.unpack_dual(tensor).tangent is not None
    )


def is_nested_jvp() -> bool:
    stack = require("torch._C._functorch", "get_interpreter_stack", "forward mode")() or []
    return sum(transform.key().name == "Jvp" for transform in stack) > 1
