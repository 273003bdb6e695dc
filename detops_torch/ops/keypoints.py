"""From the heatmaps of a keypoint head to keypoints."""

import torch
from torch import Tensor

from ._transforms import support_vmap


def heatmaps_to_keypoints(maps: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    """Resizes [K, P, h, w] heatmaps bicubically to their [K, 4] boxes, and finds each peak.

    Returns float32 keypoints [K, P, 3] as (x, y, 1), and their scores [K, P], without gradients.
    """
    return torch.ops.detops.heatmaps_to_keypoints(maps, boxes)


@torch.library.register_fake("detops::heatmaps_to_keypoints")
def _(maps: Tensor, boxes: Tensor) -> tuple[Tensor, Tensor]:
    scores = maps.new_empty(maps.shape[:2], dtype=torch.float32)
    return scores.new_empty(*scores.shape, 3), scores


support_vmap("heatmaps_to_keypoints")
