"""Second derivatives of the deformable operators. They are rare, so plain torch finds them."""

from collections.abc import Callable, Sequence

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
    top, left = y.detach().floor(), x.detach().floor()
    upper, lower = (
        read(pixels, row, left, height, width).lerp(
            read(pixels, row, left + 1, height, width), (x - left)[..., None]
        )
        for row in (top, top + 1)
    )
    return upper.lerp(lower, (y - top)[..., None])


def backward_of_backward(
    forward: Callable[..., Tensor],
    grad: Tensor,
    inputs: Sequence[Tensor],
    grads_of_grads: Sequence[Tensor],
) -> list[Tensor]:
    """The gradients of `grad` and of each input, given those of the inputs' gradients."""
    given = grad, *inputs
    wide = torch.float64 if any(t.dtype == torch.float64 for t in given) else torch.float32

    def backward(grad: Tensor, *inputs: Tensor) -> tuple[Tensor, ...]:
        return torch.func.vjp(forward, *inputs)[1](grad)

    with torch.autocast(grad.device.type, enabled=False):
        pull_back = torch.func.vjp(backward, *(tensor.to(wide) for tensor in given))[1]
        results = pull_back(tuple(tensor.to(wide) for tensor in grads_of_grads))
    return [result.to(tensor.dtype) for result, tensor in zip(results, given)]
