"""Fuses the convolutions of transformers' ResNets, and of the necks of RT-DETR and its kin."""

from typing import Any

from torch import Tensor, nn

from .._switch.conditions import functions
from .._switch.fusion import (
    Fusion,
    activation_of,
    are_plain_convs,
    fused_step,
    is_fusable_activation,
    is_plain,
    is_skippable,
)
from .._switch.sources import is_listed


def _fused_activation(layer: Any) -> str | None:
    return activation_of(layer.activation) if is_fusable_activation(layer.activation) else None


def _activated(self: Any, x: Tensor) -> Tensor:
    """transformers has activations of its own, and those still run as modules."""
    x = self._fused(x)
    return self.activation(x) if self._fused_activation is None else x


def _conv_layer() -> dict[str, Any]:
    @fused_step("transformers", lambda layer: are_plain_convs(layer.convolution))
    def forward(self: Any, hidden_states: Tensor) -> Tensor:
        return self._activated(hidden_states)

    fused = Fusion("self.convolution", "self.normalization", _fused_activation)
    return {"_fused": fused, "_activated": _activated, "forward": forward}


def _conv_norm_layer() -> dict[str, Any]:
    @fused_step("transformers", lambda layer: are_plain_convs(layer.conv))
    def forward(self: Any, hidden_state: Tensor) -> Tensor:
        return self._activated(hidden_state)

    return {
        "_fused": Fusion("self.conv", "self.norm", _fused_activation),
        "_activated": _activated,
        "forward": forward,
    }


def _shortcut() -> dict[str, Any]:
    @fused_step("transformers", lambda layer: are_plain_convs(layer.convolution))
    def forward(self: Any, input: Tensor) -> Tensor:
        return self._fused(input)

    return {"_fused": Fusion("self.convolution", "self.normalization"), "forward": forward}


def _ends_plainly(block: Any) -> bool:
    if not is_plain(block.layer, nn.Sequential) or len(block.layer) == 0:
        return False
    last = block.layer[-1]
    return (
        type(last).__name__.endswith("ResNetConvLayer")
        and is_skippable(last, "transformers")
        and are_plain_convs(last.convolution)
        and is_plain(last.activation, nn.Identity)
        and _fused_activation(block) is not None
    )


def _residual_block() -> dict[str, Any]:
    @fused_step("transformers", _ends_plainly, functions(nn, "Sequential.forward"))
    def forward(self: Any, hidden_state: Tensor) -> Tensor:
        x = hidden_state
        for index, layer in enumerate(self.layer):
            if index < len(self.layer) - 1:
                x = layer(x)
        return self._last(x, self.shortcut(hidden_state))

    last = Fusion("self.layer[-1].convolution", "self.layer[-1].normalization", _fused_activation)
    return {"_last": last, "forward": forward}


# By the end of a class's name, since each family has its own copy.
_BLOCKS = {
    "ResNetConvLayer": _conv_layer,
    "ConvNormLayer": _conv_norm_layer,
    "ResNetShortCut": _shortcut,
    "ResNetBasicLayer": _residual_block,
    "ResNetBottleNeckLayer": _residual_block,
}


def members_for(stock: Any) -> dict[str, Any]:
    """The members of our subclass of `stock`, or none for a block that we do not know.

    Under `install`, such a block still gains from the override of torch's convolution.
    """
    makers = [make for ending, make in _BLOCKS.items() if stock.__name__.endswith(ending)]
    return makers[0]() if makers and is_listed("transformers", f"{stock.__name__}.forward") else {}
