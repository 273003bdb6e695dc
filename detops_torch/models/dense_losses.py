"""The heads of RetinaNet and FCOS, with fused losses and no one-hot targets."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torchvision.models.detection import _utils, fcos, retinanet

from .._switch import conditions
from .._switch.fusion import Fusion, are_plain_convs, is_plain
from .._switch.steps import Converted, HasSteps
from ..ops import losses
from . import _stock
from ._devices import from_kernels, to_kernels
from ._stock import ops_module, step

_FOCAL_LOSS = (
    *_stock.FOCAL_INTERNALS,
    conditions.defaults(ops_module("focal_loss"), "sigmoid_focal_loss", 0.25, 2, "none"),
)
_GIOU_LOSS = _stock.functions(ops_module("giou_loss"), "_upcast_non_float", "_loss_inter_union")
_BOX_LOSSES = (
    _stock.functions(
        _utils, "generalized_box_iou_loss", "distance_box_iou_loss", "complete_box_iou_loss"
    ),
    conditions.defaults(_utils, "_box_loss", None),
    _GIOU_LOSS,
    _stock.functions(
        ops_module("diou_loss"), "_upcast_non_float", "_loss_inter_union", "_diou_iou_loss"
    ),
    _stock.functions(ops_module("ciou_loss"), "_upcast_non_float", "_diou_iou_loss"),
    conditions.defaults(ops_module("ciou_loss"), "_diou_iou_loss", 1e-7),
)


def _have_plain_labels(targets: list[dict[str, Tensor]]) -> bool:
    """One integer for each box. Stock code has its own answer to anything else."""
    plain = True
    for target in targets:
        labels = target["labels"]
        plain = plain and labels.dim() == 1 and labels.size(0) == target["boxes"].size(0)
        plain = plain and labels.dtype in [torch.int64, torch.int32]
    return plain


def _focal_loss(logits: Tensor, labels: Tensor) -> Tensor:
    """Rows with the label -1 are left out."""
    loss = losses.sigmoid_focal_loss(
        to_kernels(logits), to_kernels(labels), reduction="sum", ignore_index=-1
    )
    return from_kernels(loss, logits)


def _box_loss(kind: str, found: Tensor, wanted: Tensor) -> Tensor:
    boxes1, boxes2 = to_kernels(found), to_kernels(wanted)
    if kind == "ciou":
        loss = losses.complete_box_iou_loss(boxes1, boxes2, "sum")
    elif kind == "diou":
        loss = losses.distance_box_iou_loss(boxes1, boxes2, "sum")
    else:
        loss = losses.generalized_box_iou_loss(boxes1, boxes2, "sum")
    return from_kernels(loss, found)


def _as_labels(classes: Tensor, is_object: Tensor, logits: Tensor) -> Tensor:
    """The objects' classes index the logits, so one out of range raises, as it does in stock."""
    count = logits.size(-1)
    columns = torch.arange(count, device=logits.device)[classes.where(is_object, 0)]
    return columns.where(is_object, count)


def _matched(values: Tensor, matches: Tensor) -> Tensor:
    """Each anchor's row of `values`. One without a match gets the first, or zeros."""
    if len(values) == 0:
        return values.new_zeros(list(matches.shape) + list(values.shape[1:]))
    return values[matches.clamp(min=0)]


def _interleaved(maps: Tensor) -> Tensor:
    """Makes maps channels_last, so that their logits come out in the order of `_by_anchor`."""
    return maps.contiguous(memory_format=torch.channels_last) if maps.dim() == 4 else maps


def _by_anchor(levels: list[Tensor], width: int) -> Tensor:
    """From [N, anchors * width, H, W] on each level to [N, every anchor, width]."""
    return torch.cat(
        [maps.permute(0, 2, 3, 1).reshape(maps.size(0), -1, width) for maps in levels], 1
    )


class RetinaNetClassificationHead(retinanet.RetinaNetClassificationHead, Converted):
    _logits = Fusion("self.cls_logits")

    @_stock.fused_step(lambda head: are_plain_convs(head.cls_logits))
    def forward(self, x: list[Tensor]) -> Tensor:
        return _by_anchor(
            [self._logits(_interleaved(self.conv(maps))) for maps in x], self.num_classes
        )

    @step(
        "sigmoid_focal_loss",
        _stock.functions(retinanet, "sigmoid_focal_loss", "_sum"),
        *_FOCAL_LOSS,
    )
    def compute_loss(
        self,
        targets: list[dict[str, Tensor]],
        head_outputs: dict[str, Tensor],
        matched_idxs: list[Tensor],
    ) -> Tensor:
        if not _have_plain_labels(targets):
            return self._stock_compute_loss(targets, head_outputs, matched_idxs)
        by_image: list[Tensor] = []
        for target, logits, matches in zip(targets, head_outputs["cls_logits"], matched_idxs):
            is_object = matches >= 0
            labels = _as_labels(_matched(target["labels"], matches), is_object, logits)
            labels = labels.masked_fill(matches == self.BETWEEN_THRESHOLDS, -1)
            by_image.append(_focal_loss(logits, labels) / is_object.sum().clamp(min=1))
        return torch.stack(by_image).sum() / len(targets)


