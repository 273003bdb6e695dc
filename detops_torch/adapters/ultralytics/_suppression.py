"""Ultralytics' upright NMS, with the same detections in the same order."""

import inspect
import sys
from collections.abc import Callable
from types import ModuleType, SimpleNamespace
from typing import Any

import torch
from torch import Tensor

from ..._switch.conditions import Obstacle, functions
from ..._switch.tensors import uses
from ...ops._fake import acc_dtype
from ...ops.nms import nms
from .._conventions import to_float32


def _uses_torchvision() -> bool:
    """Ultralytics takes torchvision's NMS once that has been imported, and until then its own."""
    return "torchvision" in sys.modules


def torchvision_is_stock(_: object) -> list[Obstacle]:
    return functions(sys.modules["torchvision.ops"], "nms")(None) if _uses_torchvision() else []


def _candidates(scores: Tensor, options: SimpleNamespace) -> tuple[Tensor, Tensor, Tensor]:
    """The anchors, classes and scores that pass, from [classes, anchors], in the order of ties."""
    live = (scores.amax(0) > options.conf_thres).nonzero()[:, 0]
    by_anchor = scores.T[live]
    if options.multi_label:
        rows, labels = (by_anchor > options.conf_thres).nonzero(as_tuple=True)
        anchors, best = live[rows], by_anchor[rows, labels]
    else:
        anchors, (best, labels) = live, by_anchor.max(1)
    if options.classes is not None:
        wanted = torch.isin(labels, torch.as_tensor(options.classes, device=labels.device))
        anchors, labels, best = anchors[wanted], labels[wanted], best[wanted]
    # Its own sorts are not stable, so ties fall as they do there only after the same sorts.
    for is_sorted in (len(best) > options.max_nms, not _uses_torchvision()):
        if is_sorted:
            first = best.argsort(descending=True)[: options.max_nms]
            anchors, labels, best = anchors[first], labels[first], best[first]
    return anchors, labels, best


def _detect(image: Tensor, options: SimpleNamespace, home: ModuleType) -> tuple[Tensor, Tensor]:
    """From [4 + classes + extras, anchors] to rows of box, score, class and extras; and anchors."""
    extras = 4 + options.nc if options.nc else len(image)
    anchors, labels, scores = _candidates(image[4:extras], options)
    if len(scores) == 0:  # Ultralytics' placeholders
        empty = torch.zeros(0, 6 + len(image) - extras, device=image.device)
        return empty, empty.new_zeros(0, 1)
    dtype = acc_dtype(image)
    boxes, classes = home.xywh2xyxy(image[:4].T[anchors]).to(dtype), labels[:, None].to(dtype)
    # Classes are moved apart as Ultralytics moves them, since the rounding decides close calls.
    apart = boxes if options.agnostic else boxes + classes * options.max_wh
    is_double = (image.is_cpu and _uses_torchvision()) or dtype == torch.float64
    threshold = options.iou_thres if is_double else to_float32(options.iou_thres)
    kept = nms(apart, scores, threshold, options.max_det)
    anchors = anchors[kept]
    columns = boxes[kept], scores[kept, None], classes[kept], image[extras:].T[anchors]
    return torch.cat(columns, 1), anchors


def _is_plain(prediction: Tensor, options: SimpleNamespace) -> bool:
    """Rotated boxes have another rule, and end-to-end heads no NMS. Errors stay its own too."""
    if prediction.dim() != 3 or not prediction.is_floating_point() or prediction.size(2) == 6:
        return False
    other = options.rotated or options.end2end or getattr(options, "labels", None)
    thresholds = 0 <= options.conf_thres <= 1 and 0 <= options.iou_thres <= 1
    limits = options.max_nms > 0 and (options.max_det is None or options.max_det >= 0)
    classes = 0 <= (options.nc or 0) <= prediction.size(1) - 4 and prediction.size(1) > 4
    return not other and thresholds and limits and classes


def standing_in_for(home: ModuleType) -> Callable[..., Any]:
    signature = inspect.signature(home.non_max_suppression)  # which varies within 8.4

    @uses("nms")
    def non_max_suppression(*args: Any, **kwargs: Any) -> Any:
        arguments = signature.bind(*args, **kwargs)
        arguments.apply_defaults()
        options = SimpleNamespace(**arguments.arguments)
        given = options.prediction
        prediction = given[0] if isinstance(given, list | tuple) else given
        if not _is_plain(prediction, options):
            return NotImplemented
        found = [_detect(image, options, home) for image in prediction]
        detections = [rows for rows, _ in found]
        return (
            (detections, [anchors for _, anchors in found]) if options.return_idxs else detections
        )

    return non_max_suppression
