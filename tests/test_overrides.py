"""The kernels that install() overrides give the stock result, with its strides and dtypes."""

import functools
import random

import pytest
import torch
import torchvision.ops as tv
from support import (
    FLOATS,
    INF,
    LAYOUTS,
    NAN,
    events_of,
    for_each_seed,
    laid_out,
    output_of,
    random_boxes,
    random_rois,
    routes_of,
    run_python,
)
from torch.nn import functional
from torchvision.ops import boxes as box_ops

from detops_torch import explain, install, jit


def outcome(function, tensors):
    """The results and their gradients, or the error."""
    leaves = [t.detach().requires_grad_(t.is_floating_point() and t.dim() > 2) for t in tensors]
    try:
        results = function(*leaves)
        results = [*results] if isinstance(results, tuple) else [results]
        if results[0].requires_grad:
            weights = torch.arange(results[0].numel()).view(results[0].shape) % 7 - 3
            wanted = [leaf for leaf in leaves if leaf.requires_grad]
            results += torch.autograd.grad(results[0], wanted, weights.to(results[0]))
    except (RuntimeError, ValueError, AssertionError, IndexError) as error:
        return type(error), str(error).partition("\n")[0]
    return results


def assert_as_stock(function, *tensors, tolerance=0.0):
    expected = outcome(function, tensors)
    with install():
        actual = outcome(function, tensors)
    if isinstance(expected, tuple) or isinstance(actual, tuple):
        assert actual == expected
    else:
        options = {"rtol": tolerance, "atol": tolerance, "equal_nan": True, "check_stride": True}
        torch.testing.assert_close(actual, expected, **options)
    return explain().startswith("detops served these")


def spoiled(tensor, share=0.02):
    """Now and then with values that are not finite."""
    if random.random() < 0.6 or not tensor.is_floating_point():
        return tensor
    odd = torch.tensor([NAN, INF, -INF])[torch.randint(3, tensor.shape)].to(tensor)
    return torch.where(torch.rand(tensor.shape) < share, odd, tensor)


def some_dtype():
    return random.choice([torch.float32] * 4 + FLOATS)


def check_many(case, weight=4):
    served = []
    for_each_seed(lambda: served.append(case()), weight)
    assert sum(served) > len(served) / 8


def test_nms():
    def case():
        count, dtype = random.choice([0, 1, 7, 300, 1500]), some_dtype()
        boxes = spoiled(random_boxes(count, 60).round().to(dtype))
        boxes[:2] = boxes[:2].flip(1)
        scores = spoiled((torch.rand(count) * 40).round().to(dtype))
        groups = torch.randint(3, (count,))
        threshold = random.choice([0.3, 0.5, 0.5, 0, 1, -0.1, NAN])
        if random.random() < 0.5:
            return assert_as_stock(lambda *x: tv.batched_nms(*x, threshold), boxes, scores, groups)
        return assert_as_stock(lambda *x: tv.nms(*x, threshold), boxes, scores)

    check_many(case, 8)


@pytest.mark.parametrize("name", ["roi_align", "roi_pool", "ps_roi_align", "ps_roi_pool"])
def test_roi_pooling(name):
    def case():
        dtype, size = some_dtype(), random.choice([(2, 2), (3, 3), (6, 6), (6, 6), (6, 6), (1, 1)])
        maps = spoiled(torch.randn(2, random.choice([36, 72]), 11, 14)).to(dtype)
        rois = random_rois(random.choice([0, 1, 40, 40, 40, 40]), 2, 14).to(dtype)
        if random.random() < 0.3:
            rois[:9] = rois[:9].round()
            rois[:3] = rois[:3, [0, 3, 4, 1, 2]]
        options = [size, random.choice([1.0, 1.0, 0.5, 0.5, 0.3, 0.0])]
        options += [random.choice([-1, 1, 2])] * name.endswith("align")
        options += [random.random() < 0.5] * (name == "roi_align")
        maps, learns = laid_out(maps, random.choice(LAYOUTS)), random.random() < 0.5
        with torch.set_grad_enabled(learns), torch.autocast("cpu", enabled=random.random() < 0.1):
            pool = getattr(tv, name)
            tolerance = 1e-4 if dtype.itemsize > 2 else 2e-2
            return assert_as_stock(lambda x: pool(x, rois, *options), maps, tolerance=tolerance)

    check_many(case, 8)


@pytest.mark.parametrize("index", [2, -1, NAN])
def test_a_batch_index_that_stock_would_read_out_of_bounds_raises(index):
    with install(), pytest.raises(RuntimeError, match="batch index in row 1"):
        tv.roi_align(torch.ones(2, 8, 9, 9), torch.tensor([[0.0] * 5, [index] * 5] * 20), 7)


