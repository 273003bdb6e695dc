"""The one module that needs torchvision, whose detectors take only a subclass of their pooler."""

from collections.abc import Sequence

import torchvision
from torch import Tensor

from .._fx import Leaf
from ._regions import BroadcastingList2, pair
from .multi_scale_roi_align import features_named, inferred_scales, multi_scale_roi_align


class MultiScaleRoIAlign(torchvision.ops.MultiScaleRoIAlign, Leaf):
    """`multi_scale_roi_align` on the features named in `featmap_names`; absent names are ignored.

    Without `spatial_scales`, each call infers them from the longer side of the images.
    """

    def __init__(
        self,
        featmap_names: list[str],
        output_size: BroadcastingList2[int],
        sampling_ratio: int,
        *,
        canonical_scale: int = 224,
        canonical_level: int = 4,
        aligned: bool = False,
        spatial_scales: Sequence[float] | None = None,
    ) -> None:
        super().__init__(
            featmap_names,
            pair(output_size),
            sampling_ratio,
            canonical_scale=canonical_scale,
            canonical_level=canonical_level,
        )
        self.aligned = aligned
        self.scales = None if spatial_scales is None else [float(s) for s in spatial_scales]

    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> Tensor:
        features, scales = features_named(x, self.featmap_names), self.scales
        if scales is None:
            scales = inferred_scales(features, image_shapes)
        return multi_scale_roi_align(
            features,
            boxes,
            self.output_size,
            scales,
            self.sampling_ratio,
            self.aligned,
            float(self.canonical_scale),
            self.canonical_level,
        )
