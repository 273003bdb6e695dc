"""torchvision's poolers."""

from collections.abc import Sequence

import torchvision
from torch import Tensor

from ..ops._regions import BroadcastingList2, pair
from ..ops.multi_scale_roi_align import multi_scale_roi_align
from ..ops.ps_roi import ps_roi_align, ps_roi_pool
from ..ops.roi_align import roi_align
from ..ops.roi_pool import roi_pool


def _nearest_scale(feature_side: int, image_side: int) -> float:
    """The power of two nearest to their ratio, by comparisons that symbolic sizes allow."""
    if feature_side < 1 or image_side < 1:
        raise ValueError("cannot infer spatial_scales from an empty image or feature map")
    up, down = 1, 1
    while 1414 * feature_side * down < 1000 * image_side:
        down *= 2
    while 1000 * feature_side > 1415 * image_side * up:
        up *= 2
    return up / down


def _inferred_scales(features: list[Tensor], image_shapes: list[tuple[int, int]]) -> list[float]:
    # Padding to a multiple of 32 distorts the ratio least on the longer side.
    height, width = image_shapes[0]
    for shape in image_shapes[1:]:
        height, width = max(height, shape[0]), max(width, shape[1])
    return [_nearest_scale(max(f.size(2), f.size(3)), max(height, width)) for f in features]


class MultiScaleRoIAlign(torchvision.ops.MultiScaleRoIAlign):
    """`multi_scale_roi_align` on the features named in `featmap_names`; absent names are ignored.

    Without `spatial_scales`, each call infers them from the longer side of the images.
    """

    _added_state = {"aligned": False}  # noqa: RUF012 (TorchScript rejects ClassVar)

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
        features: list[Tensor] = []
        for name, maps in x.items():
            if name in self.featmap_names:
                features.append(maps)
        if len(features) == 0:
            raise ValueError(
                f"none of featmap_names {self.featmap_names} is among the features {list(x.keys())}"
            )
        scales = self.scales
        if scales is None:
            scales = _inferred_scales(features, image_shapes)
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


class RoIAlign(torchvision.ops.RoIAlign):
    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        scale = float(self.spatial_scale)
        return roi_align(input, rois, self.output_size, scale, self.sampling_ratio, self.aligned)


class RoIPool(torchvision.ops.RoIPool):
    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        return roi_pool(input, rois, self.output_size, float(self.spatial_scale))


class PSRoIAlign(torchvision.ops.PSRoIAlign):
    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        scale = float(self.spatial_scale)
        return ps_roi_align(input, rois, self.output_size, scale, self.sampling_ratio)


class PSRoIPool(torchvision.ops.PSRoIPool):
    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        return ps_roi_pool(input, rois, self.output_size, float(self.spatial_scale))
