"""detectron2's convolutions, each fused with its norm and activation."""

import functools
from typing import Any

from detectron2 import layers
from detectron2.layers import wrappers
from detectron2.modeling.backbone import resnet
from torch import Tensor, nn
from torch.nn import functional

from ..._switch import fusion
from ..._switch.conditions import functions, imported, is_watched
from ..._switch.fusion import Fusion, has_plain_window, is_plain, pooled
from ..._switch.steps import HasSteps

fused_step = functools.partial(fusion.fused_step, "detectron2", exports=False)
CONVOLUTION = functions(wrappers, "Conv2d.forward"), imported(wrappers, "F", functional)
_SKIPPED = (
    *CONVOLUTION,
    imported(resnet, "F", functional),
    imported(functional, "relu_", functional.relu_),
)


def _rectifies(conv: Any) -> bool:
    return conv.activation is functional.relu or is_plain(conv.activation, nn.ReLU)


def _is_fusable(conv: Any) -> bool:
    is_known = conv.activation is None or _rectifies(conv)
    return is_known and has_plain_window(conv) and not isinstance(conv.norm, nn.SyncBatchNorm)


class Conv2d(layers.Conv2d, HasSteps):
    _fused = Fusion(
        "self",
        "self.norm",
        lambda m: "relu" if _rectifies(m) else None,
        lambda m: m.norm is not None,
    )

    @fused_step(_is_fusable, imported(wrappers, "F", functional))
    def forward(self, x: Tensor) -> Tensor:
        return self._fused(x)


def are_bare(*convs: Any) -> bool:
    """Whether these can be fused and have no activation, which the caller applies itself."""
    known = all(type(conv) in (layers.Conv2d, Conv2d) and not is_watched(conv) for conv in convs)
    return known and all(_is_fusable(conv) and conv.activation is None for conv in convs)


def _with_relu(name: str) -> Fusion:
    return Fusion(
        f"self.{name}", f"self.{name}.norm", "relu", lambda m: getattr(m, name).norm is not None
    )


class BottleneckBlock(resnet.BottleneckBlock, HasSteps):
    _first, _second, _third = map(_with_relu, ("conv1", "conv2", "conv3"))

    @fused_step(lambda block: are_bare(block.conv1, block.conv2, block.conv3), *_SKIPPED)
    def forward(self, x: Tensor) -> Tensor:
        out = self._second(self._first(x))
        return self._third(out, x if self.shortcut is None else self.shortcut(x))


class BasicStem(resnet.BasicStem, HasSteps):
    _first = _with_relu("conv1")

    @fused_step(
        lambda stem: are_bare(stem.conv1),
        "max_pool",
        *_SKIPPED,
        functions(functional, "max_pool2d"),
    )
    def forward(self, x: Tensor) -> Tensor:
        return pooled(self._first(x), 3, 2, 1)
