"""Anchor generators that stay in float32 when the features do not."""

from torch import Tensor
from torchvision.models.detection import anchor_utils
from torchvision.models.detection.image_list import ImageList

from ._steps import stock_method, widened


def _wide_stand_ins(feature_maps: list[Tensor]) -> list[Tensor]:
    """Empty tensors with the sizes and device of the maps."""
    return [widened(maps[:, :0]) for maps in feature_maps]


class AnchorGenerator(anchor_utils.AnchorGenerator):
    _stock_forward = stock_method(anchor_utils.AnchorGenerator.forward)

    def forward(self, image_list: ImageList, feature_maps: list[Tensor]) -> list[Tensor]:
        return self._stock_forward(image_list, _wide_stand_ins(feature_maps))


class DefaultBoxGenerator(anchor_utils.DefaultBoxGenerator):
    _stock_forward = stock_method(anchor_utils.DefaultBoxGenerator.forward)

    def forward(self, image_list: ImageList, feature_maps: list[Tensor]) -> list[Tensor]:
        return self._stock_forward(image_list, _wide_stand_ins(feature_maps))
