"""Anchor generators that stay in float32 when the features do not."""

from torch import Tensor
from torchvision.models.detection import anchor_utils
from torchvision.models.detection.image_list import ImageList

from .._switch.steps import Converted
from ._precision import at_least_float32
from ._stock import step


def _wide_stand_ins(feature_maps: list[Tensor]) -> list[Tensor]:
    """Empty tensors with the sizes and device of the maps."""
    return [at_least_float32(maps[:, :0]) for maps in feature_maps]


class AnchorGenerator(anchor_utils.AnchorGenerator, Converted):
    @step()
    def forward(self, image_list: ImageList, feature_maps: list[Tensor]) -> list[Tensor]:
        return self._stock_forward(image_list, _wide_stand_ins(feature_maps))


class DefaultBoxGenerator(anchor_utils.DefaultBoxGenerator, Converted):
    @step()
    def forward(self, image_list: ImageList, feature_maps: list[Tensor]) -> list[Tensor]:
        return self._stock_forward(image_list, _wide_stand_ins(feature_maps))
