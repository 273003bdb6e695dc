"""RoIAlign over a feature pyramid."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._autograd import Call, backward_of
from ._fake import Checks, fake_of
from ._regions import BroadcastingList2, as_rois, empty_maps, empty_sampled, size_pair

torch.fx.wrap("_pyramid_rois")


def _pyramid_rois(features: list[Tensor], boxes: Tensor | list[Tensor]) -> Tensor:
    if len(features) == 0:
        raise RuntimeError("detops::multi_scale_roi_align: expected features, got an empty list")
    return as_rois("multi_scale_roi_align", boxes, features[0])


def multi_scale_roi_align(
    features: list[Tensor],
    boxes: Tensor | list[Tensor],
    output_size: BroadcastingList2[int],
    spatial_scales: list[float],
    sampling_ratio: int = 2,
    aligned: bool = False,
    canonical_scale: float = 224.0,
    canonical_level: int = 4,
    levels: Tensor | None = None,
) -> Tensor:
    """`roi_align` of each box on the pyramid level that suits its size.

    `features` and `spatial_scales` run from the finest level to the coarsest. A box whose area is
    `canonical_scale` squared goes to the level of scale 2 ** -`canonical_level`, and each doubling
    of its sides moves it one level on.

    For another rule, pass [K] `levels`, each an index into `features`, or -1 for a row of zeros.

    Examples:
        >>> levels = [torch.zeros(1, 1, 64, 64), torch.ones(1, 1, 32, 32)]
        >>> boxes = torch.tensor([[0.0, 0, 100, 100], [0, 0, 400, 400]])
        >>> multi_scale_roi_align(levels, [boxes], 1, [1 / 8, 1 / 16]).flatten().round()
        tensor([0., 1.])
    """
    height, width = size_pair(output_size)
    return torch.ops.detops.multi_scale_roi_align(
        features,
        _pyramid_rois(features, boxes),
        spatial_scales,
        height,
        width,
        sampling_ratio,
        aligned,
        canonical_scale,
        canonical_level,
        levels,
    )


def features_named(features: dict[str, Tensor], names: list[str]) -> list[Tensor]:
    found: list[Tensor] = []
    for name, maps in features.items():
        if name in names:
            found.append(maps)
    if len(found) == 0:
        raise ValueError(
            f"none of featmap_names {names} is among the features {list(features.keys())}"
        )
    return found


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


def inferred_scales(features: list[Tensor], image_shapes: list[tuple[int, int]]) -> list[float]:
    # Padding to a multiple of 32 distorts the ratio least on the longer side.
    height, width = image_shapes[0]
    for shape in image_shapes[1:]:
        height, width = max(height, shape[0]), max(width, shape[1])
    return [_nearest_scale(max(f.size(2), f.size(3)), max(height, width)) for f in features]


def _check_levels(check: Checks, rois: Tensor, options: Sequence[object]) -> None:
    if isinstance(options[-1], Tensor):
        check.shape("levels", options[-1], rois.size(0))


@fake_of("multi_scale_roi_align")
def _multi_scale_roi_align_fake(
    check: Checks,
    levels: list[Tensor],
    rois: Tensor,
    scales: list[float],
    height: int,
    width: int,
    *options: object,
) -> Tensor:
    check.expect(
        0 < len(levels) == len(scales),
        lambda: f"one of spatial_scales for each of the {len(levels)} feature maps",
    )
    check.maps("features", levels[0])
    for level in levels[1:]:
        check.shape("features", level, *levels[0].shape[:2], "H", "W")
    check.shape("boxes", rois, "K", 5)
    _check_levels(check, rois, options)
    return empty_sampled(levels[0], rois, height, width)


@fake_of("_multi_scale_roi_align_backward")
def _multi_scale_roi_align_backward_fake(
    check: Checks,
    grad: Tensor,
    rois: Tensor,
    sizes: Sequence[int],
    last: list[int],
    *options: object,
) -> list[Tensor]:
    check.pooled_gradient(grad, rois, 5)
    _check_levels(check, rois, options)
    return [empty_maps(grad, sizes[4 * i : 4 * i + 4], bool(flag)) for i, flag in enumerate(last)]


@backward_of("multi_scale_roi_align", layout_only=["features"])
def _multi_scale_roi_align_backward(call: Call, grad: Tensor) -> dict[str, list[Tensor]]:
    sizes = [size for level in call.features for size in level.shape]
    formats = [int(level.channels_last) for level in call.features]
    options = call.sampling_ratio, call.aligned, call.canonical_scale, call.canonical_level
    gradients = torch.ops.detops._multi_scale_roi_align_backward(
        grad, call.rois, sizes, formats, call.spatial_scales, *options, call.levels
    )
    return {"features": gradients}


@backward_of("_multi_scale_roi_align_backward", layout_only=["grad"])
def _multi_scale_roi_align_double_backward(call: Call, grads: list[Tensor]) -> dict[str, Tensor]:
    options = call.sampling_ratio, call.aligned, call.canonical_scale, call.canonical_level
    pooled = torch.ops.detops.multi_scale_roi_align(
        grads, call.rois, call.spatial_scales, *call.grad.shape[2:], *options, call.levels
    )
    return {"grad": pooled}
