"""How the hosts take thresholds, targets and rotated boxes, where detops' operators differ."""

import math
import struct

import torch
from torch import Tensor

from ..ops.box_iou import box_iou
from ..ops.nms import nms_rotated


def to_float32(value: float) -> float:
    """Rounds a threshold to the C float that their kernels take."""
    return struct.unpack("f", struct.pack("f", value))[0]


def next_float32(value: float, direction: float) -> float:
    """The float32 beside `value`, on the side of the sign of `direction`.

    It uses no tensor, which an export would turn into a symbol.
    """
    value = to_float32(value)
    if value * direction == math.inf:
        return value
    if value == 0:
        return math.copysign(2.0**-149, direction)
    [bits] = struct.unpack("I", struct.pack("f", value))
    return struct.unpack("f", struct.pack("I", bits + (1 if value * direction > 0 else -1)))[0]


def at_least(threshold: float) -> float:
    """The t for which `x > t` says whether x, rounded to float32, is `threshold` or more."""
    return (to_float32(threshold) + next_float32(threshold, -1)) / 2


def above(threshold: float) -> float:
    """The t for which `x > t` says whether x, rounded to float32, is more than `threshold`."""
    return (to_float32(threshold) + next_float32(threshold, 1)) / 2


def misses_a_target(targets: Tensor, anchors: Tensor) -> bool:
    """Whether some target touches no anchor.

    For such a target, the hosts' matchers make every anchor positive, and ours makes none.
    """
    return targets.numel() > 0 and not bool((box_iou(targets, anchors) > 0).any(1).all())


def unfolded(boxes: Tensor) -> Tensor:
    """Negates the sides of a rotated box if both are negative, as the hosts in effect do."""
    if boxes.size(-1) != 5:
        return boxes  # empty, or for the operator to refuse
    sides = boxes[..., 2:4]
    sides = sides.where((sides >= 0).any(-1, keepdim=True), -sides)
    return torch.cat([boxes[..., :2], sides, boxes[..., 4:]], -1)


def suppress_rotated(
    boxes: Tensor, scores: Tensor, threshold: float, idxs: Tensor | None = None
) -> Tensor:
    """As in the hosts, an IoU equal to the threshold suppresses on the CPU, but not on CUDA."""
    rule = above if boxes.is_cuda else at_least
    return nms_rotated(unfolded(boxes), scores, rule(threshold), idxs)
