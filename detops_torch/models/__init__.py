"""The steps for torchvision, in the subclasses that convert() gives to its modules.

Models that 0.1.0 and 0.2.0 pickled name these classes, so none may move or change its name.
"""

from .anchors import AnchorGenerator, DefaultBoxGenerator
from .deform_conv import DeformConv2d
from .dense import FCOS, RetinaNet
from .dense_losses import FCOSHead, RetinaNetClassificationHead, RetinaNetRegressionHead
from .pooler import MultiScaleRoIAlign, PSRoIAlign, PSRoIPool, RoIAlign, RoIPool
from .roi_heads import RoIHeads
from .rpn import RegionProposalNetwork
from .ssd import SSD
from .transform import GeneralizedRCNNTransform

__all__ = [
    "FCOS",
    "SSD",
    "AnchorGenerator",
    "DefaultBoxGenerator",
    "DeformConv2d",
    "FCOSHead",
    "GeneralizedRCNNTransform",
    "MultiScaleRoIAlign",
    "PSRoIAlign",
    "PSRoIPool",
    "RegionProposalNetwork",
    "RetinaNet",
    "RetinaNetClassificationHead",
    "RetinaNetRegressionHead",
    "RoIAlign",
    "RoIHeads",
    "RoIPool",
]
