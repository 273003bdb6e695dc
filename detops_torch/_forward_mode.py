"""Notices forward-mode differentiation."""

import torch
from torch import Tensor
from torch.autograd import forward_ad


def is_forward_mode() -> bool:
    """Within a `dual_level`, which torch.func.jvp enters too. True if torch will not tell."""
    return getattr(forward_ad, "_current_level", 0) >= 0


def has_tangent(tensor: Tensor) -> bool:
    """A tensor of torch.func's counts as having one, since its wrapper would hide it."""
    return is_forward_mode() and (
        torch.func.debug_unwrap(tensor) is not tensor
        or forward_ad.unpack_dual(tensor).tangent is not None
    )
