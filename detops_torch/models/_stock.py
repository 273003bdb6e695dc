"""The parts of torchvision that several steps stand in for."""

import functools
import importlib
from types import ModuleType
from typing import Any

from torch import nn
from torch.nn import functional
from torchvision.models.detection import _utils
from torchvision.ops import boxes

from .._switch import conditions, fusion, steps

step = functools.partial(steps.step, "torchvision", widens=True)
fused_step = functools.partial(fusion.fused_step, "torchvision")
functions = conditions.functions
setting = conditions.setting
methods = functools.partial(conditions.methods, "torchvision")


def helper(attribute: str, class_name: str, *names: str) -> conditions.Condition:
    return conditions.helper(attribute, "torchvision", class_name, *names)


def _is_plain_matcher(matcher: Any) -> bool:
    # A matcher of another class is reported as such.
    return type(matcher).__module__ != _utils.__name__ or (
        (matcher.BELOW_LOW_THRESHOLD, matcher.BETWEEN_THRESHOLDS) == (-1, -2)
        and matcher.low_threshold <= matcher.high_threshold
    )


def box_ops_of(home: ModuleType) -> conditions.Condition:
    return conditions.imported(home, "box_ops", boxes)


def functional_of(home: ModuleType) -> conditions.Condition:
    return conditions.imported(home, "F", functional)


def utils_of(home: ModuleType) -> conditions.Condition:
    return conditions.imported(home, "det_utils", _utils)


def ops_module(name: str) -> ModuleType:
    """A Python module of torchvision.ops, which a function of its name may hide."""
    return importlib.import_module(f"torchvision.ops.{name}")


def roi_internals(name: str) -> conditions.Condition:
    """A pooling function, and what it calls in its Python module."""
    return functions(ops_module(name), name, "check_roi_boxes_shape", "convert_boxes_to_roi_format")


_NMS_INTERNALS = "nms", "_batched_nms_vanilla", "_batched_nms_coordinate_trick"

SEQUENCE = functions(nn, "Sequential.forward")
NMS = functions(boxes, "clip_boxes_to_image", "batched_nms", *_NMS_INTERNALS)
SMALL_BOXES = functions(boxes, "remove_small_boxes")
DETECTION_LIMIT = setting("detections_per_img", lambda most: isinstance(most, int) and most >= 0)
BOX_CODER = helper("box_coder", "BoxCoder", "decode", "decode_single")
BOX_IOU = functions(boxes, "box_iou")
IOU_INTERNALS = functions(boxes, "_box_inter_union", "box_area", "_upcast")
MATCHER = (
    helper("proposal_matcher", "Matcher", "__call__", "set_low_quality_matches_"),
    setting("proposal_matcher", _is_plain_matcher),
)
FOCAL_INTERNALS = (
    functional_of(ops_module("focal_loss")),
    functions(functional, "binary_cross_entropy_with_logits"),
)
