"""What only a real GPU can show, and that nvcc has compiled the kernels."""

import shutil
import warnings

import pytest
import torch
from samples import NAMES, all_samples, leaves, names_where, results_and_gradients
from support import random_boxes

import detops_torch
from detops_torch._library import BUILD

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# Their sizes depend on the data, which must come back to the host.
SYNCHRONISING = names_where(lambda sample: sample.data_dependent)
STATIC = [name for name in NAMES if name not in SYNCHRONISING]


@pytest.mark.skipif(
    not (shutil.which("nvcc") and torch.version.cuda), reason="needs nvcc and a CUDA torch"
)
def test_nvcc_compiled_the_kernels():
    assert BUILD["cuda"] and BUILD["cuda_architectures"]


@needs_gpu
@pytest.mark.parametrize("name", NAMES)
def test_waits_for_its_stream(name):
    sample, stream = all_samples("cuda", count=50)[name], torch.cuda.Stream()
    expected = results_and_gradients(sample)
    late = torch.utils._pytree.tree_map(torch.zeros_like, sample.tensors)
    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        torch.cuda._sleep(20_000_000)
        torch._foreach_copy_(leaves(late), leaves(sample.tensors))
        actual = results_and_gradients(sample._replace(tensors=late))
    stream.synchronize()
    torch.testing.assert_close(actual, expected, rtol=0, atol=0)


@needs_gpu
@pytest.mark.parametrize("name", STATIC)
def test_is_captured_in_a_graph(name):
    sample, graph = all_samples("cuda", count=2000)[name], torch.cuda.CUDAGraph()
    sample.call()
    with torch.cuda.graph(graph):
        captured = sample.call()
    leaves(sample.tensors)[0].mul_(0.9)
    graph.replay()
    torch.testing.assert_close(captured, sample.call(), rtol=0, atol=0)


@needs_gpu
@pytest.mark.parametrize("name", NAMES)
def test_synchronises_at_most_once(name, recwarn, capfd):
    sample = all_samples("cuda", count=50)[name]
    warnings.simplefilter("always")
    torch.cuda.set_sync_debug_mode("warn" if name in SYNCHRONISING else "error")
    try:
        results_and_gradients(sample)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    # Some versions of torch print an operator's warnings instead of raising them in Python.
    reports = capfd.readouterr().err + "".join(str(warning.message) for warning in recwarn)
    assert reports.count("called a synchronizing") == (name in SYNCHRONISING)


@needs_gpu
def test_nms_scratch_is_small():
    boxes, scores = random_boxes(100_000, 10_000).cuda(), torch.rand(100_000).cuda()
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    kept = detops_torch.nms(boxes, scores, 0.5)
    assert torch.cuda.max_memory_allocated() - before < 64 << 20
    assert kept.cpu().equal(detops_torch.nms(boxes.cpu(), scores.cpu(), 0.5))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("name", NAMES)
def test_runs_on_the_device_of_its_tensors(name):
    results = [results_and_gradients(all_samples(f"cuda:{i}")[name]) for i in range(2)]
    torch.testing.assert_close(*results, check_device=False)
