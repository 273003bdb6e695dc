"""The ResNet blocks of timm, which are the backbone of DETR and of many other detectors."""

from typing import Any

from timm.models import resnet
from torch import Tensor, nn

from .._switch.conditions import functions
from .._switch.fusion import SHORTCUT, Fusion, fused_step, is_plain, is_plain_block
from .._switch.steps import HasSteps


def _is_classic(block: Any) -> bool:
    """Whether the block is plain, and has no attention, anti-aliasing, DropBlock or DropPath."""
    activations = [name for name in ("act1", "act2", "act3") if name in block._modules]
    passes = is_plain(block.drop_block, nn.Identity) and is_plain(block.aa, nn.Identity)
    is_bare = passes and block.se is None and block.drop_path is None
    return is_bare and is_plain_block(block, activations)


_SKIPPED = functions(nn, "Sequential.forward", "Identity.forward")


class BasicBlock(resnet.BasicBlock, HasSteps):
    _first, _second = (Fusion(f"self.conv{i}", f"self.bn{i}", "relu") for i in (1, 2))
    _shortcut = SHORTCUT

    @fused_step("timm", _is_classic, _SKIPPED)
    def forward(self, x: Tensor) -> Tensor:
        out = self._first(x)
        return self._second(out, x if self.downsample is None else self._shortcut(x))


class Bottleneck(resnet.Bottleneck, HasSteps):
    _first, _second, _third = (Fusion(f"self.conv{i}", f"self.bn{i}", "relu") for i in (1, 2, 3))
    _shortcut = SHORTCUT

    @fused_step("timm", _is_classic, _SKIPPED)
    def forward(self, x: Tensor) -> Tensor:
        out = self._second(self._first(x))
        return self._third(out, x if self.downsample is None else self._shortcut(x))
