"""The size of an image that is scaled until its short side is `least` or its long side is `most`.

In eager mode the sides come from float64 arithmetic, whose rounding decides the last pixel. This
keeps that arithmetic in exported programs and in ONNX.
"""

from typing import Any

import torch
from torch import Tensor


def _side(image: Tensor, axis: int, least: float, most: float) -> Any:
    sides = image.shape[1:]
    scale = torch.sym_min(least / torch.sym_min(*sides), most / torch.sym_max(*sides))
    # Without the lower bound, torch 2.15 cannot load the program again.
    return torch.sym_max(torch.sym_int(image.size(axis) * scale), 1)


# torch's ONNX exporter does arithmetic on sizes in float32. As an operator, a side gets a
# translation of our own. The operator lasts only for the export, and is never saved.
_LIBRARY = torch.library.Library("detops_onnx", "DEF")
_LIBRARY.define("resized_side(Tensor image, int axis, float least, float most) -> SymInt")
_LIBRARY.impl("resized_side", _side, "CompositeExplicitAutograd")


def exported_size(image: Tensor, least: float, most: float, for_onnx: bool) -> list[int]:
    side = torch.ops.detops_onnx.resized_side if for_onnx else _side
    return [side(image, axis, least, most) for axis in (1, 2)]
