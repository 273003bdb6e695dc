"""Huge tensors, scratch memory, failed allocations, threads and worker processes."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
import torchvision
from samples import all_samples, results_and_gradients
from support import (
    assert_near,
    assert_same,
    assert_values_and_gradients_near,
    output_of,
    random_boxes,
    random_rois,
    routes_of,
    run_python,
    threads,
    turned,
    value_and_gradient,
)

import detops_torch as ops

MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
huge = pytest.mark.skipif(MEMORY < 15 << 30, reason="needs 16 GB of memory")

POOL_MAXIMA = ops.roi_pool, torchvision.ops.roi_pool
POOLERS = {
    "roi_align": lambda x, rois, size: ops.roi_align(x, rois, size, 1.0, 1),
    "roi_pool": ops.roi_pool,
    "ps_roi_align": lambda x, rois, size: ops.ps_roi_align(x, rois, 1),
    "roi_align_rotated": lambda x, rois, size: ops.roi_align_rotated(
        x, rois[:, [0, 3, 4, 3, 4, 4]], size
    ),
    "crop_and_resize": lambda x, rois, size: ops.crop_and_resize(
        x.movedim(1, 3), rois[:, 1:] / 600, rois[:, 0].long(), size
    ),
}


@huge
@pytest.mark.slow
@pytest.mark.parametrize("name", POOLERS)
def test_input_past_2_to_the_31(device, name):
    maps = torch.empty(257, 32, 512, 512, dtype=torch.bfloat16, device=device)
    maps[-1].normal_()
    rois = random_rois(50, 1, 500).to(device)
    last = rois + torch.tensor([256, 0, 0, 0, 0], device=device)
    expected = value_and_gradient(lambda x: POOLERS[name](x, rois, 3), maps[-1:])
    assert_same(POOLERS[name](maps, last, 3), expected[0])
    if name != "roi_pool":  # whose float32 sums would take twice the memory
        gradient = value_and_gradient(lambda x: POOLERS[name](x, last, 3), maps)[1]
        assert_same(gradient[-1:], expected[1])


@huge
@pytest.mark.slow
@pytest.mark.parametrize("name", ["roi_align", "roi_pool"])
def test_output_past_2_to_the_31(device, name):
    maps = torch.randn(1, 256, 9, 9).to(device, torch.bfloat16)
    rois = random_rois(2049, 1, 9).to(device)
    assert_same(POOLERS[name](maps, rois, 64)[-1:], POOLERS[name](maps, rois[-1:], 64))


@huge
@pytest.mark.slow
def test_other_operators_past_2_to_the_31(device):
    maps = torch.zeros(2049, 1, 1024, 1024, dtype=torch.uint8, device=device)
    maps[-1].random_()
    values, indices = ops.max_pool_with_indices(maps, [2, 2], [64, 64])
    assert_same(values[-1:], ops.max_pool(maps[-1:], [2, 2], [64, 64]))
    assert_same(maps.flatten()[indices[-1]], values[-1])
    del maps
    masks, boxes = torch.rand(2049, 1, 7, 7).to(device), random_boxes(2049, 1000).to(device)
    pasted = ops.paste_masks(masks, boxes, 1024, threshold=0.5)
    assert_same(pasted[-1:], ops.paste_masks(masks[-1:], boxes[-1:], 1024, threshold=0.5))
    del pasted
    boxes = random_boxes(46_400).to(device)
    assert_near(ops.box_iou(boxes, boxes)[-1:], ops.box_iou(boxes[-1:], boxes))


def peak_scratch(call):
    """Of the memory that comes from torch's allocator."""
    with torch.profiler.profile(profile_memory=True) as profile:
        result = call()
    events = [e for e in profile.profiler.kineto_results.events() if e.name() == "[memory]"]
    live, peak = [], 0
    for change in (e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())):
        if change > 0:
            live.append(change)
        elif -change in live:  # the garbage collector may free what an earlier profile saw
            live.remove(-change)
        peak = max(peak, sum(live))
    return peak - result.nbytes


@threads(2)
def test_scratch_is_bounded():
    maps, rois = torch.randn(1, 256, 100, 136), random_rois(300, 1, 136)
    assert 0 < peak_scratch(lambda: ops.roi_align(maps, rois, 7)) < maps.nbytes
    boxes, scores = random_boxes(400_000, 20_000), torch.rand(400_000)
    assert 0 < peak_scratch(lambda: ops.nms(boxes, scores, 0.5)) < 100 * len(boxes)
    tall, wide = torch.zeros(1, 1, 65_536, 1), torch.tensor([[0, 0, 2048.0, 1]])
    assert 0 < peak_scratch(lambda: ops.heatmaps_to_keypoints(tall, wide)[0]) < 1 << 20


@pytest.mark.slow
def test_masks_of_a_large_image_become_rle_in_little_memory():
    script = """
import resource, torch, detops_torch
corners = torch.rand(300, 2) * 2000
arguments = torch.rand(300, 1, 28, 28), torch.cat([corners, corners + 1500], 1), (3000, 4000)
before = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
assert len(detops_torch.paste_masks_rle(*arguments)) == 300
print(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss - before)
"""
    assert int(output_of(run_python("-c", script))) < 100 << 10


def whole_map(side, count=1):
    return torch.tensor([[0, 0, 0, side - 1.0, side - 1]]).repeat(count, 1)


