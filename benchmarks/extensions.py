"""Times the extensions that detops stands in for, beside the fallbacks that their users have.

    python -m benchmarks.extensions

mmcv's operators need mmcv-lite, and are left out without it.
"""

import importlib
import tempfile
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor, distributed, nn
from torch.nn import functional

import detops_torch

from . import fallbacks
from .inputs import HEIGHT, WIDTH, proposals
from .measure import Call, figure, median_milliseconds, table_head, table_row
from .peers import installed
from .results import report_from_command_line
from .rows.deformable import by_grid_sample

# A name, its fallback's name, and the two calls.
_Case = tuple[str, str, Call, Call]


def _both_ways(function: Callable[..., Tensor], *inputs: Tensor) -> Call:
    def call() -> Tensor:
        leaves = [tensor.detach().requires_grad_() for tensor in inputs]
        output = function(*leaves)
        torch.autograd.grad(output, leaves, output.detach())
        return output.detach()

    return call


def _of_extension(forward: Callable[[], Tensor], backward: Callable[[Tensor], Any]) -> Call:
    def call() -> Tensor:
        backward(output := forward())
        return output

    return call


def research_code() -> Iterator[_Case]:
    attention, v3, v2 = map(
        importlib.import_module, ("MultiScaleDeformableAttention", "DCNv3", "_ext")
    )
    shapes = [(-(-HEIGHT // stride), -(-WIDTH // stride)) for stride in (8, 16, 32, 64)]
    areas = torch.tensor(shapes).prod(1)
    levels, count = (torch.tensor(shapes), areas.cumsum(0) - areas), int(areas.sum())
    pixels = torch.cat(
        [(torch.cartesian_prod(*map(torch.arange, s)) / torch.tensor(s)).flip(1) for s in shapes]
    )
    value, weights = torch.randn(1, count, 8, 32), torch.rand(1, count, 8, 4, 4) / 8
    places = (
        pixels[:, None, None, None]
        + 3 * torch.randn(*weights.shape, 2) / levels[0].flip(1)[:, None]
    )
    given: tuple[Any, ...] = value, *levels, places, weights
    forward = partial(attention.ms_deform_attn_forward, *given, 64)
    name = f"`MultiScaleDeformableAttention`, {count:,} queries"
    yield name, "`grid_sample`", forward, partial(by_grid_sample, value, shapes, places, weights)
    yield (
        "Both ways",
        "`grid_sample`",
        _of_extension(forward, lambda grad: attention.ms_deform_attn_backward(*given, grad, 64)),
        _both_ways(lambda x, *rest: by_grid_sample(x, shapes, *rest), value, places, weights),
    )

    window = 3, 3, 1, 1, 1, 1, 1, 1
    tensors = [torch.randn(1, HEIGHT // 4, WIDTH // 4, size) for size in (64, 72, 36)]
    given = *tensors, *window, 4, 16, 1.0
    plain = partial(fallbacks.dcn_v3, window=window, groups=4, scale=1.0)
    forward = partial(v3.dcnv3_forward, *given, 256)
    yield "`DCNv3`, on 200 x 272 x 64", "`grid_sample`", forward, partial(plain, *tensors)
    ours = _of_extension(forward, lambda grad: v3.dcnv3_backward(*given, grad, 256))
    yield "Both ways", "`grid_sample`", ours, _both_ways(plain, *tensors)

    maps, offset, mask = (torch.randn(1, size, 128, 128) for size in (64, 18, 9))
    tensors = [maps, torch.randn(64, 64, 3, 3) / 24, torch.randn(64), offset, mask]

    def by_torchvision(
        maps: Tensor, weight: Tensor, bias: Tensor, offset: Tensor, mask: Tensor
    ) -> Tensor:
        return torchvision.ops.deform_conv2d(maps, offset, weight, bias, padding=1, mask=mask)

    forward = partial(v2.dcn_v2_forward, *tensors, *window, 1)
    yield (
        "DCNv2's `_ext`, on 64 x 128 x 128",
        "torchvision",
        forward,
        partial(by_torchvision, *tensors),
    )
    ours = _of_extension(forward, lambda grad: v2.dcn_v2_backward(*tensors, grad, *window, 1))
    yield "Both ways", "torchvision", ours, _both_ways(by_torchvision, *tensors)


def _forward_and_both_ways(
    name: str, peer: str, ours: Any, theirs: Any, *inputs: Tensor
) -> Iterator[_Case]:
    yield name, peer, partial(ours, *inputs), partial(theirs, *inputs)
    yield "Both ways", peer, _both_ways(ours, *inputs), _both_ways(theirs, *inputs)


def mmcv_operators() -> Iterator[_Case]:
    ops = importlib.import_module("mmcv.ops")
    maps, masks = torch.randn(1, 256, 100, 136), torch.randn(1, 25, 200, 272).softmax(1)
    yield from _forward_and_both_ways(
        "mmcv's `carafe`, from 256 x 100 x 136",
        "`unfold`",
        lambda *both: ops.carafe(*both, 5, 1, 2),
        lambda *both: fallbacks.carafe(*both, 5, 1, 2),  # type: ignore[call-arg]
        maps,
        masks,
    )
    rois = proposals(100)
    yield from _forward_and_both_ways(
        "`deform_roi_pool`, 100 to 7 x 7",
        "`grid_sample`",
        lambda x, offset: ops.deform_roi_pool(x, rois, offset, 7, 1 / 8, 2, 0.1),
        lambda x, offset: fallbacks.deform_roi_pool(x, rois, offset, 1 / 8, 2, 0.1),
        maps,
        torch.randn(100, 2, 7, 7),
    )
    conv, mask = (
        ops.MaskedConv2d(256, 80, 3, padding=1).requires_grad_(False),
        torch.rand(1, 100, 136) < 0.1,
    )
    yield (
        "`MaskedConv2d`, a tenth of the pixels",
        "`conv2d`",
        partial(conv, maps, mask),
        lambda: conv(maps) * mask,
    )
    labels = torch.randint(80, (100_000,))
    yield from _forward_and_both_ways(
        "`softmax_focal_loss`, 100,000 x 80",
        "`cross_entropy`",
        lambda x: ops.softmax_focal_loss(x, labels, 2.0, 0.25, None, "sum"),
        lambda x: fallbacks.softmax_focal_loss(x, labels, 2.0, 0.25).sum(),
        torch.randn(100_000, 80),
    )
    with tempfile.NamedTemporaryFile() as file:
        distributed.init_process_group("gloo", f"file://{file.name}", rank=0, world_size=1)
        norm = ops.SyncBatchNorm(256)
        nn.init.ones_(norm.weight)
        plain = partial(functional.batch_norm, running_mean=None, running_var=None, training=True)
        yield (
            "`SyncBatchNorm`, both ways",
            "`batch_norm`",
            _both_ways(norm, maps),
            _both_ways(plain, maps),
        )
        distributed.destroy_process_group()


def main() -> None:
    report = report_from_command_line(__doc__)
    torch.manual_seed(0)
    detops_torch.install(exclude=["torch", "torchvision"], include="DCNv2")
    print(table_head("Call", "ms", "Beside", "Times as fast"))
    for cases in research_code(), mmcv_operators() if installed("mmcv") else ():
        for name, peer, ours, theirs in cases:
            torch.testing.assert_close(ours(), theirs(), rtol=1e-3, atol=2e-3)
            times = median_milliseconds({"detops": ours, peer: theirs}, "cpu", 5, 8)
            report.add(name, {"repeated": times}, baseline=peer)
            time, other = times.values()
            print(table_row(name, figure(time), peer, figure(other / time, "x")), flush=True)


if __name__ == "__main__":
    main()
