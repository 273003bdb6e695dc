"""Forks, address-space limits and the recycling of memory, each in a process of its own."""

import sys

import pytest
from support import output_of, run_python

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Linux only")]

FORK = """
import multiprocessing, torch
from support import random_boxes, random_rois
torch.set_num_threads(2)
boxes, scores, ids = random_boxes(4000, 900), torch.rand(4000), torch.randint(20, (4000,))
maps, rois = torch.randn(1, 64, 50, 50), random_rois(400, 1, 50)

def work(_=None):
    import detops_torch as ops
    kept = ops.batched_nms(boxes, scores, ids, 0.5).tolist()
    pooled, overlaps = ops.roi_align(maps, rois, 7), ops.box_iou(boxes, boxes)
    if {torch_too}:
        torch.ones(999, 999).sum()
    return kept, pooled[-1, -1].tolist(), overlaps[7].tolist()

{before}
with multiprocessing.get_context("fork").Pool(2) as pool:
    results = pool.map_async(work, range(2)).get(timeout=100)
print(results == [work()] * 2)
"""


@pytest.mark.parametrize(
    "before", ["work()", "torch.rand(999, 999).exp()"], ids=["our threads", "import after the fork"]
)
def test_a_forked_child_does_not_wait_for_its_parents_threads(before):
    assert (
        output_of(
            run_python(
                "-c", FORK.format(before=before, torch_too=before == "work()"), PYTHONPATH="tests"
            )
        )
        == "True\n"
    )


BLOCKS = """
import resource, torch, detops_torch

def output(megabytes):
    return detops_torch.paste_masks(torch.ones(megabytes, 1, 2, 2), torch.ones(megabytes, 4), 512)

def mapped():
    return int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize() >> 20

def kept_of(count, megabytes):
    outputs = [output(megabytes) for _ in range(count)]
    del outputs
    before = mapped()
    detops_torch.empty_cache()
    return before - mapped()

def allow(megabytes):
    resource.setrlimit(resource.RLIMIT_AS, ((mapped() + megabytes) << 20, resource.RLIM_INFINITY))

kept_of(1, 8)  # starts the threads
"""


def run_blocks(script, setting=""):
    return run_python("-c", BLOCKS + script, DETOPS_RECYCLE_MB=setting)


@pytest.mark.parametrize("setting, kept", [("", 480), ("100", 80), ("0", 0), ("9" * 19, 600)])
def test_idle_blocks_stay_under_the_cap(setting, kept):
    process = run_blocks("print(kept_of(15, 40))", setting)
    assert abs(int(output_of(process)) - kept) <= 1 and process.stderr == ""


@pytest.mark.parametrize("setting", ["1G", "abc", "-1"])
def test_a_misspelt_cap_is_named(setting):
    process = run_blocks("print(kept_of(15, 40))", setting)
    assert abs(int(output_of(process)) - 480) <= 1
    assert process.stderr.count(f"detops ignores DETOPS_RECYCLE_MB={setting}: expected") == 1


def test_idle_blocks_give_way_under_a_limit():
    script = """
allow(620)
outputs = [output(40) for _ in range(12)]
del outputs
print(len({allocation}))
"""
    assert output_of(run_blocks(script.format(allocation="output(300)"), "512")) == "300\n"
    # torch cannot ask for our blocks, so by default few are kept under a limit.
    assert output_of(run_blocks(script.format(allocation="torch.ones(300, 512, 512)"))) == "300\n"


@pytest.mark.parametrize("megabytes", [4.1, 5, 9, 41])
def test_an_output_holds_little_more_than_its_data(megabytes):
    script = f"""
spare = [output(size) for size in (6, 8, 12, 56)]
del spare
one = torch.ones(1, 1, 1, 1)
held = detops_torch.roi_align(one, torch.zeros(int({megabytes} * 64), 5), 64)
for line in open("/proc/self/maps"):
    start, end = (int(address, 16) for address in line.split()[0].split("-"))
    if start <= held.data_ptr() < end:
        print((end - start) / held.nbytes)
"""
    assert 1 <= float(output_of(run_blocks(script))) <= 1.25


def test_masks_leave_new_pages_alone_and_clear_old_ones():
    script = """
def resident():
    return int(open("/proc/self/statm").read().split()[1]) * resource.getpagesize()

box, size = torch.tensor([[9.0, 9, 40, 40]]), (6000, 6000)
rle = detops_torch.paste_masks_rle(torch.ones(1, 1, 4, 4), box, size)
for paste in [
    lambda: detops_torch.paste_masks(torch.ones(1, 1, 4, 4), box, size),
    lambda: torch.ops.detops._paste_aligned_masks(torch.ones(1, 1, 4, 4), box, *size, 0.5, True),
    lambda: detops_torch.assemble_masks(torch.ones(1, 4, 4), torch.ones(1, 1), box, size),
    lambda: detops_torch.decode_rle(rle),
]:
    detops_torch.empty_cache()
    before = resident()
    masks = paste()
    assert resident() - before < masks.nbytes / 4
    expected, address = masks.clone(), masks.fill_(1).data_ptr()
    del masks
    masks = paste()
    assert masks.data_ptr() == address and masks.equal(expected) and masks.any()
    del masks, expected
"""
    output_of(run_blocks(script))