LARGE_BOXES = {
    "roi_align": lambda x, side: ops.roi_align(x, whole_map(side, 30), 7, 1.0, 2),
    "roi_align adaptive": lambda x, side: ops.roi_align(x, whole_map(side), 7),
    "roi_align max": lambda x, side: ops.roi_align(x, whole_map(side), 7, 1.0, 2, mode="max"),
    "roi_align to many bins": lambda x, side: ops.roi_align(x, whole_map(side), 1200, 1.0, 1),
    "roi_pool": lambda x, side: ops.roi_pool(x, whole_map(side, 3), 7),
    "roi_align_rotated": lambda x, side: ops.roi_align_rotated(
        x, torch.tensor([[0, side / 2, side / 2, side, side, 30]]), 7, 1.0, 2
    ),
    "ps_roi_pool": lambda x, side: ops.ps_roi_pool(x, whole_map(side), 1),
    "crop_and_resize": lambda x, side: ops.crop_and_resize(
        x.movedim(1, 3), torch.tensor([[0.0, 0, 1, 1]]), torch.tensor([0]), 7
    ),
}


@pytest.mark.parametrize("name", LARGE_BOXES)
@threads(1)
def test_scratch_does_not_follow_the_box(name):
    maps = torch.rand(1, 5, 2100, 2100, requires_grad=True)
    output = LARGE_BOXES[name](maps, 2100)
    assert peak_scratch(lambda: LARGE_BOXES[name](maps.detach(), 2100)) <= 64 << 20
    grad = torch.ones_like(output)
    assert peak_scratch(lambda: torch.autograd.grad(output, maps, grad)[0]) <= 64 << 20


@pytest.mark.parametrize("name", ["roi_align", "roi_pool", "roi_align_rotated"])
def test_boxes_too_large_for_a_band_keep_their_values(name):
    maps = torch.randn(1, 16, 1100, 1100)
    rois = torch.cat([whole_map(1100), random_rois(1200, 1, 60)])
    rois = turned(rois) if "rotated" in name else rois
    options = [7] if name == "roi_pool" else [7, 1.0, 2]

    def pool(x):
        return getattr(ops, name)(x, rois, *options)

    assert routes_of(lambda: pool(maps)) == {"band", "plane"}
    together = value_and_gradient(pool, maps)
    # One channel needs no band, and in backward no cutting into rows.
    alone = value_and_gradient(lambda x: torch.cat([*map(pool, x.split(1, 1))], 1), maps)
    torch.testing.assert_close(together, alone, rtol=0, atol=0)


def test_position_sensitive_gradient_of_a_large_map():
    maps, rois = torch.randn(1, 8, 1100, 1100), random_rois(6, 1, 1000).round().clamp(0, 1000)
    assert_values_and_gradients_near(
        lambda x: ops.ps_roi_align(x, rois, 2, 1.0, 2),
        lambda x: torchvision.ops.ps_roi_align(x, rois, 2, 1.0, 2),
        maps,
    )


def test_maxima_of_a_map_too_large_for_scratch():
    maps = torch.randn(1, 2, 3000, 3000).contiguous(memory_format=torch.channels_last)
    rois = random_rois(6, 1, 3000)
    results = [value_and_gradient(lambda x, f=f: f(x, rois, 3), maps) for f in POOL_MAXIMA]
    torch.testing.assert_close(*results)


def test_limits_are_refused_and_failed_allocations_raise():
    one, rois = torch.ones(1), torch.zeros(1, 5)
    with pytest.raises(RuntimeError, match="sides of at most 16777216"):
        ops.roi_align(one.expand(1, 1, 1, 2**24 + 1), rois, 1)
    with pytest.raises(RuntimeError, match="at most 1073741824 candidates"):
        ops.nms(one.expand(2**31, 4), one.expand(2**31), 0.5)
    with pytest.raises(RuntimeError, match="allocate memory"):
        ops.roi_align(one.expand(1, 1, 4, 4), rois, 2**24)


def everything(count):
    return [
        results_and_gradients(s) for s in all_samples("cpu", count=count, side=30, batch=2).values()
    ]


def test_calls_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(everything, [100, 200] * 4))
    torch.testing.assert_close(results, [everything(100), everything(200)] * 4, rtol=0, atol=0)


def test_64_threads_give_the_bits_of_one():
    samples = all_samples("cpu", count=1500, side=150, batch=2)
    del samples["deform_conv2d"], samples["conv2d-silu"]  # in part, these are torch's
    results = []
    for count in (1, 64):
        with threads(count):
            results.append([results_and_gradients(sample) for sample in samples.values()])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def forward_only(count):
    return [sample.call() for sample in all_samples("cpu", count=count, side=30, batch=2).values()]


@pytest.mark.slow
@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_data_loader_workers(start):
    expected = [forward_only(100), forward_only(200)]  # so the parent's threads exist at the fork
    loader = torch.utils.data.DataLoader(
        [100, 200],
        None,
        num_workers=2,
        collate_fn=forward_only,
        multiprocessing_context=start,
        timeout=120,
    )
    torch.testing.assert_close(list(loader), expected)


def test_large_outputs_never_share_memory():
    maps, rois = torch.randn(1, 64, 9, 9), random_rois(700, 1, 9)
    first = ops.roi_align(maps, rois, 7)
    expected = first.clone()
    for _ in range(3):
        assert_same(ops.roi_align(-maps, rois, 7), -expected)  # in a block that was just freed
    assert_same(first.resize_(2 * len(rois), 64, 7, 7)[: len(rois)], expected)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_streamed_outputs_equal_the_others(dtype):
    maps, rois = torch.randn(1, 256, 180, 190).to(dtype), random_rois(700, 1, 190)
    results = [
        value_and_gradient(
            lambda x: ops.roi_align(x, rois, 7, 1.0, 2), maps.contiguous(memory_format=layout)
        )
        for layout in (torch.contiguous_format, torch.channels_last)
    ]
    torch.testing.assert_close(*results, rtol=0, atol=0)
