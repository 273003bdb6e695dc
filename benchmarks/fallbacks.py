"""The plain torch that people run where an extension does not compile. Tests use it too."""

import torch
from torch import Tensor
from torch.nn import functional


def dcn_v3(
    maps: Tensor,
    offset: Tensor,
    mask: Tensor,
    window: tuple[int, ...],
    groups: int,
    scale: float,
    remove_center: bool = False,
) -> Tensor:
    """`window` is the kernel, stride, padding and dilation, each as height and width."""
    batch, height, width = offset.shape[:3]
    kernel, stride, padding, dilation = torch.tensor(window).view(4, 2).flip(1)  # as (x, y)
    taps = torch.cartesian_prod(*map(torch.arange, kernel))
    taps = taps[(taps != kernel // 2).any(1)] if remove_center else taps
    centre = dilation * (kernel - 1) // 2
    pixels = torch.cartesian_prod(torch.arange(height), torch.arange(width)).flip(1)
    moves = offset.reshape(batch, height * width, groups, -1, 2) + (taps * dilation - centre)
    places = (pixels * stride - padding + centre)[:, None, None] + moves * scale
    grid = (2 * places + 1) / torch.tensor(maps.shape[2:0:-1]) - 1
    planes = maps.permute(0, 3, 1, 2).reshape(batch * groups, -1, *maps.shape[1:3])
    samples = functional.grid_sample(
        planes, grid.transpose(1, 2).flatten(0, 1), align_corners=False
    )
    shares = mask.reshape(batch, height * width, groups, -1).transpose(1, 2).flatten(0, 1)
    return (samples * shares[:, None]).sum(3).view(batch, -1, height, width).permute(0, 2, 3, 1)


def carafe(maps: Tensor, masks: Tensor, side: int, groups: int, scale: int) -> Tensor:
    batch, channels, height, width = maps.shape
    windows = functional.unfold(maps, side, padding=side // 2).view(
        batch, groups, -1, side**2, height, width
    )
    shares = masks.view(batch, groups, side**2, height, scale, width, scale)
    return torch.einsum("ngckhw,ngkhiwj->ngchiwj", windows, shares).reshape(
        batch, channels, *masks.shape[2:]
    )


def deform_roi_pool(
    maps: Tensor, rois: Tensor, offset: Tensor, scale: float, ratio: int, gamma: float
) -> Tensor:
    bins, sides = (torch.tensor(tensor.shape[:1:-1]) for tensor in (offset, maps))  # as (x, y)
    pooled = []
    for roi, shift in zip(rois, offset):
        start, size = roi[1:3] * scale - 0.5, (roi[3:] - roi[1:3]) * scale
        across, down = [ratio] * 2 if ratio else (size / bins).ceil().int().tolist()
        x, y = ((torch.arange(n * int(b)) + 0.5) / (n * b) for n, b in zip((across, down), bins))
        moved = gamma * shift.repeat_interleave(down, 1).repeat_interleave(across, 2)
        places = start + size * torch.stack([x + moved[0], y[:, None] + moved[1]], 2)
        grid = (2 * places + 1) / sides - 1
        samples = functional.grid_sample(
            maps[None, int(roi[0])], grid[None], padding_mode="border", align_corners=False
        )
        is_near = ((places >= -1) & (places <= sides)).all(2)
        pooled.append(functional.avg_pool2d(samples * is_near, (down, across)))
    return torch.cat(pooled)


def softmax_focal_loss(logits: Tensor, labels: Tensor, gamma: float, alpha: float) -> Tensor:
    """One term for each row."""
    surprise = functional.cross_entropy(logits, labels, reduction="none", ignore_index=-1)
    return alpha * (1 - (-surprise).exp()) ** gamma * surprise
