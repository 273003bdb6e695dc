"""The steps for torchvision, in the subclasses that convert() gives to its modules.

Models that 0.1.0 and 0.2.0 pickled name these classes, so none may move or change its name.
"""

from .anchors import AnchorGenerator, DefaultBoxGenerator
from .backbone import (
    BasicBlock,
    Bottleneck,
    Conv2dNormActivation,
    FeaturePyramidNetwork,
    IntermediateLayerGetter,
)
from .deform_conv import DeformConv2d
from .dense import FCOS, RetinaNet
from .dense_losses import (
    FCOSClassificationHead,
    FCOSHead,
    FCOSRegressionHead,
    RetinaNetClassificationHead,
    RetinaNetRegressionHead,
)
from .heads import KeypointRCNNHeads, MaskRCNNPredictor, RPNHead, TwoMLPHead
from .pooler import MultiScaleRoIAlign, PSRoIAlign, PSRoIPool, RoIAlign, RoIPool
from .roi_heads import RoIHeads
from .rpn import RegionProposalNetwork
from .ssd import SSD
from .transform import GeneralizedRCNNTransform

__all__ = [
    "FCOS",
    "SSD",
    "AnchorGenerator",
    "BasicBlock",
    "Bottleneck",
    "Conv2dNormActivation",
    "DefaultBoxGenerator",
    "DeformConv2d",
    "FCOSClassificationHead",
    "FCOSHead",
    "FCOSRegressionHead",
    "FeaturePyramidNetwork",
    "GeneralizedRCNNTransform",
    "IntermediateLayerGetter",
    "KeypointRCNNHeads",
    "MaskRCNNPredictor",
    "MultiScaleRoIAlign",
    "PSRoIAlign",
    "PSRoIPool",
    "RPNHead",
    "RegionProposalNetwork",
    "RetinaNet",
    "RetinaNetClassificationHead",
    "RetinaNetRegressionHead",
    "RoIAlign",
    "RoIHeads",
    "RoIPool",
    "TwoMLPHead",
]
