"""Gives each module of a model the subclass that runs on detops."""

import sys
import warnings

from torch import jit, nn

from ..ops.max_pool import MaxPool2d


def _subclasses() -> list[type[nn.Module]]:
    # A model cannot hold a class of a package that was never imported.
    if "torchvision" not in sys.modules:
        return [MaxPool2d]
    from . import anchors, dense, pooler, roi_heads, rpn, ssd, transform

    return [
        MaxPool2d,
        anchors.AnchorGenerator,
        anchors.DefaultBoxGenerator,
        dense.FCOS,
        dense.RetinaNet,
        pooler.MultiScaleRoIAlign,
        pooler.PSRoIAlign,
        pooler.PSRoIPool,
        pooler.RoIAlign,
        pooler.RoIPool,
        roi_heads.RoIHeads,
        rpn.RegionProposalNetwork,
        ssd.SSD,
        transform.GeneralizedRCNNTransform,
    ]


def _custom_matching(name: str, module: object) -> list[str]:
    parts = {key: vars(module).get(key) for key in ("proposal_matcher", "box_similarity")}
    return [
        f"{name}.{key}".lstrip(".")
        for key, part in parts.items()
        if part is not None and not getattr(part, "__module__", "").startswith("torchvision.")
    ]


def convert_in_place(model: nn.Module) -> None:
    if not isinstance(model, nn.Module) or isinstance(model, jit.ScriptModule):
        raise TypeError(f"detops converts an nn.Module that is not yet scripted, got {type(model)}")
    subclass_of: dict[type[nn.Module], type[nn.Module]] = {
        subclass.__bases__[0]: subclass for subclass in _subclasses()
    }
    converted, left_alone = 0, []
    for name, module in model.named_modules():
        if type(module) in subclass_of:
            module.__class__ = subclass_of[type(module)]
            vars(module).update(getattr(module, "_added_state", {}))
        if isinstance(module, tuple(subclass_of.values())):
            converted += 1
            left_alone += _custom_matching(name, module)
        elif isinstance(module, tuple(subclass_of)):
            left_alone.append(f"{name or 'the model'} ({type(module).__name__})")

    if left_alone:
        warnings.warn(f"detops left your own code alone in: {', '.join(left_alone)}", stacklevel=3)
    elif converted == 0:
        warnings.warn(f"detops found nothing to convert in {type(model).__name__}", stacklevel=3)
