"""Ultralytics' masks, of which only the pixels within each box are computed."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from ultralytics.utils import ops as home

from ..._switch.conditions import functions
from ..._switch.rule import replaces
from ...ops.paste_masks import assemble_masks

_STRIDE = 4  # of the prototypes in the network's input


def _are_plain(prototypes: Tensor, coefficients: Tensor, boxes: Tensor) -> bool:
    """Under autocast, Ultralytics would mix in half precision."""
    device = prototypes.device
    is_float32 = coefficients.dtype == boxes.dtype == torch.float32
    has_rows = len(coefficients) > 0 and boxes.shape == (len(coefficients), 4)
    together = coefficients.device == boxes.device == device
    return is_float32 and has_rows and together and not torch.is_autocast_enabled(device.type)


def _assemble(
    prototypes: Tensor, coefficients: Tensor, boxes: Tensor, size: Sequence[int]
) -> Tensor:
    return assemble_masks(prototypes, coefficients, boxes, [*map(int, size)]).view(torch.uint8)


@replaces(home, "assemble_masks", functions(home, "crop_mask"))
def process_mask(
    protos: Tensor, masks_in: Tensor, bboxes: Tensor, shape: Sequence[int], upsample: bool
) -> Any:
    if not _are_plain(protos, masks_in, bboxes):
        return NotImplemented
    if upsample:
        return _assemble(protos.float(), masks_in, bboxes, shape)
    size = protos.shape[1:]
    shrunk = bboxes * bboxes.new_tensor([size[1] / shape[1], size[0] / shape[0]] * 2)
    return _assemble(protos.float(), masks_in, shrunk, size)


def _letterbox(canvas: Sequence[int], image: Sequence[int]) -> list[range]:
    """The rows and columns of `canvas` that the image fills, when it is centred there."""
    gain = min(room / side for room, side in zip(canvas, image))
    lengths = [max(round(side * gain), 1) for side in image]
    starts = [(room - length) // 2 for room, length in zip(canvas, lengths)]
    return [range(start, start + length) for start, length in zip(starts, lengths)]


@replaces(home, "assemble_masks", functions(home, "crop_mask", "scale_masks"))
def process_mask_native(
    protos: Tensor, masks_in: Tensor, bboxes: Tensor, shape: Sequence[int]
) -> Any:
    """Masks at the size of the original image, which the letterbox's padding is cut from."""
    if not _are_plain(protos, masks_in, bboxes):
        return NotImplemented
    prototypes, coefficients, size = protos.float(), masks_in, [*map(int, shape)]
    # Ultralytics first enlarges its masks until the padding ends on whole pixels.
    filled = _letterbox([_STRIDE * side for side in protos.shape[1:]], size)
    edges = [edge for span in filled for edge in (span.start, len(span))]
    zoom = next(k for k in (1, 2, _STRIDE) if all(edge * k % _STRIDE == 0 for edge in edges))
    if zoom > 1:
        # Mixing and enlarging commute, so enlarge whichever there are fewer of.
        if len(coefficients) < len(prototypes):
            prototypes = torch.tensordot(coefficients, prototypes, 1)
            coefficients = torch.eye(len(prototypes), dtype=torch.float32, device=protos.device)
        prototypes = functional.interpolate(prototypes[None], scale_factor=zoom, mode="bilinear")[0]
    rows, columns = _letterbox(prototypes.shape[1:], size)
    unpadded = prototypes[:, rows.start : rows.stop, columns.start : columns.stop]
    return _assemble(unpadded, coefficients, bboxes, size)
