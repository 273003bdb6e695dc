"""The steps of mmcv's SyncBatchNorm, between which its wrapper averages over the processes.

Maps are [N, C, pixels], and statistics are float32.
"""

import torch
from torch import Tensor

from ._extension import composed

_OVER_BATCH = 0, 2


def _count(maps: Tensor) -> int:
    return maps.size(0) * maps.size(2)


@composed()
def sync_bn_forward_mean(input: Tensor, mean: Tensor) -> None:
    mean.copy_(input.mean(_OVER_BATCH, dtype=torch.float32))


@composed()
def sync_bn_forward_var(input: Tensor, mean: Tensor, var: Tensor) -> None:
    var.copy_((input - mean[:, None]).square_().mean(_OVER_BATCH))


@composed()
def sync_bn_forward_output(
    input: Tensor,
    mean: Tensor,
    var: Tensor,
    weight: Tensor,
    bias: Tensor,
    running_mean: Tensor | None,
    running_var: Tensor | None,
    norm: Tensor,
    std: Tensor,
    output: Tensor,
    eps: float,
    momentum: Tensor | float,
    group_size: int,
) -> None:
    if weight is None:
        raise NotImplementedError("detops, like mmcv, has no SyncBatchNorm with affine=False")
    torch.sqrt(var + eps, out=std)
    torch.sub(input, mean[:, None], out=norm).div_(std[:, None])
    torch.addcmul(bias[:, None], norm, weight[:, None], out=output)
    if running_mean is not None and running_var is not None:
        count = _count(input) * group_size
        unbiased = var * (count / (count - 1) if count > 1 else 1)
        running_mean.add_((mean - running_mean) * momentum)
        running_var.add_((unbiased - running_var) * momentum)


@composed()
def sync_bn_backward_param(
    grad_output: Tensor, norm: Tensor, grad_weight: Tensor, grad_bias: Tensor
) -> None:
    grad_weight.copy_((grad_output * norm).sum(_OVER_BATCH))
    grad_bias.copy_(grad_output.sum(_OVER_BATCH, dtype=torch.float32))


@composed()
def sync_bn_backward_data(
    grad_output: Tensor,
    weight: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
    norm: Tensor,
    std: Tensor,
    grad_input: Tensor,
) -> None:
    through_statistics = torch.addcmul(grad_bias[:, None], norm, grad_weight[:, None]).div_(
        _count(norm)
    )
    torch.mul(grad_output - through_statistics, (weight / std)[:, None], out=grad_input)
