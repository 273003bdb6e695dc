"""The two halves of mmcv's masked convolution, around its own matrix product."""

import torch
from torch import Tensor
from torch.nn import functional

from ._extension import composed


@composed()
def masked_im2col_forward(
    im: Tensor,
    mask_h_idx: Tensor,
    mask_w_idx: Tensor,
    col: Tensor,
    kernel_h: int,
    kernel_w: int,
    pad_h: int,
    pad_w: int,
) -> None:
    """`col` gets [channel and tap, pixel], for the windows of these output pixels."""
    if len(col) != im.size(1) * kernel_h * kernel_w:
        raise RuntimeError(
            f"detops: MaskedConv2d expected input of {len(col) // (kernel_h * kernel_w)} channels, "
            f"got {im.size(1)}"
        )
    padded = functional.pad(im[0], (pad_w, kernel_w, pad_h, kernel_h))
    down, across = (torch.arange(side, device=im.device) for side in (kernel_h, kernel_w))
    places = (down[:, None, None] + mask_h_idx) * padded.size(2) + (across[:, None] + mask_w_idx)
    torch.index_select(padded.flatten(1), 1, places.flatten(), out=col.view(len(padded), -1))


@composed()
def masked_col2im_forward(
    col: Tensor,
    mask_h_idx: Tensor,
    mask_w_idx: Tensor,
    im: Tensor,
    height: int,
    width: int,
    channels: int,
) -> None:
    if ((mask_h_idx >= height) | (mask_w_idx >= width)).any():
        raise RuntimeError(
            f"detops: MaskedConv2d expected a mask within its output of {height} x {width}; "
            "it needs the padding that keeps the size"
        )
    im[0, :, mask_h_idx, mask_w_idx] = col.to(im.dtype)
