"""Inputs and comparisons that several test files use."""

import contextlib
import io
import os
import random
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from detops_torch._library import LIBRARY, PACKAGE

ROOT = Path(__file__).resolve().parents[1]
FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
LAYOUTS = ["contiguous", "channels_last", "strided"]
NAN, INF = float("nan"), float("inf")
EMULATOR = ROOT / "build" / "develop" / "libdetops_emulated.so"
EMULATED = "DETOPS_EMULATOR_ORDER" in os.environ

# For pytest: what is worth repeating on each back end.
KERNEL_TESTS = ["tests/ops", "-m", "not slow", "-k", "not opcheck and not script and not fake"]


def extended(*values):
    """A parameter that only `make test-all` runs."""
    return pytest.param(*values, marks=[pytest.mark.slow, pytest.mark.extended])


needs_emulator = pytest.mark.skipif(
    not EMULATOR.exists() or PACKAGE not in LIBRARY.parents,
    reason="needs the emulator that `make test` builds, and the torch that it was built for",
)
not_emulated = pytest.mark.skipif(EMULATED, reason="too large for the emulator, or not a kernel")

_TOLERANCE = {torch.float64: 1e-10, torch.float32: 1e-4, torch.float16: 2e-3, torch.bfloat16: 2e-2}


def laid_out(maps, layout):
    if layout == "strided":
        wide = maps.new_zeros(*maps.shape[:-1], 2 * maps.shape[-1])
        wide[..., ::2] = maps
        return wide[..., ::2]
    if layout == "channels_last":
        return maps.movedim(1, -1).contiguous().movedim(-1, 1)
    return maps.contiguous()


def ramp(device="cpu"):
    return torch.arange(1.0, 17, device=device).view(1, 1, 4, 4)


def random_boxes(count, extent=100.0, sides=(2.0, 60.0), dtype=torch.float32):
    centres = torch.rand(count, 2, dtype=dtype) * extent
    sizes = sides[0] * (sides[1] / sides[0]) ** torch.rand(count, 2, dtype=dtype)
    return torch.cat([centres - sizes / 2, centres + sizes / 2], 1)


def random_rois(count, batch, extent, dtype=torch.float32):
    """From under a pixel to larger than the map, some across its border."""
    boxes = random_boxes(count, extent, (0.3, 1.5 * extent), dtype)
    return torch.cat([torch.randint(batch, (count, 1)).to(dtype), boxes], 1)


def turned(boxes):
    """From [..., (x1, y1, x2, y2)] to [..., (cx, cy, w, h, degrees)], at random angles."""
    lead, low, high = boxes[:, :-4], boxes[:, -4:-2], boxes[:, -2:]
    return torch.cat(
        [lead, (low + high) / 2, high - low, torch.rand_like(low[:, :1]) * 720 - 360], 1
    )


def random_cuboids(count, extent=100.0, sides=(2.0, 60.0), dtype=torch.float32):
    flat, deep = (random_boxes(count, extent, sides, dtype) for _ in range(2))
    return torch.cat([flat[:, :2], deep[:, :1], flat[:, 2:], deep[:, 2:3]], 1)


def random_quads(count, extent=100.0, sides=(2.0, 60.0), dtype=torch.float32):
    """Convex, since their corners lie on an ellipse; in either direction, from any corner."""
    boxes = random_boxes(count, extent, sides, dtype)[:, None]
    steps = (torch.arange(4) + 0.8 * torch.rand(count, 4) + 4 * torch.rand(count, 1)).to(dtype)
    angles = steps * torch.pi / 2 * torch.randn(count, 1).sign()
    rims = torch.stack([angles.cos(), angles.sin()], -1) * (boxes[..., 2:] - boxes[..., :2])
    return ((boxes[..., :2] + boxes[..., 2:] + rims) / 2).flatten(1)


def random_masks(count, height, width):
    """Ellipses, some across the border and some speckled."""
    boxes = random_boxes(count, 1, (0.1, 1.5)).view(count, 1, 1, 2, 2)
    places = torch.cartesian_prod(torch.arange(height) / height, torch.arange(width) / width)
    offsets = (2 * places.view(height, width, 2) - boxes.sum(-2)) / boxes.diff(dim=-2)[..., 0, :]
    speckles = torch.rand(count, height, width) < 0.2 * (torch.rand(count, 1, 1) < 0.3)
    return (offsets.square().sum(-1) < 1) ^ speckles


def assert_near(actual, expected):
    """To the precision of `actual`, against a reference of any dtype and device."""
    tolerance = _TOLERANCE[actual.dtype]
    actual, expected = actual.detach().cpu().double(), expected.detach().cpu().double()
    torch.testing.assert_close(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=True)


def assert_same(actual, expected):
    torch.testing.assert_close(actual.cpu(), expected.cpu(), rtol=0, atol=0, equal_nan=True)


def value_and_gradient(function, input, seed=1):
    """The output, and the input's gradient for a seeded output gradient that every dtype holds."""
    input = input.detach().requires_grad_()
    output = function(input)
    grad = torch.randint(-8, 9, output.shape, generator=torch.Generator().manual_seed(seed)) / 8
    return output.detach(), torch.autograd.grad(output, input, grad.to(output))[0]


@contextlib.contextmanager
def threads(count):
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


def events_of(call):
    """The names in torch's profile of a call."""
    with torch.profiler.profile() as profile:
        call()
    return {event.name for event in profile.events()}


def libraries_run_by(call):
    return {name.partition("::")[0] for name in events_of(call)} & {"detops", "torchvision"}


def saved_bytes(model):
    torch.save(model, file := io.BytesIO())
    return file.getvalue()


def routes_of(call):
    prefix = "detops route: "
    return {name.removeprefix(prefix) for name in events_of(call) if name.startswith(prefix)}


def for_each_seed(check, weight=1):
    for seed in range(weight * int(os.environ.get("DETOPS_SEEDS", 4 if EMULATED else 25))):
        random.seed(seed)
        torch.manual_seed(seed)
        try:
            check()
        except Exception as error:
            raise AssertionError(f"failed with seed {seed}") from error


def run_python(*arguments, prefix=(), cwd=ROOT, **environment):
    return subprocess.run(
        [*prefix, sys.executable, *map(str, arguments)],
        env={**os.environ, **environment},
        cwd=cwd,
        capture_output=True,
        text=True,
    )


def output_of(process):
    assert process.returncode == 0, process.stdout[-4000:] + process.stderr[-4000:]
    return process.stdout


def assert_values_and_gradients_near(ours, reference, input):
    """`reference` runs on the CPU, in at least float32."""
    wide = input.to("cpu", torch.promote_types(input.dtype, torch.float32))
    results = value_and_gradient(ours, input)
    for actual, expected in zip(results, value_and_gradient(reference, wide)):
        assert actual.dtype == input.dtype
        assert_near(actual, expected)
    return results
