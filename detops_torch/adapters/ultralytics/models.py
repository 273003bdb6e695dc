"""The steps for Ultralytics."""

from typing import Any

import torch
from torch import Tensor, nn
from ultralytics.nn.modules import block, conv

from ..._switch.conditions import children, functions, setting
from ..._switch.fusion import (
    Fusion,
    activation_of,
    are_plain_convs,
    fused_step,
    is_fusable_activation,
)
from ..._switch.steps import Converted, HasSteps, step
from ...ops._regions import pair
from ...ops.max_pool import MaxPool2d, spatial_pyramid_pool

_MAX_POOLS = 7


def _keeps_size(pool: Any) -> bool:
    if not isinstance(pool, nn.MaxPool2d):
        return True  # another condition reports that
    height, width = pair(pool.kernel_size)
    window = [
        pair(option) for option in (pool.stride or pool.kernel_size, pool.dilation, pool.padding)
    ]
    is_centred = height == width and height % 2 == 1 and not pool.return_indices
    return is_centred and window == [[1, 1], [1, 1], [height // 2] * 2]


class SPPF(block.SPPF, Converted):
    _caveat = "where no gradient is needed"

    @step(
        "ultralytics",
        "spatial_pyramid_pool",
        children("m", nn.MaxPool2d, MaxPool2d),
        setting("m", _keeps_size),
        functions(nn, "MaxPool2d.forward"),
        functions(nn.functional, "max_pool2d"),
        exports=False,
    )
    def forward(self, x: Tensor) -> Tensor:
        pools = getattr(self, "n", 3)  # older checkpoints lack it, and `add`
        # Among equal maxima, a chain and one wide pool give the gradient to different ones.
        learns = x.requires_grad or any(weight.requires_grad for weight in self.cv1.parameters())
        if (learns and torch.is_grad_enabled()) or not 0 < pools <= _MAX_POOLS:
            return NotImplemented
        # Each pool of the chain widens the window by all but one of its pixels.
        growth = pair(self.m.kernel_size)[0] - 1
        windows = [1 + growth * count for count in range(1, pools + 1)]
        mixed = self.cv2(spatial_pyramid_pool(self.cv1(x), windows))
        return mixed + x if getattr(self, "add", False) else mixed


def _is_plain(layer: Any) -> bool:
    is_dense = are_plain_convs(layer.conv) and layer.conv.groups == 1
    return is_dense and is_fusable_activation(layer.act)


class Conv(conv.Conv, HasSteps):
    """Its predictor folds the norm into the weights, and then calls `forward_fuse`."""

    _with_norm = Fusion(
        "self.conv", "self.bn", lambda m: activation_of(m.act), lambda m: hasattr(m, "bn")
    )
    _without_norm = Fusion("self.conv", activation=lambda m: activation_of(m.act))

    @fused_step("ultralytics", _is_plain, exports=False)
    def forward(self, x: Tensor) -> Tensor:
        return self._with_norm(x) if hasattr(self, "bn") else NotImplemented

    @fused_step("ultralytics", _is_plain, exports=False)
    def forward_fuse(self, x: Tensor) -> Tensor:
        return self._without_norm(x)
