"""What the operators that pool boxes from maps share."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import torch
from torch import Tensor, nn

from .._private import find
from .._tracing import variable

# One number or two. TorchScript has its own spelling of that, which mypy cannot read.
if TYPE_CHECKING:
    _T = TypeVar("_T")
    BroadcastingList2: TypeAlias = _T | Sequence[_T]
else:
    BroadcastingList2 = find("torch.jit.annotations", "BroadcastingList2") or list

# The kernels refuse more. Adapters leave such calls to the stock code.
MAX_SAMPLING_RATIO, MAX_LEVELS = 1024, 8


def pair(size: BroadcastingList2[int]) -> list[int]:
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
        if type(size) is int or not isinstance(size, Iterable) or getattr(size, "ndim", 1) == 0:
            return [size, size]  # type: ignore[list-item]
    sides = list(size)  # type: ignore[arg-type]
    if len(sides) != 1 and len(sides) != 2:
        raise ValueError(f"expected a size of one number or two, got {sides}")
    return [sides[0], sides[-1]]


def size_pair(size: BroadcastingList2[int]) -> tuple[int, int]:
    """`pair`, for the arguments of an operator."""
    if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
        if isinstance(size, Tensor) and size.dim() == 0:
            return variable(size), variable(size)
    height, width = pair(size)
    return variable(height), variable(width)


def with_columns(boxes: Tensor, width: int) -> Tensor:
    """torch.tensor([]) is how a list of no boxes arrives."""
    return boxes.reshape(0, width) if boxes.dim() == 1 and boxes.numel() == 0 else boxes


def as_rois(op: str, boxes: Tensor | list[Tensor], input: Tensor, width: int = 4) -> Tensor:
    """Boxes as rows that start with a batch index. Malformed ones raise what torchvision raises."""
    checking = not torch.jit.is_tracing()
    if isinstance(boxes, Tensor):
        boxes = with_columns(boxes, width + 1)
        if checking and (boxes.dim() != 2 or boxes.size(1) != width + 1):
            raise AssertionError(
                f"detops::{op}: expected boxes of shape [K, {width + 1}], got {list(boxes.shape)}"
            )
        return boxes

    if not isinstance(boxes, (list, tuple)):
        raise AssertionError(f"detops::{op}: expected boxes as a tensor or a list of tensors")
    if checking and len(boxes) > input.size(0):
        raise RuntimeError(
            f"detops::{op}: expected one list of boxes per image, "
            f"got {len(boxes)} for a batch of {input.size(0)}"
        )
    rows: list[Tensor] = []
    for image, given in enumerate(boxes):
        corners = with_columns(given, width)
        if checking and (corners.dim() != 2 or corners.size(1) != width):
            raise AssertionError(
                f"detops::{op}: expected boxes[{image}] of shape [k, {width}], "
                f"got {list(corners.shape)}"
            )
        # Half precision cannot count to 257.
        wide = corners if corners.dtype == torch.float64 else corners.float()
        rows.append(nn.functional.pad(wide, [1, 0], value=float(image)))
    if len(rows) == 0:
        return torch.zeros(0, width + 1, device=input.device)
    return rows[0] if len(rows) == 1 else torch.cat(rows)


def is_channels_last(maps: Tensor) -> bool:
    """Whether results inherit channels_last from `maps`. Mirrors format_of in C++."""
    return bool(maps.stride(1) == 1 and maps.stride(-1) > 1)


def to_nchw(nhwc: Tensor) -> Tensor:
    return nhwc.permute(0, 3, 1, 2)


def to_nhwc(nchw: Tensor) -> Tensor:
    return nchw.permute(0, 2, 3, 1)


def empty_maps(like: Tensor, size: Sequence[int], channels_last: bool) -> Tensor:
    order = [0, *range(2, len(size)), 1] if channels_last else range(len(size))
    return torch.empty_permuted(size, list(order), dtype=like.dtype, device=like.device)


def empty_pooled(input: Tensor, boxes: Tensor, height: int, width: int) -> Tensor:
    size = (boxes.shape[0], input.shape[1], height, width)
    return empty_maps(input, size, is_channels_last(input))


def empty_sampled(input: Tensor, boxes: Tensor, height: int, width: int) -> Tensor:
    """As `empty_pooled`, for results that interpolate: integers give float32."""
    pooled = empty_pooled(input, boxes, height, width)
    return pooled if input.is_floating_point() else pooled.float()