def test_deform_conv2d():
    def case():
        dtype, groups, offset_groups = some_dtype(), random.choice([1, 2]), random.choice([1, 4])
        stride, padding = random.choice([1, 2]), random.choice([0, 1])
        sides = [(side + 2 * padding - 3) // stride + 1 for side in (12, 13)]
        tensors = [
            spoiled(torch.randn(2, 16, 12, 13), 0.002),
            torch.randn(2, 18 * offset_groups, *sides),
            torch.randn(6, 16 // groups, 3, 3),
            torch.randn(random.choice([(6,), (6,), (1, 6, 1, 1), (5,)])),
            torch.rand(2, 9 * offset_groups, *sides),
        ][: random.choice([3, 4, 5])]
        tensors = [laid_out(t, random.choice(LAYOUTS)) if t.dim() == 4 else t for t in tensors]

        def convolve(*given):
            return tv.deform_conv2d(
                *given[:4], stride=stride, padding=padding, mask=(*given, None, None)[4]
            )

        convolve = torch.autocast("cpu", enabled=random.random() < 0.2)(convolve)
        return assert_as_stock(convolve, *(t.to(dtype) for t in tensors), tolerance=1e-3)

    check_many(case)


def test_max_pool2d():
    def case():
        shape = random.choice([(2, 40, 90, 71), (1, 1, 800, 633), (3, 400, 470), (2, 3, 130, 99)])
        maps = spoiled((torch.randn(shape) * 3).round(), random.choice([0.001, 0.5]))
        maps = laid_out(
            maps.to(random.choice([*FLOATS, torch.float32, torch.int32])), random.choice(LAYOUTS)
        )
        kernel = random.choice([2, 3, (3,), (2, 5), (1, 40)])
        stride, padding = random.choice([(), 1, 2, (3, 2)]), random.choice([0, 0, 1, 1, 2])
        options = kernel, stride, padding, random.choice([1, 1, 2]), random.random() < 0.3, True
        return assert_as_stock(lambda x: functional.max_pool2d(x, *options), maps)

    check_many(case, 4)


def test_convolution():
    def case():
        dims, dtype = random.choice([2, 2, 2, 2, 1]), some_dtype()
        # Mostly 3x3 kernels on large maps, since with AVX2 most other layers here go to torch.
        groups, kernel = random.choice([1] * 7 + [2]), random.choice([1, 3, 3, 3, 3, 5])
        large, small = [(2, 32, 40, 50), (32, 70, 30)], [(1, 32, 5, 5), (9, 32, 1, 1)]
        shape = random.choice(large * 3 + small)
        tensors = [
            spoiled(torch.randn(shape[: len(shape) - 2 + dims]), 1e-4),
            torch.randn(48, 32 // groups, *[kernel] * dims) / 10,
            torch.randn(48),
        ][: random.choice([2, 3])]
        tensors = [
            laid_out(t.to(dtype), random.choice(LAYOUTS)) if t.dim() > 2 else t.to(dtype)
            for t in tensors
        ]
        options = {"stride": random.choice([1, 1, 2]), "padding": random.choice([0, 1, "same"])}
        if dtype == torch.bfloat16 and shape[-2:] == (1, 1):
            # Under a stride, torch's own AVX-512 kernel leaves garbage in the weights' gradient.
            options["stride"] = 1
        convolve = functools.partial(getattr(functional, f"conv{dims}d"), groups=groups, **options)
        return assert_as_stock(convolve, *tensors, tolerance=1e-3)

    check_many(case, 8)


def test_a_trace_reaches_the_convolution():
    layer, maps = torch.nn.Conv2d(32, 32, 3), torch.randn(1, 32, 60, 60)
    traced = jit.trace(layer, maps)
    with install():
        assert routes_of(lambda: traced(maps)) == {"Winograd"}


def test_other_functions():
    def case():
        dtype = some_dtype()
        boxes = [spoiled(random_boxes(n, 20).round()).to(dtype) for n in (random.choice([0, 9]), 5)]
        logits = spoiled(torch.randn(2, 30, 4) * 5).to(dtype)
        targets = laid_out(torch.rand(2, 30, 4).round().to(dtype), random.choice(LAYOUTS))
        options = random.choice([0.25, -1, 2]), random.choice([2, 1, 0.5])
        options += (random.choice(["none", "sum", "mean", "all"]),)
        masks = (torch.rand(random.choice([0, 4]), 9, 7) < 0.05).to(random.choice([bool, dtype]))
        assert_as_stock(box_ops.masks_to_boxes, masks)
        assert_as_stock(
            lambda x: tv.sigmoid_focal_loss(x, targets, *options), logits, tolerance=1e-4
        )
        return assert_as_stock(tv.box_iou, *boxes, tolerance=1e-6)

    check_many(case)


def test_backward_runs_on_detops_too():
    maps = torch.randn(1, 16, 200, 200, requires_grad=True)

    def train():
        pooled = tv.roi_align(functional.max_pool2d(maps, 2), random_rois(50, 1, 99), 7)
        weight = torch.ones(16, 16, 3, 3)
        tv.deform_conv2d(pooled, torch.zeros(50, 18, 5, 5), weight).sum().backward()

    with install():
        names = {
            f"detops::_{name}_backward" for name in ("max_pool2d", "roi_align", "deform_conv2d")
        }
        assert names <= events_of(train)


@pytest.mark.slow
def test_uninstalling_restores_the_dispatcher_and_a_users_kernel_stays():
    script = """
import warnings, torch, torchvision, detops_torch
names = "torchvision::nms", "torchvision::_roi_align_backward", "aten::max_pool2d_with_indices"
state = lambda: [*map(torch._C._dispatch_dump, names)]
before = state()
with warnings.catch_warnings(), detops_torch.install():
    warnings.simplefilter("error")
    assert all(old != new for old, new in zip(before, state()))
assert state() == before
print("quiet", file=__import__("sys").stderr)

library = torch.library.Library("torchvision", "IMPL")
library.impl("nms", lambda *_: torch.tensor([7]), "CPU")
detops_torch.install()
assert torchvision.ops.nms(torch.rand(99, 4), torch.rand(99), 0.5).tolist() == [7]

# A backward of the user's keeps the forward kernel stock too.
detops_torch.uninstall()
library.impl("_roi_align_backward", lambda *_: None, "CPU")
detops_torch.install()
torch.ops.torchvision.roi_align(torch.rand(1, 64, 9, 9), torch.zeros(50, 5), 1, 7, 7, 2, False)
assert "roi_align 1" not in detops_torch.explain()
print(detops_torch.explain())
"""
    process = run_python("-c", script)
    assert "leaves torchvision's nms as it is, because its kernel is your own" in output_of(process)
    assert process.stderr.startswith("quiet")
