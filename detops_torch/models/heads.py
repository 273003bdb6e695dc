"""The convolutions and linear layers of torchvision's heads."""

from typing import Any

import torch
from torch import Tensor, nn
from torchvision.models.detection import faster_rcnn, keypoint_rcnn, mask_rcnn, rpn

from .._switch.fusion import Fusion, are_plain_convs, is_plain
from .._switch.layers import (
    LINEAR,
    TRANSPOSED,
    doubles_then_mixes,
    interleaved,
    is_plain_linear,
    linear,
    rectified_children,
)
from .._switch.steps import HasSteps
from ._stock import SEQUENCE, functional_of, fused_step


class RPNHead(rpn.RPNHead, HasSteps):
    _logits = Fusion("self.cls_logits")
    _deltas = Fusion("self.bbox_pred")

    @fused_step(lambda head: are_plain_convs(head.cls_logits, head.bbox_pred))
    def forward(self, x: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
        logits, deltas = [], []
        for maps in x:
            hidden = self.conv(maps)
            logits.append(self._logits(hidden))
            deltas.append(self._deltas(hidden))
        return logits, deltas


class TwoMLPHead(faster_rcnn.TwoMLPHead, HasSteps):
    @fused_step(
        lambda head: is_plain_linear(head.fc6) and is_plain_linear(head.fc7),
        functional_of(faster_rcnn),
        *LINEAR,
    )
    def forward(self, x: Tensor) -> Tensor:
        x = linear(x.flatten(1), self.fc6.weight, self.fc6.bias, "relu")
        return linear(x, self.fc7.weight, self.fc7.bias, "relu")


def _is_plain_predictor(head: Any) -> bool:
    if [*head._modules] != ["conv5_mask", "relu", "mask_fcn_logits"]:
        return False
    up, logits = head.conv5_mask, head.mask_fcn_logits
    is_known = is_plain(up, nn.ConvTranspose2d) and is_plain(head.relu, nn.ReLU)
    return is_known and are_plain_convs(logits) and doubles_then_mixes(up, logits)


class MaskRCNNPredictor(mask_rcnn.MaskRCNNPredictor, HasSteps):
    _logits = Fusion("self.mask_fcn_logits")

    @fused_step(_is_plain_predictor, SEQUENCE, *TRANSPOSED)
    def forward(self, input: Tensor) -> Tensor:
        if input.dim() != 4 or not input.is_contiguous():
            return self._stock_forward(input)
        up = self.conv5_mask
        return interleaved(self._logits(rectified_children(input, up.weight, up.bias)))


def may_pick_classes(heads: Any) -> bool:
    """Whether `own_class_logits` may stand in for the mask predictor of these RoI heads."""
    predictor = heads.mask_predictor
    cls = MaskRCNNPredictor if isinstance(heads, HasSteps) else mask_rcnn.MaskRCNNPredictor
    # Under torch.compile `RoIHeads._padded` adds boxes, which have no labels.
    if not is_plain(predictor, cls) or torch.compiler.is_dynamo_compiling():
        return False
    step: Any = MaskRCNNPredictor.forward.step
    is_refused = step.misfit(predictor, ()) or step.converted_obstacles(predictor)
    is_excluded = cls is not MaskRCNNPredictor and step.exclusion()
    return not (is_refused or is_excluded)


def own_class_logits(
    maps: Tensor,
    labels: Tensor,
    up_weight: Tensor,
    up_bias: Tensor | None,
    weight: Tensor,
    bias: Tensor | None,
) -> Tensor:
    """[N, 1, H, W]: of the mask predictor's logits, only those of each box's own class."""
    children = rectified_children(maps, up_weight, up_bias)
    # Unlike indexing, index_select sums its gradient in one order, but it takes no negative label.
    rows = torch.arange(weight.size(0), device=labels.device)[labels]
    logits = weight.flatten(1).index_select(0, rows).unsqueeze(1).bmm(children.flatten(2))
    logits = logits if bias is None else logits + bias.index_select(0, rows)[:, None, None]
    return interleaved(logits.reshape(-1, 1, children.size(2), children.size(3)))


def _alternates(head: Any) -> bool:
    layers = [*head]
    rectifies = all(is_plain(layer, nn.ReLU) for layer in layers[1::2])
    return len(layers) % 2 == 0 and rectifies and are_plain_convs(*layers[::2])


class KeypointRCNNHeads(keypoint_rcnn.KeypointRCNNHeads, HasSteps):
    @fused_step(_alternates)
    def forward(self, input: Tensor) -> Tensor:
        for layer in self:
            if hasattr(layer, "weight"):
                window = layer.stride, layer.padding, layer.dilation, layer.groups
                input = torch.ops.detops.conv2d(
                    input, layer.weight, layer.bias, *window, None, None, "relu"
                )
        return input
