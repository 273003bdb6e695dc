"""What only a real GPU can show, and that nvcc has compiled the kernels."""

import importlib.util
import re
import shutil
import subprocess
import warnings
from pathlib import Path

import pytest
import torch
from samples import NAMES, all_samples, leaves, names_where, results_and_gradients
from support import random_boxes, value_and_gradient

import detops_torch
from detops_torch._binding import kernel_library
from detops_torch._library import BUILD, PACKAGE

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
# Their sizes depend on the data, which must come back to the host.
SYNCHRONISING = names_where(lambda sample: sample.data_dependent)
STATIC = [name for name in NAMES if name not in SYNCHRONISING]


@pytest.mark.skipif(
    not (shutil.which("nvcc") and torch.version.cuda), reason="needs nvcc and a CUDA torch"
)
def test_nvcc_compiled_the_kernels():
    assert BUILD["cuda"] and BUILD["cuda_architectures"]


# The kernels of a Mask R-CNN step. Their float64 versions may use more.
MASK_RCNN_KERNELS = [
    "tabulate_kernel",
    "PoolBin<[^,]+, [^,]*(Packed|Strided|Single)",
    "FillBoxSets",
]
MASK_RCNN_KERNELS += ["Interleave", "gather_tiles_kernel", "best_overlaps_kernel", "MatchAnchor"]
MASK_RCNN_KERNELS += ["resident_kernel", "choose_cuts_kernel", "shortlist_kernel", "MakeKeys"]
MASK_RCNN_KERNELS += ["sort_by_counting_kernel", "PlaceInOrder", "overlap_mask_kernel"]
MASK_RCNN_KERNELS += ["resolve_kernel", "PasteColumn"]


@pytest.mark.skipif(
    not (BUILD["cuda"] and importlib.util.find_spec("triton")),
    reason="needs a build with CUDA, and the cuobjdump that comes with triton",
)
def test_mask_rcnn_kernels_use_at_most_64_registers():
    tool = Path(importlib.util.find_spec("triton").origin).parent / "backends/nvidia/bin/cuobjdump"
    usage = subprocess.check_output([tool, "--dump-resource-usage", kernel_library(PACKAGE)])
    usage = subprocess.check_output(["c++filt"], input=usage).decode()
    kernels = re.findall(r"Function (.+):\n +REG:(\d+)", usage)
    for pattern in MASK_RCNN_KERNELS:
        counts = [
            int(n) for name, n in kernels if re.search(pattern, name) and "double" not in name
        ]
        assert counts and max(counts) <= 64, pattern


@needs_gpu
@pytest.mark.parametrize("name", NAMES)
def test_waits_for_its_stream(name, repeatable):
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
    # With so many candidates, nms_padded hands its scratch to torch's sort.
    sample = all_samples("cuda", count=200, candidates=6000, limit=1000)[name]
    graph = torch.cuda.CUDAGraph()
    sample.call()
    with torch.cuda.graph(graph):
        captured = sample.call()
    leaves(sample.tensors)[0].copy_(leaves(sample.tensors)[0].roll(1, 0) * 0.9)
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


@needs_gpu
def test_multiclass_nms_keeps_nothing_per_score():
    boxes = random_boxes(8 * 25_200, 640).view(8, -1, 4).cuda()
    scores = torch.rand(8, 25_200, 80, device="cuda") ** 30
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_allocated()
    kept = detops_torch.multiclass_nms(boxes, scores, 0.5, 300, 0.25)
    assert torch.cuda.max_memory_allocated() - before < scores.nbytes / 10
    expected = detops_torch.multiclass_nms(boxes.cpu(), scores.cpu(), 0.5, 300, 0.25)
    torch.testing.assert_close(kept, expected, check_device=False)


@needs_gpu
def test_writes_past_2_to_the_31():
    pool = detops_torch.roi_align
    if torch.cuda.mem_get_info()[0] < 24 << 30:
        pytest.skip("needs 24 GB")
    image = torch.rand(1, 64, 1024, 1024, device="cuda", dtype=torch.float16)
    rois = torch.tensor([[0, 990, 1000, 1020, 1023.0]], device="cuda")
    expected = value_and_gradient(lambda maps: pool(maps, rois, 2), image)
    rois[0, 0] = 32
    pooled, gradient = value_and_gradient(lambda x: pool(x, rois, 2), image.expand(33, -1, -1, -1))
    torch.testing.assert_close((pooled, gradient[32:]), expected, rtol=0, atol=0)
    assert not gradient[:32].any()

    rois = rois.repeat(2**31 // (64 * 56 * 56) + 2, 1)
    pooled = pool(image.expand(33, -1, -1, -1), rois, 56)
    assert pooled[-1].equal(pooled[0])


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
@pytest.mark.parametrize("name", NAMES)
def test_runs_on_the_device_of_its_tensors(name):
    results = [results_and_gradients(all_samples(f"cuda:{i}")[name]) for i in range(2)]
    torch.testing.assert_close(*results, check_device=False)
