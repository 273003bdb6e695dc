"""Huge tensors, scratch memory, failed allocations, threads and worker processes."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from samples import all_samples, results_and_gradients
from support import assert_near, assert_same, random_boxes, random_rois, threads, value_and_gradient

import detops_torch as ops

MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
huge = pytest.mark.skipif(MEMORY < 15 << 30, reason="needs 16 GB of memory")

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
    changes = torch.tensor([e.nbytes() for e in sorted(events, key=lambda e: e.start_ns())])
    return changes.cumsum(0).max() - result.nbytes


@threads(2)
def test_scratch_is_bounded():
    maps, rois = torch.randn(1, 256, 100, 136), random_rois(300, 1, 136)
    assert 0 < peak_scratch(lambda: ops.roi_align(maps, rois, 7)) < maps.nbytes
    boxes, scores = random_boxes(400_000, 20_000), torch.rand(400_000)
    assert 0 < peak_scratch(lambda: ops.nms(boxes, scores, 0.5)) < 100 * len(boxes)
    tall, wide = torch.zeros(1, 1, 65_536, 1), torch.tensor([[0, 0, 2048.0, 1]])
    assert 0 < peak_scratch(lambda: ops.heatmaps_to_keypoints(tall, wide)[0]) < 1 << 20


def test_limits_are_refused_and_failed_allocations_raise():
    one, rois = torch.ones(1), torch.zeros(1, 5)
    with pytest.raises(RuntimeError, match="sides of at most 16777216"):
        ops.roi_align(one.expand(1, 1, 1, 2**24 + 1), rois, 1)
    with pytest.raises(RuntimeError, match="at most 1073741824 candidates"):
        ops.nms(one.expand(2**31, 4), one.expand(2**31), 0.5)
    with pytest.raises(RuntimeError, match="allocate memory"):
        ops.roi_align(one.expand(1, 1, 4, 4), rois, 2**24)


def everything(count):
    return [results_and_gradients(s) for s in all_samples("cpu", count=count, side=30).values()]


def test_calls_from_several_threads():
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(everything, [100, 200] * 4))
    torch.testing.assert_close(results, [everything(100), everything(200)] * 4, rtol=0, atol=0)


def test_64_threads_give_the_bits_of_one():
    samples = all_samples("cpu", count=1500, side=150).values()
    results = []
    for count in (1, 64):
        with threads(count):
            results.append([results_and_gradients(sample) for sample in samples])
    torch.testing.assert_close(*results, rtol=0, atol=0)


def forward_only(count):
    return [sample.call() for sample in all_samples("cpu", count=count, side=30).values()]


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
