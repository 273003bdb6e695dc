"""torchvision's poolers."""

import math
from typing import Any

import torch
import torchvision
from torch import Tensor
from torchvision.ops import poolers

from .._migration import restore_pooler
from .._switch.conditions import Obstacle
from .._switch.steps import Converted
from ..adapters._pyramid import on_the_pyramid
from ..ops._regions import MAX_LEVELS, MAX_SAMPLING_RATIO, pair
from ..ops._transforms import is_transformed
from ..ops.multi_scale_roi_align import features_named, inferred_scales, multi_scale_roi_align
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
_MAPPER_CLASS = _stock.functions(poolers, "LevelMapper.__init__", "LevelMapper.__call__")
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


def pooled_as_stock(
    maps: Tensor, boxes: Tensor | list[Tensor], size: list[int], scale: float
) -> Tensor:
    """torchvision's maxima start from the lowest float32, which neither NaN nor -inf beats."""
    lowest = torch.full([], -3.4028234663852886e38, dtype=torch.float32).to(maps.dtype)
    # Few maps hold NaN or -inf. So where it is cheap to read the result, pool first, and clean the
    # maps only if the result shows such a value.
    can_look = maps.is_cpu
    if not torch.jit.is_scripting():
        can_look = can_look and not is_transformed(maps)
    if can_look:
        pooled = roi_pool(maps, boxes, size, scale)
        if pooled.numel() == 0 or bool(pooled.detach().min() > lowest):
            return pooled
    return roi_pool(torch.where(maps > lowest, maps, lowest), boxes, size, scale)


def _is_pyramid(features: list[Tensor], scales: list[float]) -> bool:
    """One dtype, and a scale for each level from fine to coarse."""
    return (
        all(maps.dtype == features[0].dtype for maps in features)
        and len(scales) == len(features)
        and all(fine >= coarse for fine, coarse in zip(scales, scales[1:]))  # noqa: RUF007
    )


class MultiScaleRoIAlign(torchvision.ops.MultiScaleRoIAlign, Converted):
    __setstate__ = restore_pooler

    @step(
        "multi_scale_roi_align",
        _stock.functions(poolers, *_LEVEL_STEPS, *_POOLING_STEPS),
        _stock.roi_internals("roi_align"),
        _level_mapping,
        _stock.setting("featmap_names", lambda names: len(names) <= MAX_LEVELS),
        _SAMPLING_RATIO,
    )
    def forward(
        self, x: dict[str, Tensor], boxes: list[Tensor], image_shapes: list[tuple[int, int]]
    ) -> Tensor:
        features, scales = features_named(x, self.featmap_names), self.scales  # type: ignore[has-type]
        is_first_call = self.map_levels is None  # type: ignore[has-type]
        if scales is None or is_first_call:
            scales = inferred_scales(features, image_shapes)
        levels: Tensor | None = None
        if not torch.jit.is_scripting():
            # Stock keeps what it infers on its first call, and a saved model must have the same.
            if self._is_installed and is_first_call:
                options = image_shapes, self.canonical_scale, self.canonical_level
                scales, mapper = poolers._setup_scales(features, *options)
                self.scales, self.map_levels = scales, mapper
            if not _is_pyramid(features, scales):
                return self._stock_forward(x, boxes, image_shapes)
            if self._is_installed and len(features) > 1:  # stock gives an inverted box no level
                levels = on_the_pyramid(self.map_levels(boxes), len(features))
        pooled = multi_scale_roi_align(
            [to_kernels(maps) for maps in features],
            _rois_to_kernels(boxes),
            self.output_size,
            scales,
            self.sampling_ratio,
            False,
            float(self.canonical_scale),
            self.canonical_level,
            levels,
        )
        return _as_stock(pooled, features[0])


class RoIAlign(torchvision.ops.RoIAlign, Converted):
    @step(
        "roi_align",
        _stock.roi_internals("roi_align"),
        _SPATIAL_SCALE,
        _SAMPLING_RATIO,
        installs=False,
    )
    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        maps, boxes, scale = to_kernels(input), _rois_to_kernels(rois), float(self.spatial_scale)
        pooled = roi_align(maps, boxes, self.output_size, scale, self.sampling_ratio, self.aligned)
        return _as_stock(pooled, input)


class RoIPool(torchvision.ops.RoIPool, Converted):
    @step("roi_pool", _stock.roi_internals("roi_pool"), _SPATIAL_SCALE, installs=False)
    def forward(self, input: Tensor, rois: Tensor | list[Tensor]) -> Tensor:
        maps, boxes, scale = to_kernels(input), _rois_to_kernels(rois), float(self.spatial_scale)
        return _as_stock(pooled_as_stock(maps, boxes, pair(self.output_size), scale), input)


class PSRoIAlign(torchvision.ops.PSRoIAlign, Converted):
    @step(
        "ps_roi_align",
        _stock.roi_internals("ps_roi_align"),
        _SPATIAL_SCALE,
        _SAMPLING_RATIO,
        installs=False,
    )
    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        maps, boxes, scale = to_kernels(input), _rois_to_kernels(rois), float(self.spatial_scale)
        pooled = ps_roi_align(maps, boxes, self.output_size, scale, self.sampling_ratio)
        return _as_stock(pooled, input)


class PSRoIPool(torchvision.ops.PSRoIPool, Converted):
    @step("ps_roi_pool", _stock.roi_internals("ps_roi_pool"), _SPATIAL_SCALE, installs=False)
    def forward(self, input: Tensor, rois: Tensor) -> Tensor:
        maps, boxes, scale = to_kernels(input), _rois_to_kernels(rois), float(self.spatial_scale)
        return _as_stock(ps_roi_pool(maps, boxes, self.output_size, scale), input)
