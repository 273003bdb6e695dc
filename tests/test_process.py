"""Forks, peak memory, address-space limits and recycling, each in a process of its own."""

import sys

import pytest
from support import output_of, run_python

pytestmark = [pytest.mark.slow, pytest.mark.skipif(sys.platform != "linux", reason="Linux only")]

FORK = """
import multiprocessing, torch

def work():
    from samples import all_samples, results_and_gradients
    from detops_torch._check.samples import MODEL
    samples = all_samples("cpu", sizes=MODEL, channels=32, count=200, image=(200, 300))
    results = [r for sample in samples.values() for r in results_and_gradients(sample)]
    return [float(r.numpy().astype(float).mean()) for r in results], torch.get_num_threads()

torch.set_num_threads(2)
expected = work()
with multiprocessing.get_context("fork").Pool(1) as pool:
    torch.testing.assert_close(pool.apply_async(work).get(timeout=100), expected)
torch.testing.assert_close(work(), expected)
"""


def test_every_operator_runs_in_a_forked_child_on_all_threads():
    output_of(run_python("-c", FORK, PYTHONPATH="tests"))


IMPORT_AFTER_FORK = """
import multiprocessing, os, sys, torch
from concurrent.futures import ThreadPoolExecutor

def work(boxes):
    open("/proc/self/comm", "w").write("worker (1) of 2")
    import detops_torch
    torch.set_num_threads(2)
    boxes = torch.tensor(boxes)
    before = len(os.listdir("/proc/self/task"))
    overlaps = detops_torch.box_iou(boxes, boxes)
    new_threads = len(os.listdir("/proc/self/task")) - before
    with ThreadPoolExecutor(3) as callers:
        assert all(callers.map(lambda b: detops_torch.box_iou(b, b).shape, [boxes] * 1000))
    return overlaps[-1].tolist(), new_threads

def work_in_child(method, boxes):
    with multiprocessing.get_context(method).Pool(1) as pool:
        return pool.apply_async(work, [boxes]).get(timeout=100)

if __name__ == "__main__":
    torch.set_num_threads(2)
    boxes = torch.rand(999, 999).exp()[:, :4].cumsum(1).tolist()
    overlaps, new_threads = work_in_child(sys.argv[1], boxes)
    assert new_threads == 1 and overlaps == work(boxes)[0]
"""


@pytest.mark.parametrize("method", ["fork", "forkserver"])
def test_a_child_that_imports_detops_itself_has_all_threads(method, tmp_path):
    (tmp_path / "main.py").write_text(IMPORT_AFTER_FORK)
    output_of(run_python(tmp_path / "main.py", method, PYTHONPATH="."))


BROADCAST = """
import re, torch
from samples import all_samples, leaves, with_gradients

def peak_of(call):
    def read(field):
        return int(re.search(field + r":\\s+(\\d+)", open("/proc/self/status").read())[1]) << 10
    open("/proc/self/clear_refs", "w").write("5")
    before, result = read("VmRSS"), call()
    return result, read("VmHWM") - before

tried = 0
torch.ones(1, requires_grad=True).backward(torch.ones(1))  # the first one imports much
for name, sample in all_samples("cpu", count=1500, batch=1, instances=1).items():
    first, second = leaves(sample.tensors)[0], leaves(sample.tensors)[-1]
    if first.shape != second.shape or first.dim() != 2 or len(sample.tensors) != 2:
        continue
    interleaved = first.view(500, 1, 3, -1), second.view(500, 3, -1)
    for pair in [(first[:, None], second), interleaved]:
        tensors, inputs = with_gradients(sample._replace(tensors=list(pair)))
        try:
            result, peak = peak_of(lambda: sample.call(*tensors))
        except RuntimeError as error:
            assert "expected" in str(error)  # it does not broadcast
            continue
        tried, size = tried + 1, max(result.nbytes, 1500 * 1500 * 4)
        assert peak < 1.4 * size, (name, peak / size)
        if inputs:
            grad = torch.ones_like(result)
            peak = peak_of(lambda: torch.autograd.grad(result, inputs, grad))[1]
            assert peak < 1.4 * size, (name, "backward", peak / size)
    if sample.function.__name__.endswith("iou_loss"):
        expanded = torch.broadcast_tensors(first[:, None], second)
        assert peak_of(lambda: sample.call(*expanded))[1] < 1.4 * size, (name, "expanded")
print(tried)
"""


def test_a_broadcast_takes_the_memory_of_its_result():
    settings = {"DETOPS_RECYCLE_MB": "0", "MALLOC_MMAP_THRESHOLD_": "65536"}
    assert int(output_of(run_python("-c", BROADCAST, PYTHONPATH="tests", **settings))) >= 24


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


@pytest.mark.parametrize("large, kept", [(1, 400), (2, 500)])
def test_a_large_block_displaces_only_those_that_are_not_in_use(large, kept):
    script = f"""
outputs = [output(40) for _ in range(10)]
del outputs
for _ in range({large}):
    output(300)
print(kept_of(0, 0))
"""
    assert abs(int(output_of(run_blocks(script))) - kept) <= 1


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
