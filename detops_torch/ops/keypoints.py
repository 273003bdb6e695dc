"""From the heatmaps of a keypoint head to keypoints."""

import torch
from torch import Tensor, nn

from .._forward_mode import has_tangent
from ._fake import Checks, fake_of
from ._transforms import support_vmap

torch.fx.wrap("_with_gradients")


def heatmaps_to_keypoints(
    maps: Tensor, boxes: Tensor, differentiable: bool = False
) -> tuple[Tensor, Tensor]:
    """Resizes [K, P, h, w] heatmaps bicubically to their [K, 4] boxes, and finds each peak.

    Returns float32 keypoints [K, P, 3] as (x, y, 1), and their scores [K, P]. With
    `differentiable` they have torchvision's gradients: the scores in `maps`, and the keypoints in
    `boxes`.

    Examples:
        >>> maps = torch.zeros(1, 1, 4, 4)
        >>> maps[0, 0, 1, 2] = 9
        >>> heatmaps_to_keypoints(maps, torch.tensor([[0.0, 0, 4, 4]]))[0]
        tensor([[[2.5000, 1.5000, 1.0000]]])
    """
    keypoints, scores = torch.ops.detops.heatmaps_to_keypoints(maps, boxes)
    if differentiable:
        return _with_gradients(maps, boxes, keypoints, scores)
    return keypoints, scores


def _carrying(value: Tensor, twin: Tensor) -> Tensor:
    """`value` to the bit, with the gradient of `twin`, which computes it again."""
    return value + torch.where(twin.isfinite(), twin - twin.detach(), 0).to(value.dtype)


def _with_gradients(
    maps: Tensor, boxes: Tensor, keypoints: Tensor, scores: Tensor
) -> tuple[Tensor, Tensor]:
    # A trace must hold the same operators whether or not it was made with gradients.
    is_needed = maps.requires_grad or boxes.requires_grad or torch.jit.is_tracing()
    if not torch.jit.is_scripting():
        is_needed = is_needed or has_tangent(maps) or has_tangent(boxes)
    if not is_needed:
        return keypoints, scores
    corners = boxes.reshape(maps.size(0), 1, 4).to(torch.promote_types(boxes.dtype, torch.float32))
    start, sides = corners[..., :2], (corners[..., 2:] - corners[..., :2]).clamp(min=1)
    points = sides.detach().ceil()
    # How far across its box each peak lies: the centre of one of the grid's cells.
    cells = ((keypoints[..., :2] - start.detach()) / sides.detach() * points).floor()
    shares = ((cells + 0.5) / points).nan_to_num()

    planes = maps.flatten(0, 1).unsqueeze(1).to(torch.promote_types(maps.dtype, torch.float32))
    grid = (2 * shares - 1).flatten(0, 1)[:, None, None].to(planes.dtype)
    peaks = nn.functional.grid_sample(planes, grid, "bicubic", "border", align_corners=False)
    places = nn.functional.pad(start + shares * sides, [0, 1])
    return _carrying(keypoints, places), _carrying(scores, peaks.view_as(scores))


@fake_of("heatmaps_to_keypoints")
def _heatmaps_to_keypoints_fake(
    check: Checks, maps: Tensor, boxes: Tensor
) -> tuple[Tensor, Tensor]:
    check.maps("maps", maps)
    check.shape("boxes", boxes, maps.size(0), 4)
    scores = maps.new_empty(maps.shape[:2], dtype=torch.float32)
    return scores.new_empty(*scores.shape, 3), scores


support_vmap("heatmaps_to_keypoints")
