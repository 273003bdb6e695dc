"""Each of the CPU's ways to pool is really taken, and gives the same bits. See Note [Routes]."""

import pytest
import torch
import torchvision.ops as tv
from support import (
    assert_same,
    assert_values_and_gradients_near,
    laid_out,
    not_emulated,
    random_rois,
    routes_of,
    threads,
    turned,
    value_and_gradient,
)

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


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16, torch.uint8])
@pytest.mark.parametrize("name", ["align", "max", "pool", "crop"])
def test_many_tiny_boxes(name, dtype):
    if (name, dtype) == ("max", torch.uint8):
        pytest.skip("takes no integers")
    maps, rois = (torch.rand(3, 2, 9, 11) * 99).to(dtype), random_rois(1100, 3, 12)
    rois[5, 0], rois[6, 2] = -1, torch.nan
    pool = {
        "align": lambda boxes: ops.roi_align(maps, boxes, (2, 3)),
        "max": lambda boxes: ops.roi_align(maps, boxes, (2, 3), mode="max"),
        "pool": lambda boxes: ops.roi_pool(maps, boxes, (2, 3)),
        "crop": lambda boxes: ops.crop_and_resize(
            maps.movedim(1, 3), boxes[:, 1:] / 9, boxes[:, 0].long(), (2, 3), "bilinear", 7
        ),
    }[name]
    assert routes_of(lambda: pool(rois)) == {"unplanned"}
    assert_same(pool(rois), torch.cat([*map(pool, rois.chunk(2))]))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("side", [11, 150])  # many copies of the gradient, and one
def test_gradient_of_many_tiny_boxes(dtype, layout, side):
    maps = laid_out(torch.randn(3, 2, side, side + 2).to(dtype), layout).requires_grad_()
    rois = random_rois(1100, 3, side + 3, torch.promote_types(dtype, torch.float32))
    blank = torch.tensor([[-1, 0, 0, 5, 5], [0, 0, torch.nan, 5, 5]])

    def pool(x):
        return ops.roi_align(x, torch.cat([blank, rois]), (2, 3), 1, 2)[2:]

    assert routes_of(pool(maps).sum().backward) == {"unplanned"}
    assert_values_and_gradients_near(
        pool, lambda x: tv.roi_align(x, rois, (2, 3), 1, 2), maps.detach()
    )
    with threads(1):
        alone = value_and_gradient(pool, maps)[1]
    with threads(5):
        assert_same(value_and_gradient(pool, maps)[1], alone)


@pytest.mark.parametrize("channels", [32, 70, 128, 200])  # whole passes, and blocks after them
def test_channels_last_across_images_and_levels(channels):
    levels = [torch.randn(3, channels, 40 >> i, 36 >> i) for i in range(3)]
    rois = random_rois(60, 3, 40)
    rois[7, 0], rois[9, 1:] = -1, 500

    def pool(layout):
        maps = [laid_out(level, layout) for level in levels]
        return ops.multi_scale_roi_align(maps, rois, (3, 2), [1, 0.5, 0.25], 0, False, 8, 1)

    assert_same(pool("channels_last"), pool("contiguous"))


@pytest.mark.parametrize("layout", ["contiguous", "channels_last", "strided"])
@pytest.mark.parametrize(("channels", "count"), [(2, 1500), (40, 2), (70, 200)])
def test_roi_pool_backward_in_one_pass_and_in_two(layout, channels, count):
    maps = torch.randint(6, (2, channels, 12, 13)).float()  # with ties
    maps[maps == 0], maps[0, :, 3, 4], maps[0, :, 4, 4] = -torch.inf, torch.nan, torch.nan
    maps, rois = laid_out(maps, layout), random_rois(count, 2, 14)
    rois[1, 0], grad, raw = -1, torch.randn(count, channels, 2, 3), torch.ops.detops
    argmax = raw._roi_pool_winners(maps, rois, 1.0, 2, 3, "torchvision")
    expected = raw._spread_to_winners(grad, argmax, rois[:, 0], maps.shape, False)
    assert_same(raw._roi_pool_backward(grad, maps, rois, 1.0, "torchvision"), expected)


@pytest.mark.parametrize("pool", [ops.ps_roi_align, ops.ps_roi_pool])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.bfloat16])
@pytest.mark.parametrize(
    ("channels", "size"), [(21, (7, 7)), (8, (3, 3)), (35, (2, 1)), (1, (9, 8))]
)
@pytest.mark.parametrize("count", [3, 900])
def test_position_sensitive_slabs(pool, dtype, channels, size, count):
    maps = torch.randn(3, channels * size[0] * size[1], 40, 45).to(dtype)
    rois = random_rois(count, 2, 30)
    rois[0, 0], rois[1, 3] = -1, torch.nan
    last = laid_out(maps, "channels_last")
    assert routes_of(lambda: pool(last, rois, size)) == ({"slab"} if count > 3 else set())
    results = [value_and_gradient(lambda x: pool(x, rois, size), x) for x in (last, maps)]
    torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)


def test_large_boxes_with_tiny_results_are_planned():
    maps, rois = torch.randn(1, 16, 90, 90, requires_grad=True), random_rois(1100, 1, 90)
    assert routes_of(lambda: ops.roi_align(maps, rois, 1).sum().backward()) == {"band"}


def test_slabs_of_a_large_map_and_of_none():
    maps, rois = torch.randn(1, 50, 300, 300), random_rois(3000, 1, 300)
    last = laid_out(maps, "channels_last")
    assert routes_of(lambda: ops.ps_roi_pool(last, rois, 5)) == {"slab"}
    results = [value_and_gradient(lambda x: ops.ps_roi_pool(x, rois, 5), x) for x in (last, maps)]
    torch.testing.assert_close(*results, rtol=0, atol=0)
    rois[:, 0] = -1
    assert not ops.ps_roi_pool(last[:0], rois, 5).any()
