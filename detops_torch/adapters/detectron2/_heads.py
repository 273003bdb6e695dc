"""The convolutions and linear layers of detectron2's heads."""

import functools
from typing import Any

from detectron2.modeling.meta_arch import retinanet
from detectron2.modeling.roi_heads import box_head, mask_head
from torch import Tensor, nn

from ..._switch.conditions import functions
from ..._switch.fusion import is_plain
from ..._switch.layers import LINEAR, TRANSPOSED, doubles_then_mixes, mask_logits, through
from ..._switch.rebinding import Holding
from ..._switch.steps import HasSteps
from ._blocks import CONVOLUTION, are_bare, fused_step


class FastRCNNConvFCHead(box_head.FastRCNNConvFCHead, HasSteps):
    @fused_step(lambda _: True, *LINEAR)
    def forward(self, x: Tensor) -> Tensor:
        return through(self, x)


def _ends_plainly(head: Any) -> bool:
    if len(head) < 3:
        return False
    *_, up, relu, last = head
    is_known = is_plain(up, nn.ConvTranspose2d) and is_plain(relu, nn.ReLU) and are_bare(last)
    return is_known and last.norm is None and doubles_then_mixes(up, last)


class MaskRCNNConvUpsampleHead(mask_head.MaskRCNNConvUpsampleHead, HasSteps):
    @fused_step(_ends_plainly, *LINEAR, *TRANSPOSED, *CONVOLUTION)
    def layers(self, x: Tensor) -> Tensor:
        *first, up, relu, last = self
        return mask_logits(through(first, x), up, relu, last)


def _has_plain_towers(head: Any) -> bool:
    return is_plain(head.cls_subnet, nn.Sequential) and is_plain(head.bbox_subnet, nn.Sequential)


class RetinaNetHead(retinanet.RetinaNetHead, HasSteps):
    @fused_step(_has_plain_towers, *LINEAR, functions(nn, "Sequential.forward"), installs=False)
    def forward(self, features: list[Tensor]) -> Any:
        parts = {"cls_subnet": self.cls_subnet, "bbox_subnet": self.bbox_subnet}
        parts |= {"cls_score": [self.cls_score], "bbox_pred": [self.bbox_pred]}
        ours = {name: functools.partial(through, layers) for name, layers in parts.items()}
        return retinanet.RetinaNetHead.forward(Holding(self, **ours), features)
