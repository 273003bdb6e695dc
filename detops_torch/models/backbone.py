"""The ResNet and the pyramid of torchvision's detectors, with each convolution fused."""

from collections import OrderedDict
from typing import Any

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models import _utils, resnet
from torchvision.ops import feature_pyramid_network

from .._switch.fusion import (
    SHORTCUT,
    Fusion,
    activation_of,
    are_plain_convs,
    gives_private_maps,
    is_fusable_activation,
    is_plain,
    is_plain_block,
    is_skippable,
    pooled,
)
from .._switch.steps import HasSteps
from ..ops._transforms import is_transformed
from ._stock import SEQUENCE, functional_of, functions, fused_step, methods

_STEM = ["conv1", "bn1", "relu", "maxpool"]


class BasicBlock(resnet.BasicBlock, HasSteps):
    _first = Fusion("self.conv1", "self.bn1", "relu")
    _second = Fusion("self.conv2", "self.bn2", "relu")
    _shortcut = SHORTCUT

    @fused_step(is_plain_block, SEQUENCE)
    def forward(self, x: Tensor) -> Tensor:
        out = self._first(x)
        return self._second(out, x if self.downsample is None else self._shortcut(x))


class Bottleneck(resnet.Bottleneck, HasSteps):
    _first = Fusion("self.conv1", "self.bn1", "relu")
    _second = Fusion("self.conv2", "self.bn2", "relu")
    _third = Fusion("self.conv3", "self.bn3", "relu")
    _shortcut = SHORTCUT

    @fused_step(is_plain_block, SEQUENCE)
    def forward(self, x: Tensor) -> Tensor:
        out = self._second(self._first(x))
        return self._third(out, x if self.downsample is None else self._shortcut(x))


def _has_plain_stem(body: Any) -> bool:
    if [*body.keys()][:4] != _STEM or any(name in body.return_layers for name in _STEM):
        return False
    pool = body["maxpool"]
    if not (are_plain_convs(body["conv1"]) and is_plain(body["relu"], nn.ReLU)):
        return False
    if not is_plain(pool, nn.MaxPool2d):
        return False
    window = pool.kernel_size, pool.stride, pool.padding, pool.dilation
    return window == (3, 2, 1, 1) and not (pool.ceil_mode or pool.return_indices)


class IntermediateLayerGetter(_utils.IntermediateLayerGetter, HasSteps):
    _caveat = "for the stem of a ResNet"
    _stem = Fusion('self["conv1"]', 'self["bn1"]', "relu", has_norm=lambda m: "bn1" in m)

    @fused_step(
        _has_plain_stem,
        "max_pool",
        functions(nn, "MaxPool2d.forward"),
        functions(nn.functional, "max_pool2d"),
    )
    def forward(self, x: Tensor) -> dict[str, Tensor]:
        x = pooled(self._stem(x), 3, 2, 1)
        found: dict[str, Tensor] = OrderedDict()
        for name, module in self.items():
            if name not in ["conv1", "bn1", "relu", "maxpool"]:
                x = module(x)
                if name in self.return_layers:
                    found[self.return_layers[name]] = x
        return found


def _ends_in_activation(layers: Any) -> bool:
    return len(layers) > 1 and is_fusable_activation(layers[len(layers) - 1])


def _has_norm(layers: Any) -> bool:
    """Any second layer counts, unless it is the activation that we fuse."""
    return len(layers) > 1 + _ends_in_activation(layers)


def _is_plain_sequence(layers: Any) -> bool:
    return (
        0 < len(layers) <= 2 + _ends_in_activation(layers)
        and are_plain_convs(layers[0])
        and layers[0].groups == 1
    )


class Conv2dNormActivation(torchvision.ops.Conv2dNormActivation, HasSteps):
    """The layers of the pyramid, and of the RPN, mask and RetinaNet heads."""

    _fused = Fusion(
        "self[0]",
        "self[1]",
        lambda m: activation_of(m[len(m) - 1]) if _ends_in_activation(m) else None,
        _has_norm,
    )

    @fused_step(_is_plain_sequence)
    def forward(self, input: Tensor) -> Tensor:
        return self._fused(input)


def _has_private_laterals(pyramid: Any) -> bool:
    """Whether nobody else can hold what the inner blocks return, so that we may add to it."""
    classes = Conv2dNormActivation, torchvision.ops.Conv2dNormActivation
    return all(
        type(block) in classes
        and is_skippable(block, "torch")
        and are_plain_convs(block[0])
        and all(map(gives_private_maps, [*block][1:]))
        for block in pyramid.inner_blocks
    )


def _add_upsampled(lateral: Tensor, coarser: Tensor) -> Tensor:
    """In place, since fresh pages for the finest level cost more than the arithmetic."""
    may_change = True
    if not torch.jit.is_scripting():
        may_change = not (is_transformed(lateral) or is_transformed(coarser))
    if not may_change or lateral.shape[:-2] != coarser.shape[:-2]:
        return lateral + functional.interpolate(coarser, lateral.shape[-2:])
    height, width = coarser.size(-2), coarser.size(-1)
    learns = lateral.requires_grad or coarser.requires_grad  # autograd would copy a view's base
    if learns or lateral.size(-2) != 2 * height or lateral.size(-1) != 2 * width:
        return lateral.add_(functional.interpolate(coarser, lateral.shape[-2:]))
    blocks = lateral.unflatten(-1, [width, 2]).unflatten(-3, [height, 2])
    blocks.add_(coarser.unsqueeze(-1).unsqueeze(-3))
    return lateral


class FeaturePyramidNetwork(feature_pyramid_network.FeaturePyramidNetwork, HasSteps):
    @fused_step(
        _has_private_laterals,
        functional_of(feature_pyramid_network),
        functions(functional, "interpolate"),
        methods("get_result_from_inner_blocks"),
    )
    def forward(self, x: dict[str, Tensor]) -> dict[str, Tensor]:
        names, stages = list(x.keys()), list(x.values())
        merged = self.get_result_from_inner_blocks(stages[-1], -1)
        levels = [self.get_result_from_layer_blocks(merged, -1)]
        for level in range(len(stages) - 2, -1, -1):
            merged = _add_upsampled(self.get_result_from_inner_blocks(stages[level], level), merged)
            levels.insert(0, self.get_result_from_layer_blocks(merged, level))
        if self.extra_blocks is not None:
            levels, names = self.extra_blocks(levels, stages, names)
        found: dict[str, Tensor] = OrderedDict()
        for name, maps in zip(names, levels):
            found[name] = maps
        return found
