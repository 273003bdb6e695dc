"""torchvision's poolers."""

import math
from collections.abc import Sequence
from typing import Any

import torch
import torchvision
from torch import Tensor
from torchvision.ops import poolers

from .._switch.conditions import Obstacle, constructed
from .._switch.rule import Converted
from .._switch.tensors import uses
from ..ops._regions import MAX_LEVELS, MAX_SAMPLING_RATIO, BroadcastingList2, pair
from ..ops._transforms import is_transformed
from ..ops.multi_scale_roi_align import multi_scale_roi_align
from ..ops.ps_roi import ps_roi_align, ps_roi_pool
from ..ops.roi_align import roi_align
from ..ops.roi_pool import roi_pool
from . import _stock
from ._devices import from_kernels, to_kernels
from ._stock import step

_SAMPLING_RATIO = _stock.setting("sampling_ratio", lambda ratio: ratio <= MAX_SAMPLING_RATIO)
_SPATIAL_SCALE = _stock.setting("spatial_scale", lambda scale: scale > 0)
_LEVEL_STEPS = "_setup_scales", "_infer_scale", "initLevelMapper", "box_area"
_POOLING_STEPS = "_filter_input", "_multiscale_roi_align", "_convert_to_roi_format", "roi_align"
_MAPPER_CLASS = constructed(poolers, "LevelMapper", "__init__", "__call__")
_HELD_MAPPER = _stock.helper("map_levels", "LevelMapper", "__call__")


def _level_mapping(pooler: Any) -> list[Obstacle]:
    """The stock module builds its LevelMapper on its first call, and users adjust or replace it."""
    mapper = pooler.map_levels
    if mapper is None:
        return _MAPPER_CLASS(pooler)
    if replaced := _HELD_MAPPER(pooler):
        return replaced
    ends = [int(-math.log2(pooler.scales[i])) for i in (0, -1)] if pooler.scales else []
    given = [mapper.k_min, mapper.k_max, mapper.s0, mapper.lvl0, mapper.eps]
    derived = [*ends, pooler.canonical_scale, pooler.canonical_level, 1e-6]
    return [] if given == derived else [Obstacle(".map_levels")]


def _rois_to_kernels(rois: Tensor | list[Tensor]) -> Tensor | list[Tensor]:
    if not torch.jit.is_scripting():
        return rois
    elif isinstance(rois, Tensor):
        return to_kernels(rois)
    else:
        return [to_kernels(boxes) for boxes in rois]


def _as_stock(pooled: Tensor, input: Tensor) -> Tensor:
    """torchvision's results are contiguous, and heads call view() on them."""
    return from_kernels(pooled, input).contiguous()


def _pooled_as_stock(
    maps: Tensor, boxes: Tensor | list[Tensor], size: list[int], scale: float
) -> Tensor:
    """torchvision's maxima start from the lowest float32, which neither NaN nor -inf beats."""
    lowest = torch.full([], -3.4028234663852886e38, dtype=torch.float32).to(maps.dtype)
    # Few maps hold those, so where it is cheap to look, the result says whether this one does.
    can_look = maps.is_cpu
    if not torch.jit.is_scripting():
        can_look = can_look and not is_transformed(maps)
    if can_look:
        pooled = roi_pool(maps, boxes, size, scale)
        if pooled.numel() == 0 or bool(pooled.detach().min() > lowest):
            return pooled
    return roi_pool(torch.where(maps > lowest, maps, lowest), boxes, size, scale)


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


def _is_pyramid(features: list[Tensor], scales: list[float]) -> bool:
    """One dtype, and a scale for each level from fine to coarse."""
    return (
        all(maps.dtype == features[0].dtype for maps in features)
        and len(scales) == len(features)
        and all(fine >= coarse for fine, coarse in zip(scales, scales[1:]))  # noqa: RUF007
    )


class MultiScaleRoIAlign(torchvision.ops.MultiScaleRoIAlign, Converted):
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

    def _added_state(self) -> dict[str, Any]:
        return {"aligned": False, "_stands_in": True}

    def _has_stock_form(self) -> bool:
        scales_were_given = self.scales is not None and self.map_levels is None
        return not self.aligned and (not scales_were_given or hasattr(self, "_stands_in"))

    @step(
        _stock.functions(poolers, *_LEVEL_STEPS, *_POOLING_STEPS),
        _stock.roi_internals("roi_align"),
        _level_mapping,
        _stock.setting("featmap_names", lambda names: len(names) <= MAX_LEVELS),
        _SAMPLING_RATIO,
    )
    @uses("multi_scale_roi_align")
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
        if hasattr(self, "_stands_in"):  # noqa: SIM102 (TorchScript skips only a whole branch)
            if self.map_levels is None:
                scales = None  # stock code infers them anew until it has a LevelMapper
        if scales is None:
            scales = _inferred_scales(features, image_shapes)
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
            if self._has_stock_form() and not _is_pyramid(features, scales):
                return self._stock_forward(x, boxes, image_shapes)
        pooled = multi_scale_roi_align(
            [to_kernels(maps) for maps in features],
            _rois_to_kernels(boxes),
            self.output_size,
            scales,
            self.sampling_ratio,
            self.aligned,
            float(self.canonical_scale),
            self.canonical_level,
        )
        if hasattr(self, "_stands_in"):
            return _as_stock(pooled, features[0])
        else:
            return from_kernels(pooled, features[0])


class RoIAlign(torchvision.ops.RoIAlign, Converted):
    @step(_stock.roi_internals("roi_align"), _SPATIAL_SCALE, _SAMPLING_RATIO)
    @uses("roi_align")
    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        maps, boxes, scale = to_kernels(input), _rois_to_kernels(rois), float(self.spatial_scale)
        pooled = roi_align(maps, boxes, self.output_size, scale, self.sampling_ratio, self.aligned)
        return _as_stock(pooled, input)


class RoIPool(torchvision.ops.RoIPool, Converted):
    @step(_stock.roi_internals("roi_pool"), _SPATIAL_SCALE)
    @uses("roi_pool")
    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        maps, boxes, scale = to_kernels(input), _rois_to_kernels(rois), float(self.spatial_scale)
        return _as_stock(_pooled_as_stock(maps, boxes, pair(self.output_size), scale), input)


class PSRoIAlign(torchvision.ops.PSRoIAlign, Converted):
    @step(_stock.roi_internals("ps_roi_align"), _SPATIAL_SCALE, _SAMPLING_RATIO)
    @uses("ps_roi_align")
    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        maps, boxes, scale = to_kernels(input), _rois_to_kernels(rois), float(self.spatial_scale)
        pooled = ps_roi_align(maps, boxes, self.output_size, scale, self.sampling_ratio)
        return _as_stock(pooled, input)


class PSRoIPool(torchvision.ops.PSRoIPool, Converted):
    @step(_stock.roi_internals("ps_roi_pool"), _SPATIAL_SCALE)
    @uses("ps_roi_pool")
    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        maps, boxes, scale = to_kernels(input), _rois_to_kernels(rois), float(self.spatial_scale)
        return _as_stock(ps_roi_pool(maps, boxes, self.output_size, scale), input)
