"""The overlap of axis-aligned boxes in plain arithmetic, for ONNX and for second derivatives."""

import functools
import math
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

DEFAULT_EPS = 1e-7
VALUES_PER_BOX = {"cxcywhr": 5, "xywhr": 5, "xyxyxyxy": 8, "xyzxyz": 6}  # and 4 in the others
ROTATED = "cxcywhr", "xywhr", "xyxyxyxy"


class Options(NamedTuple):
    metric: str | None  # None is box_iou's, which gives NaN for two empty boxes
    paired: bool = False
    fmt: str = "xyxy"
    eps: float = DEFAULT_EPS
    as_loss: bool = False


class Functions(NamedTuple):
    minimum: Callable[[Any, Any], Any]
    maximum: Callable[[Any, Any], Any]
    relu: Callable[[Any], Any]
    atan: Callable[[Any], Any]
    where: Callable[[Any, Any, Any], Any]
    detach: Callable[[Any], Any]


def _intervals(columns: Sequence[Any], fmt: str) -> list[tuple[Any, Any]]:
    axes = len(columns) // 2
    pairs = list(zip(columns[:axes], columns[axes:]))
    if fmt == "cxcywh":
        return [(centre - size * 0.5, centre + size * 0.5) for centre, size in pairs]
    return [(low, low + size) for low, size in pairs] if fmt == "xywh" else pairs


def _product(factors: Sequence[Any]) -> Any:
    return functools.reduce(operator.mul, factors)


def _squared_length(sides: Sequence[Any]) -> Any:
    return functools.reduce(operator.add, [side * side for side in sides])


def _slant(f: Functions, width: Any, height: Any) -> Any:
    """atan(width / height), and 0 for a point. Its derivatives are finite where a side is 0."""
    is_flat, is_thin = height * height <= 0.0, width * width <= 0.0
    right_angle = f.detach(f.atan(width / f.where(is_thin, 1.0, height)))
    lying = right_angle - f.atan(height / f.where(is_thin, math.inf, width))
    return f.where(is_flat, lying, f.atan(width / f.where(is_flat, 1.0, height)))


def overlap(
    f: Functions, columns1: Sequence[Any], columns2: Sequence[Any], options: Options
) -> Any:
    """Each box is given as its columns, which broadcast against the other's."""
    metric, eps = options.metric, options.eps
    a, b = _intervals(columns1, options.fmt), _intervals(columns2, options.fmt)
    axes = [(*own, *other) for own, other in zip(a, b)]
    shared = _product([f.relu(f.minimum(a2, b2) - f.maximum(a1, b1)) for a1, a2, b1, b2 in axes])
    sides = [[high - low for low, high in box] for box in (a, b)]
    first, second = map(_product, sides)
    union = first + second - shared
    if metric is None:
        return shared / union
    if metric in ("iou", "iof", "ios"):
        whole = f.minimum(first, second) if metric == "ios" else first if metric == "iof" else union
        whole = whole + (union - union)  # NaN unless both boxes are finite
        return shared / f.where(whole <= 0.0, 1.0, whole)

    # Only torchvision's losses guard the areas, and its CIoU loss gives `eps` to the weight alone.
    guard = DEFAULT_EPS if options.as_loss and metric == "ciou" else eps
    area_eps = guard if options.as_loss else 0.0
    iou = shared / (union + area_eps)
    hull = [f.maximum(a2, b2) - f.minimum(a1, b1) for a1, a2, b1, b2 in axes]
    hull = hull if options.as_loss else [f.relu(side) for side in hull]
    if metric == "giou":
        value = iou - (_product(hull) - union) / (_product(hull) + area_eps)
    else:
        offsets = [((a1 + a2) - (b1 + b2)) * 0.5 for a1, a2, b1, b2 in axes]
        value = iou - _squared_length(offsets) / (_squared_length(hull) + guard)
    if metric == "ciou":
        angle = _slant(f, *sides[0]) - _slant(f, *sides[1])
        mismatch = angle * angle * (4 / math.pi**2)
        value = value - f.detach(mismatch / (1.0 - iou + mismatch + eps)) * mismatch
    return 1.0 - value if options.as_loss else value
