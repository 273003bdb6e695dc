from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

import detops_torch

from ..inputs import HEIGHT, WIDTH, generator
from ..measure import Call, Load, Row, forward_or_backward
from ..peers import onnx_runtimes

# Mask R-CNN's kinds of layer: batch, channels in and out, height, width, kernel and stride.
_WINOGRAD = (
    (1, 256, 256, 100, 136, 3, 1),
    (100, 256, 256, 14, 14, 3, 1),
    (1, 64, 64, 200, 272, 3, 1),
    (1, 512, 512, 25, 34, 3, 1),
)
_OTHERS = (
    (1, 256, 256, 7, 9, 3, 1),
    (1, 256, 256, 100, 136, 3, 2),
    (1, 64, 256, 200, 272, 1, 1),
    (1, 1024, 256, 50, 68, 1, 1),
    (1, 256, 12, 200, 272, 1, 1),
    (1, 3, 64, HEIGHT, WIDTH, 7, 2),
)


def _row(layer: tuple[int, ...], layout: torch.memory_format, backward: bool, load: Load) -> Row:
    batch, channels, outputs, height, width, kernel, stride = layer
    random = generator()
    maps = torch.randn(batch, channels, height, width, generator=random).relu()
    weight = torch.randn(load.count(outputs), channels, kernel, kernel, generator=random)
    maps, weight = (
        t.to(load.device, memory_format=layout) for t in (maps, weight / kernel / channels**0.5)
    )
    weight.requires_grad_(backward)

    def call(convolve: Callable[..., Tensor]) -> Call:
        return forward_or_backward(
            lambda x: convolve(x, weight, None, stride, kernel // 2), maps, backward, [weight]
        )

    peers: dict[str, Call | None] = {"torch": call(functional.conv2d)}
    if layout == torch.contiguous_format and maps.is_cpu and not backward:
        peers |= onnx_runtimes(
            "Conv", [maps], [weight], strides=[stride] * 2, pads=[kernel // 2] * 4
        )
    return Row(call(detops_torch.conv2d), peers, [maps, weight])


def _name(layer: tuple[int, ...], backward: bool) -> str:
    batch, channels, outputs, height, width, kernel, stride = layer
    window = f"{kernel} x {kernel}" + f" by {stride}" * (stride > 1)
    maps = " x ".join(map(str, [batch] * (batch > 1) + [channels, height, width]))
    return f"conv2d{' backward' * backward}, {window} to {outputs}, on {maps}"


ROWS = {
    _name(layer, backward) + suffix: partial(_row, layer, layout, backward)
    for backward in (False, True)
    for layer in _WINOGRAD + _OTHERS
    for suffix, layout in (("", torch.contiguous_format), (", channels_last", torch.channels_last))
    if not suffix or layer in _WINOGRAD
    if not backward or layer != _OTHERS[-1]  # an image needs no gradient
}
