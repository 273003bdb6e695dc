"""The fused pyramid in the place of a loop over one RoIAlign module per level."""

from collections.abc import Sequence
from typing import Any

from torch import Tensor

from ..ops._regions import MAX_LEVELS, MAX_SAMPLING_RATIO, pair
from ..ops.multi_scale_roi_align import multi_scale_roi_align


def _options(layer: Any) -> tuple[Any, ...]:
    return pair(layer.output_size), layer.sampling_ratio, layer.aligned


def are_fusable(layers: Sequence[Any]) -> bool:
    """Whether the poolers differ only in their scales, which must run from fine to coarse."""
    scales = [layer.spatial_scale for layer in layers]
    is_pyramid = (
        0 < len(scales) <= MAX_LEVELS and scales == sorted(scales, reverse=True) and scales[-1] > 0
    )
    alike = all(_options(layer) == _options(layers[0]) for layer in layers)
    return is_pyramid and alike and layers[0].sampling_ratio <= MAX_SAMPLING_RATIO


def are_alike(features: Sequence[Tensor]) -> bool:
    first = features[0]
    return first.is_floating_point() and all(
        maps.dtype == first.dtype and maps.shape[:2] == first.shape[:2] for maps in features
    )


def on_the_pyramid(levels: Tensor, count: int) -> Tensor:
    """Turns a level outside the pyramid into -1, which pools to zeros.

    An inverted box gets such a level, and the host's loop over the levels never visits it.
    """
    return levels.where((levels >= 0) & (levels < count), -1)


def pool_levels(
    layers: Sequence[Any], features: Sequence[Tensor], rois: Tensor, levels: Tensor
) -> Tensor:
    """The library's own rule gives the `levels`, so a box on a boundary goes where it would."""
    size, ratio, aligned = _options(layers[0])
    scales = [layer.spatial_scale for layer, _ in zip(layers, features)]
    levels = on_the_pyramid(levels, len(scales))
    pooled = multi_scale_roi_align([*features], rois, size, scales, ratio, aligned, levels=levels)
    return pooled.contiguous()