class RetinaNetRegressionHead(retinanet.RetinaNetRegressionHead, Converted):
    _caveat = "for the GIoU, DIoU and CIoU losses"
    _deltas = Fusion("self.bbox_reg")

    @_stock.fused_step(lambda head: are_plain_convs(head.bbox_reg))
    def forward(self, x: list[Tensor]) -> Tensor:
        return _by_anchor([self._deltas(self.conv(maps)) for maps in x], 4)

    @step(
        "generalized_box_iou_loss",
        "distance_box_iou_loss",
        "complete_box_iou_loss",
        _stock.functions(retinanet, "_box_loss", "_sum"),
        *_BOX_LOSSES,
    )
    def compute_loss(
        self,
        targets: list[dict[str, Tensor]],
        head_outputs: dict[str, Tensor],
        anchors: list[Tensor],
        matched_idxs: list[Tensor],
    ) -> Tensor:
        if self._loss_type not in ["giou", "diou", "ciou"]:
            return self._stock_compute_loss(targets, head_outputs, anchors, matched_idxs)
        by_image: list[Tensor] = []
        for target, deltas, priors, matches in zip(
            targets, head_outputs["bbox_regression"], anchors, matched_idxs
        ):
            objects = (matches >= 0).nonzero()[:, 0]
            found = self.box_coder.decode_single(deltas[objects], priors[objects])
            loss = _box_loss(self._loss_type, found, target["boxes"][matches[objects]])
            by_image.append(loss / max(1, objects.numel()))
        return torch.stack(by_image).sum() / len(targets)


def _tower(self: Any, x: Tensor) -> Tensor:
    """FCOS has group norms between its convolutions, so nothing is fused."""
    for layer in self.conv:
        if hasattr(layer, "dilation"):
            window = layer.stride, layer.padding, layer.dilation, layer.groups
            x = torch.ops.detops.conv2d(x, layer.weight, layer.bias, *window)
        else:
            x = layer(x)
    return x


def _has_plain_tower(head: Any, *last: nn.Module) -> bool:
    return is_plain(head.conv, nn.Sequential) and are_plain_convs(
        *(layer for layer in head.conv if hasattr(layer, "dilation")), *last
    )


class FCOSClassificationHead(fcos.FCOSClassificationHead, HasSteps):
    _tower = _tower
    _logits = Fusion("self.cls_logits")

    @_stock.fused_step(lambda head: _has_plain_tower(head, head.cls_logits), _stock.SEQUENCE)
    def forward(self, x: list[Tensor]) -> Tensor:
        return _by_anchor([self._logits(self._tower(maps)) for maps in x], self.num_classes)


class FCOSRegressionHead(fcos.FCOSRegressionHead, HasSteps):
    _tower = _tower
    _distances = Fusion("self.bbox_reg", activation="relu")
    _centres = Fusion("self.bbox_ctrness")

    @_stock.fused_step(
        lambda head: _has_plain_tower(head, head.bbox_reg, head.bbox_ctrness),
        _stock.SEQUENCE,
        conditions.imported(fcos, "nn", nn),
    )
    def forward(self, x: list[Tensor]) -> tuple[Tensor, Tensor]:
        hidden = [self._tower(maps) for maps in x]
        distances = _by_anchor([self._distances(maps) for maps in hidden], 4)
        return distances, _by_anchor([self._centres(maps) for maps in hidden], 1)


class FCOSHead(fcos.FCOSHead, Converted):
    @step(
        "sigmoid_focal_loss",
        "generalized_box_iou_loss",
        _stock.functions(fcos, "sigmoid_focal_loss", "generalized_box_iou_loss"),
        conditions.imported(fcos, "nn", nn),
        *_FOCAL_LOSS,
        _GIOU_LOSS,
        conditions.defaults(fcos, "generalized_box_iou_loss", "none", 1e-7),
    )
    def compute_loss(
        self,
        targets: list[dict[str, Tensor]],
        head_outputs: dict[str, Tensor],
        anchors: list[Tensor],
        matched_idxs: list[Tensor],
    ) -> dict[str, Tensor]:
        if not _have_plain_labels(targets):
            return self._stock_compute_loss(targets, head_outputs, anchors, matched_idxs)
        pairs = list(zip(targets, matched_idxs))
        classes = torch.stack([_matched(target["labels"], matches) for target, matches in pairs])
        wanted = torch.stack([_matched(target["boxes"], matches) for target, matches in pairs])
        is_object = (torch.stack(matched_idxs) >= 0) & (classes >= 0)
        logits, priors = head_outputs["cls_logits"], torch.stack(anchors)
        found = self.box_coder.decode(head_outputs["bbox_regression"], priors)

        # How near a point is to the centre of its box, from its distances to the four sides.
        near, far = self.box_coder.encode(priors, wanted)[is_object].view(-1, 2, 2).aminmax(dim=1)
        centres = head_outputs["bbox_ctrness"].squeeze(2)[is_object]
        by_centre = functional.binary_cross_entropy_with_logits(
            centres, (near / far).prod(1).sqrt(), reduction="sum"
        )
        count = max(1, centres.numel())
        return {
            "classification": _focal_loss(logits, _as_labels(classes, is_object, logits)) / count,
            "bbox_regression": _box_loss("giou", found[is_object], wanted[is_object]) / count,
            "bbox_ctrness": by_centre / count,
        }
