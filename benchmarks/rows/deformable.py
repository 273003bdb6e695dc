from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor
from torch.nn import functional

import detops_torch

from ..inputs import HEIGHT, WIDTH, generator
from ..measure import Call, Load, Row, forward_or_backward, other_formats
from ..peers import onnx_runtimes

_Shapes = list[tuple[int, int]]


def by_grid_sample(value: Tensor, shapes: _Shapes, locations: Tensor, weights: Tensor) -> Tensor:
    """The form that libraries run where they have no kernel."""
    batch, queries, heads = weights.shape[:3]
    planes = value.permute(0, 2, 3, 1).flatten(0, 1).split([h * w for h, w in shapes], 2)
    grids = (2 * locations - 1).transpose(1, 2).flatten(0, 1).unbind(2)
    samples = [
        functional.grid_sample(level.unflatten(2, shape), grid, align_corners=False)
        for level, shape, grid in zip(planes, shapes, grids)
    ]
    shares = weights.transpose(1, 2).reshape(batch * heads, 1, queries, -1)
    return (torch.cat(samples, 3) * shares).sum(3).view(batch, -1, queries).mT.contiguous()


def _attention(queries: int | None, backward: bool, load: Load) -> Row:
    """Deformable DETR's: an encoder asks at every pixel, and a decoder at some places."""
    random = generator()
    shapes = [(-(-HEIGHT // stride), -(-WIDTH // stride)) for stride in (8, 16, 32, 64)]
    sides = [[(torch.arange(side) + 0.5) / side for side in shape] for shape in shapes]
    pixels = torch.cat([torch.cartesian_prod(*pair) for pair in sides]).flip(1)
    count = load.count(queries or len(pixels))
    in_turn = pixels[torch.arange(count) % len(pixels)]
    centres = torch.rand(count, 2, generator=random) if queries else in_turn
    reach = 3 / torch.tensor(shapes).flip(1)[:, None]
    scatter = torch.randn(1, len(centres), 8, 4, 4, 2, generator=random)
    locations = (centres[:, None, None, None] + reach * scatter).to(load.device)
    logits = torch.randn(1, len(centres), 8, 16, generator=random)
    weights = logits.softmax(3).unflatten(3, (4, 4)).to(load.device)
    value = torch.randn(1, len(pixels), 8, 32, generator=random).to(load.device)

    def call(attend: Any, value: Tensor) -> Call:
        others = [tensor.detach().requires_grad_(backward) for tensor in (locations, weights)]
        return forward_or_backward(lambda x: attend(x, shapes, *others), value, backward, others)

    ours = partial(call, detops_torch.multi_scale_deformable_attention)
    peers = {"grid_sample": call(by_grid_sample, value)}
    inputs = [value, locations, weights]
    return Row(ours(value), peers, inputs, {"bfloat16": ours(value.bfloat16())})


def _convolution(backward: bool, load: Load) -> Row:
    """A modulated 3 x 3 layer of 256 channels, at a stride of 16."""
    random = generator()
    maps = torch.randn(1, 256, load.count(50), 68, generator=random).to(load.device)
    offset = 2 * torch.randn(1, 18, *maps.shape[2:], generator=random).to(load.device)
    weight = torch.randn(256, 256, 3, 3, generator=random).to(load.device) / 48
    mask = torch.rand(1, 9, *maps.shape[2:], generator=random).to(load.device)

    def call(ops: Any, maps: Tensor) -> Call:
        others = [t.detach().requires_grad_(backward) for t in (offset, weight.to(maps), mask)]
        return forward_or_backward(
            lambda x: ops.deform_conv2d(x, *others[:2], padding=1, mask=others[2]),
            maps,
            backward,
            others,
        )

    filters = weight.detach().requires_grad_(backward)
    plain = forward_or_backward(
        lambda x: functional.conv2d(x, filters, padding=1), maps, backward, [filters]
    )
    peers: dict[str, Call | None] = {"torchvision": call(torchvision.ops, maps)}
    if not backward:
        constants = [weight, offset, torch.zeros(256), mask]
        peers |= onnx_runtimes("DeformConv", [maps], constants, pads=[1] * 4, kernel_shape=[3, 3])
    ours = partial(call, detops_torch)
    inputs, variants = [maps, offset, weight, mask], other_formats(ours, maps)
    return Row(ours(maps), peers, inputs, variants, yardsticks={"plain conv2d": plain})


ROWS = {
    f"{name}{' backward' * backward}, {shape}": partial(build, backward)
    for name, shape, build in [
        ("multi_scale_deformable_attention", "18,071 queries", partial(_attention, None)),
        ("multi_scale_deformable_attention", "300 queries", partial(_attention, 300)),
        ("deform_conv2d", "3 x 3 on 256 x 50 x 68", partial(_convolution)),
    ]
    for backward in (False, True)
}
