from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor, nn

import detops_torch

from ..inputs import features, generator
from ..measure import Call, Row, forward_or_backward, other_formats
from ..peers import onnx_runtimes


def _spp_map() -> Tensor:
    return torch.randn(1, 512, 20, 20, generator=generator())


def _row(
    make: Callable[[], Tensor], kernel: int, stride: int, target: float | None, device: str
) -> Row:
    maps, backward = make().to(device), target is None
    window = [kernel] * 2, [stride] * 2, [kernel // 2] * 4
    pool: Callable[[Tensor], Tensor] = detops_torch.MaxPool2d(kernel, stride, kernel // 2)
    if not backward:
        pool = lambda x: detops_torch.max_pool(x, *window)  # noqa: E731
    ours = partial(forward_or_backward, pool, backward=backward)
    theirs = partial(
        forward_or_backward, nn.MaxPool2d(kernel, stride, kernel // 2), backward=backward
    )
    peers: dict[str, Call | None] = {}
    if device == "cpu" and not backward:
        attributes = dict(zip(["kernel_shape", "strides", "pads"], window))
        peers = onnx_runtimes("MaxPool", [maps], [], **attributes)
    peers["torch"] = theirs(maps)
    peers["torch channels_last"] = theirs(maps.contiguous(memory_format=torch.channels_last))
    return Row(ours(maps), peers, [maps], target, other_formats(ours, maps, backward))


def _pyramid(device: str) -> Row:
    maps, pool = _spp_map().to(device), nn.MaxPool2d(5, 1, 2)

    def sppf() -> Tensor:
        stages = [maps]
        for _ in range(3):
            stages.append(pool(stages[-1]))
        return torch.cat(stages, 1)

    def ours(maps: Tensor) -> Call:
        return partial(detops_torch.spatial_pyramid_pool, maps)

    return Row(ours(maps), {"torch": sppf}, [maps], None, other_formats(ours, maps))


def _with_indices(device: str) -> Row:
    maps, pool = features(2, 64).to(device), nn.MaxPool2d(3, 2, 1, return_indices=True)

    def ours(maps: Tensor) -> Call:
        return lambda: detops_torch.max_pool_with_indices(maps, [3, 3], [2, 2], [1] * 4)[1]

    def in_plane(indices: Tensor) -> Tensor:
        return indices % maps[0, 0].numel()

    peers = {"torch": lambda: pool(maps)[1]}
    return Row(ours(maps), peers, [maps], None, other_formats(ours, maps, True), in_plane)


ROWS = {
    "max_pool 5x5 spp_map": partial(_row, _spp_map, 5, 1, 1.5),
    "max_pool 13x13 spp_map": partial(_row, _spp_map, 13, 1, 7),
    "max_pool stem_map": partial(_row, partial(features, 2, 64), 3, 2, 2),
    "max_pool stem_map backward": partial(_row, partial(features, 2, 64), 3, 2, None),
    "max_pool_with_indices stem_map": _with_indices,
    "spatial_pyramid_pool spp_map": _pyramid,
}
