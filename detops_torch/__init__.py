"""Fast object-detection operators for PyTorch."""

from typing import TypeVar

from torch import nn

from . import _library
from .ops.nms import batched_nms, nms, nms_padded
from .ops.roi_align import RoIAlign, roi_align

__version__: str = _library.BUILD["detops"]

__all__ = ["RoIAlign", "batched_nms", "convert", "nms", "nms_padded", "roi_align"]

_Model = TypeVar("_Model", bound=nn.Module)


def convert(model: _Model) -> _Model:
    """Switches a torchvision detector to detops' operators, in place, and returns it.

    Weights, `state_dict` keys and hooks stay as they are, and no other model is affected. A warning
    names each module that was left alone because it is of a subclass of your own.
    """
    from .models._convert import convert_in_place

    convert_in_place(model)
    return model
