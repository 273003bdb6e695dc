"""Gives each module of a model the subclass that runs on detops."""

import warnings

from torch import nn

from . import rcnn

_SUBCLASSES = [rcnn.RegionProposalNetwork, rcnn.RoIHeads, rcnn.MultiScaleRoIAlign]


def convert_in_place(model: nn.Module) -> None:
    subclass_of = {subclass.__base__: subclass for subclass in _SUBCLASSES}
    for module in model.modules():
        if type(module) in subclass_of:
            module.__class__ = subclass_of[type(module)]
    if not any(isinstance(module, tuple(_SUBCLASSES)) for module in model.modules()):
        warnings.warn(f"detops found nothing to convert in {type(model).__name__}", stacklevel=3)
