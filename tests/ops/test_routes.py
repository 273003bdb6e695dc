"""Each of the CPU's ways to pool is really taken, and gives the same bits. See Note [Routes]."""

import pytest
import torch
from support import assert_same, laid_out, not_emulated, random_rois, routes_of, turned

import detops_torch as ops

pytestmark = not_emulated

POOLERS = {
    "roi_align": lambda maps, rois: ops.roi_align(maps, rois, 5, 1.0, 2),
    "roi_align max": lambda maps, rois: ops.roi_align(maps, rois, 5, 1.0, 2, mode="max"),
    "roi_pool": lambda maps, rois: ops.roi_pool(maps, rois, 5),
    "roi_align_rotated": lambda maps, rois: ops.roi_align_rotated(maps, TURNED[: len(rois)], 5),
}
TURNED = turned(random_rois(300, 1, 30))


@pytest.mark.parametrize(
    "name, route, channels, layout",
    [
        *((name, "band", 32, "contiguous") for name in POOLERS),
        *((name, "in place", 32, "channels_last") for name in POOLERS),
        ("roi_align", "narrow", 3, "channels_last"),
    ],
)
def test_forward(name, route, channels, layout):
    maps = laid_out(torch.randn(1, channels, 30, 30), layout)
    rois = random_rois(1 if route == "in place" else 300, 1, 30)
    rois[0, 1:] = torch.tensor([1, 2, 25, 28])

    def by_planes():
        return torch.cat([POOLERS[name](plane.contiguous(), rois) for plane in maps.split(1, 1)], 1)

    assert routes_of(lambda: POOLERS[name](maps, rois)) == {route}
    assert routes_of(by_planes) == {"plane"}
    assert_same(POOLERS[name](maps, rois), by_planes())


@pytest.mark.parametrize("name", ["roi_align", "roi_align_rotated"])
def test_backward(name):
    rois, gradients = random_rois(300, 1, 30), []
    for channels, route in ((32, "band"), (1, "plane")):
        maps = torch.zeros(1, channels, 30, 30, requires_grad=True)
        assert routes_of(POOLERS[name](maps, rois).sum().backward) == {route}
        gradients.append(maps.grad[0, -1])
    assert_same(*gradients)
