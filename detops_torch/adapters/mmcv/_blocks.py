"""mmcv's convolution, norm and activation, as one call."""

from typing import Any

from mmcv import cnn
from torch import Tensor

from ..._switch.fusion import (
    Fusion,
    activation_of,
    are_plain_convs,
    fused_step,
    is_fusable_activation,
)
from ..._switch.steps import HasSteps


def _is_plain(module: Any) -> bool:
    is_usual = module.order == ("conv", "norm", "act") and not module.with_explicit_padding
    folds_by_itself = any(
        getattr(module, f"{kind}_conv_bn_eval_forward", None) for kind in ("efficient", "fast")
    )
    activates = not module.with_activation or is_fusable_activation(module.activate)
    return is_usual and activates and not folds_by_itself and are_plain_convs(module.conv)


class ConvModule(cnn.ConvModule, HasSteps):
    _fused = Fusion(
        "self.conv",
        "self.norm",
        lambda module: activation_of(module.activate) if module.with_activation else None,
        lambda module: module.with_norm,
    )

    @fused_step("mmcv", _is_plain, exports=False)
    def forward(self, x: Tensor, activate: bool = True, norm: bool = True) -> Tensor:
        return self._fused(x) if activate and norm else NotImplemented
