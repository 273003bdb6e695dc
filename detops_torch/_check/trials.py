"""What the check does with one operator. Each function runs in a worker, and raises if it fails."""

import contextlib
import functools
import importlib
import inspect
import statistics
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from .sample import Sample, leaves, results_and_gradients, with_gradients
from .samples import MODEL, all_samples

# A dtype, and whether maps are channels_last.
FORMATS = {
    "float32": (torch.float32, False),
    "channels_last": (torch.float32, True),
    "float16": (torch.float16, False),
    "bfloat16 channels_last": (torch.bfloat16, True),
}
# Each is a fraction of the largest value in a tensor.
_TOLERANCE = {torch.float32: 1e-4, torch.float16: 4e-3, torch.bfloat16: 3e-2}


class Mismatch(Exception):
    """A wrong result, after which the device is still usable."""


@functools.cache
def _samples(device: str, dtype: torch.dtype) -> dict[str, Sample]:
    return all_samples(device, dtype, MODEL, with_rle=True)


def _sample(name: str, device: str, format: str = "float32") -> Sample:
    dtype, channels_last = FORMATS[format]
    sample = _samples(device, dtype)[name].mapped(Tensor.clone)
    return sample.channels_last() if channels_last else sample


def assert_agree(
    results: list[Tensor], references: list[Tensor], exact: bool = False, tolerance: float = 0
) -> None:
    """By default, `tolerance` is that of each tensor's dtype."""
    for i, (actual, expected) in enumerate(zip(results, references, strict=True)):
        actual, expected = actual.cpu(), expected.cpu()
        if (actual.shape, actual.dtype) != (expected.shape, expected.dtype):
            found, wanted = (f"{t.dtype} {list(t.shape)}" for t in (actual, expected))
            raise Mismatch(f"tensor {i} is {found}, not {wanted}")
        slack = 0.0
        if expected.is_floating_point() and expected.numel() > 0 and not (exact and i == 0):
            largest = expected.nan_to_num(0, 0, 0).abs().max().item()
            slack = (tolerance or _TOLERANCE[expected.dtype]) * largest
        wrong = ~torch.isclose(actual, expected, rtol=0, atol=slack, equal_nan=True)
        if wrong.any():
            raise Mismatch(
                f"{wrong.sum():,} of {wrong.numel():,} values differ in tensor {i}; "
                f"the first is {actual[wrong][0]:g}, not {expected[wrong][0]:g}"
            )


def describe(device: str) -> str:
    if device == "cpu":
        return f"the CPU's {torch.ops.detops._instruction_set()} kernels"
    return f"{device} ({torch.cuda.get_device_name(device)})"


def save_reference(name: str, format: str, path: Path) -> None:
    torch.save(results_and_gradients(_sample(name, "cpu", format)), path)


def compare(name: str, device: str, format: str, path: Path) -> str:
    sample = _sample(name, device, format)
    assert_agree(results_and_gradients(sample), torch.load(path), sample.exact)
    return "ok"


def on_side_stream(name: str, device: str) -> str:
    """The inputs arrive late, so a kernel on another stream would read zeros."""
    sample = _sample(name, device)
    expected, late = results_and_gradients(sample), sample.mapped(torch.zeros_like)
    busy = torch.ones(4096, 4096, device=device)
    torch.cuda.synchronize(device)
    with torch.cuda.stream(torch.cuda.Stream(device)):
        for _ in range(500):
            busy.sqrt_()
        for target, source in zip(leaves(late.tensors), leaves(sample.tensors)):
            target.copy_(source)
        actual = results_and_gradients(late)
    torch.cuda.synchronize(device)
    assert_agree(actual, expected)
    return "ok"


def in_graph(name: str, device: str) -> str:
    """The graph is captured on zeros, and replayed on the real inputs."""
    sample = _sample(name, device)
    if sample.data_dependent:
        return "n/a"
    expected, held = results_and_gradients(sample), sample.mapped(torch.zeros_like)
    with torch.cuda.device(device):
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=torch.cuda.Stream()):
            actual = results_and_gradients(held)
        for target, source in zip(leaves(held.tensors), leaves(sample.tensors)):
            target.copy_(source)
        graph.replay()
        assert_agree(actual, expected)
    return "ok"


def _in_torchvision(sample: Sample) -> Sample | None:
    """The same call in torchvision, if that is installed and has the function."""
    with contextlib.suppress(ImportError, RuntimeError, AttributeError, TypeError):
        function = getattr(importlib.import_module("torchvision.ops"), sample.function.__name__)
        inspect.signature(function).bind(*sample.arguments())
        return sample._replace(function=function)
    return None


def _milliseconds(call: Callable[[], Any], device: str) -> float:
    """The median of the calls that fit in a tenth of a second, each waited for."""

    def seconds() -> float:
        start = time.perf_counter()
        call()
        if device != "cpu":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    # The first call may load kernels. On a CPU, a slow one is not worth repeating for that.
    first = seconds()
    times = [first if device == "cpu" and first > 0.5 else seconds()]
    while sum(times) < 0.1:
        times.append(seconds())
    return 1000 * statistics.median(times)


def timing(name: str, device: str, backward: bool) -> str:
    def call_of(sample: Sample) -> Callable[[], Any]:
        if not backward:
            return sample.call
        tensors, inputs = with_gradients(sample)
        result = leaves(sample.call(*tensors))[0]
        grad = torch.rand_like(result)
        return lambda: torch.autograd.grad(result, inputs, grad, retain_graph=True)

    sample = _sample(name, device)
    if backward and not sample.differentiable:
        return ""
    ours = _milliseconds(call_of(sample), device)
    if peer := _in_torchvision(sample):
        with contextlib.suppress(RuntimeError):  # it may lack kernels for this device
            return f"{ours:.3f} ({_milliseconds(call_of(peer), device) / ours:.1f}x)"
    return f"{ours:.3f}"
