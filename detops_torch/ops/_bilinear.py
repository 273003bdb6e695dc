"""Bilinear sampling in plain torch, for the second derivatives of the deformable operators."""

import torch
from torch import Tensor


def read(pixels: Tensor, y: Tensor, x: Tensor, height: int, width: int) -> Tensor:
    """[N, H * W, C] pixels at the whole positions [N, K], as [N, K, C]. Outside they are zero."""
    inside = (y >= 0) & (y < height) & (x >= 0) & (x < width)
    index = (y.long() * width + x.long()).where(inside, height * width)
    padded = torch.nn.functional.pad(pixels, (0, 0, 0, 1))
    return padded.gather(1, index[..., None].expand(-1, -1, pixels.size(2)))


def sample(pixels: Tensor, y: Tensor, x: Tensor, height: int, width: int) -> Tensor:
    """`read` at any positions."""
    y, x = y.clamp(-2, height + 1), x.clamp(-2, width + 1)  # infinity has no fraction
    top, left = y.detach().floor(), x.detach().floor()
    upper, lower = (
        read(pixels, row, left, height, width).lerp(
            read(pixels, row, left + 1, height, width), (x - left)[..., None]
        )
        for row in (top, top + 1)
    )
    return upper.lerp(lower, (y - top)[..., None])
