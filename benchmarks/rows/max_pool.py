from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

import detops_torch

from ..inputs import features, generator
from ..measure import Call, Load, Row, forward_or_backward, other_formats
from ..peers import onnx_runtimes


def _neck(load: Load) -> Tensor:
    return torch.randn(1, load.count(512), 20, 20, generator=generator()).to(load.device)


def _stem(load: Load) -> Tensor:
    return features(2, load.count(64)).to(load.device)


def _row(
    make: Callable[[Load], Tensor], kernel: int, stride: int, backward: bool, load: Load
) -> Row:
    maps = make(load)
    window = [kernel] * 2, [stride] * 2, [kernel // 2] * 4
    pool: Callable[[Tensor], Tensor] = detops_torch.MaxPool2d(kernel, stride, kernel // 2)
    if not backward:
        pool = lambda x: detops_torch.max_pool(x, *window)  # noqa: E731
    ours = partial(forward_or_backward, pool, backward=backward)
    theirs = partial(
        forward_or_backward, nn.MaxPool2d(kernel, stride, kernel // 2), backward=backward
    )
    peers: dict[str, Call | None] = {}
    if load.device == "cpu" and not backward:
        attributes = dict(zip(["kernel_shape", "strides", "pads"], window))
        peers = onnx_runtimes("MaxPool", [maps], [], **attributes)
    peers["torch"] = theirs(maps)
    peers["torch channels_last"] = theirs(maps.contiguous(memory_format=torch.channels_last))
    return Row(ours(maps), peers, [maps], other_formats(ours, maps, backward))


def _pyramid(load: Load) -> Row:
    maps, pool = _neck(load), nn.MaxPool2d(5, 1, 2)

    def sppf() -> Tensor:
        stages = [maps]
        for _ in range(3):
            stages.append(pool(stages[-1]))
        return torch.cat(stages, 1)

    def ours(maps: Tensor) -> Call:
        return partial(detops_torch.spatial_pyramid_pool, maps)

    return Row(ours(maps), {"torch": sppf}, [maps], other_formats(ours, maps))


def _with_indices(load: Load) -> Row:
    maps, pool = _stem(load), nn.MaxPool2d(3, 2, 1, return_indices=True)

    def ours(maps: Tensor) -> Call:
        return lambda: detops_torch.max_pool_with_indices(maps, [3, 3], [2, 2], [1] * 4)[1]

    def in_plane(indices: Tensor) -> Tensor:
        return indices % maps[0, 0].numel()

    peers = {"torch": lambda: pool(maps)[1]}
    return Row(ours(maps), peers, [maps], other_formats(ours, maps, True), in_plane)


ROWS = {
    "max_pool, 5 x 5 on 512 x 20 x 20": partial(_row, _neck, 5, 1, False),
    "max_pool, 13 x 13 on 512 x 20 x 20": partial(_row, _neck, 13, 1, False),
    "spatial_pyramid_pool, 512 x 20 x 20": _pyramid,
    "max_pool, 3 x 3 by 2 on 64 x 400 x 544": partial(_row, _stem, 3, 2, False),
    "max_pool backward, 3 x 3 by 2 on 64 x 400 x 544": partial(_row, _stem, 3, 2, True),
    "max_pool_with_indices, 3 x 3 by 2 on 64 x 400 x 544": _with_indices,
}
