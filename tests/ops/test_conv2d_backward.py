"""The gradients of the convolution, against torch's in float64. Each route is forced in turn."""

import contextlib
import random

import pytest
import torch
from convolutions import error_of, every_layout, every_route, has_strides_of, is_timed, random_layer
from support import (
    INF,
    LAYOUTS,
    NAN,
    assert_same,
    for_each_seed,
    laid_out,
    not_emulated,
    routes_of,
    threads,
)
from torch.nn import functional
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from detops_torch import conv2d, install

pytestmark = not_emulated
ALL = True, True, True


def by_route(route, grad, input, weight, stride=1, padding=1, dilation=1, wanted=ALL):
    window = stride, padding, dilation
    return torch.ops.detops._conv2d_backward_by_route(grad, input, weight, *window, wanted, route)


def by_torch(grad, input, weight, stride=(1,), padding=(1,), dilation=(1,)):
    options = stride, padding, dilation, False, [0, 0], 1, ALL
    return torch.ops.aten.convolution_backward(grad, input, weight, weight.shape[:1], *options)


def exactly(grad, input, weight, *window):
    return by_torch(grad.double(), input.double(), weight.double(), *window)


def layer(batch, channels, outputs, height, width, layout=LAYOUTS[0], kernel=3):
    """The output's gradient, the input and the weights."""
    sizes = (batch, outputs, height, width), (batch, channels, height, width)
    maps = (laid_out(torch.randn(size), layout) for size in sizes)
    return *maps, torch.randn(outputs, channels, kernel, kernel)


@every_route
def test_random_shapes_and_strides(route):
    def check():
        input, weight, *window = random_layer(route)
        grad = laid_out(
            torch.randn_like(functional.conv2d(input, weight, None, *window)),
            random.choice(LAYOUTS),
        )
        wanted = random.choice([ALL, ALL, (True, False, False), (False, True, False)])
        arguments = grad, input, weight, *window
        found = by_route(route, *arguments, wanted)
        assert found[1] is not None or not wanted[1]
        public = torch.ops.detops._conv2d_backward(*arguments, *wanted)
        for i, (torchs, expected) in enumerate(zip(by_torch(*arguments), exactly(*arguments))):
            if not wanted[i]:
                assert found[i] is None and public[i].numel() == 0
                continue
            for actual in (public[i], found[i])[: 1 + (found[i] is not None)]:
                assert actual.shape == expected.shape and has_strides_of(actual, torchs)
                assert error_of(actual, expected) < (5e-6 if actual.numel() > 30 else 1e-3)

    for_each_seed(check, weight=6)


@every_route
@every_layout
@pytest.mark.parametrize(
    "shape",
    [(1, 600, 70, 9, 9), (1, 256, 256, 60, 70), (2, 32, 32, 200, 272), (90, 40, 24, 7, 7)],
    ids=str,
)
def test_error_and_the_same_bits_for_any_number_of_threads(route, layout, shape):
    grad, input, weight = layer(*shape, layout)
    grad, input, results = grad + 0.5, input.relu(), []  # so that the sums grow with the map
    for count in (1, 2, 3, 7, 16):
        with threads(count):
            results.append(by_route(route, grad, input, weight))
        assert_close(results[-1], results[0], rtol=0, atol=0)
    for actual, expected in zip(results[0], exactly(grad, input, weight)):
        assert error_of(actual, expected) < 5e-6


@every_route
@every_layout
@pytest.mark.parametrize("odd", [NAN, INF])
@pytest.mark.parametrize("which", range(3), ids=["grad", "input", "weight"])
@pytest.mark.parametrize("share", [1, 0.01, 0], ids=["dense", "sparse", "zero"])
def test_values_that_are_not_finite_reach_what_they_reach_in_torch(
    route, layout, odd, which, share
):
    def check():
        tensors = layer(2, 20, 24, 19, 23, layout)
        tensors[0].mul_(torch.rand(2, 1, 19, 23) < share)
        place = [
            random.choice([0, size - 1, random.randrange(size)]) for size in tensors[which].shape
        ]
        tensors[which][tuple(place)] = odd
        for actual, expected in zip(by_route(route, *tensors), by_torch(*tensors)):
            if actual is not None:  # or else it is all left to torch
                assert_close(actual, expected, rtol=1e-3, atol=1e-3, equal_nan=True)

    for_each_seed(check)


@every_layout
@pytest.mark.parametrize("which", range(2), ids=["grad", "input"])
@pytest.mark.parametrize("huge", [4e2, 1e4, 1e8, 1e20])
def test_a_huge_corner_moves_no_tap_that_does_not_meet_it(layout, which, huge):
    tensors = layer(1, 20, 24, 19, 23, layout)
    usual = by_torch(*tensors)[1]
    tensors[which][0, :, 0, 0] = huge
    moved, tap = by_route("winograd", *tensors)[1] - usual, 2 * which
    assert max(moved[:, :, tap].abs().max(), moved[..., tap].abs().max()) < 1e-3 * usual.std()


@pytest.mark.parametrize("huge", [1e2, 3e2, 1e3, 1e4, 1e8])
def test_a_huge_value_under_a_masked_loss_stays_out_of_the_weights_gradient(huge):
    grad, input, weight = layer(1, 64, 64, 60, 60)
    input[0, :, 21, 21], grad[0, :, 20:23, 20:23] = huge, 0
    assert (
        error_of(by_route("winograd", grad, input, weight)[1], exactly(grad, input, weight)[1])
        < 5e-6
    )


@every_route
@every_layout
@pytest.mark.parametrize("strides", [(1, 1, 1, 1), (1, 2, 1, 1), (2, 1, 1, 2)], ids=str)
def test_weights_that_overlap_in_memory(route, layout, strides):
    grad, input, weight = layer(1, 20, 24, 19, 23, layout)
    weight = weight.as_strided(weight.shape, strides)
    for actual, expected in zip(
        by_route(route, grad, input, weight), exactly(grad, input, weight.contiguous())
    ):
        assert error_of(actual, expected) < 5e-6


def test_a_transposed_weight_with_one_output():
    grad, input, _ = layer(1, 64, 1, 20, 20)
    arguments = grad, input, torch.randn(64, 1).t()[:, :, None, None], [1], [0], [1]
    assert error_of(by_route("direct", *arguments)[0], exactly(*arguments)[0]) < 5e-6


@every_layout
@pytest.mark.parametrize("share", [0, 0.002, 0.05])
def test_the_gradient_behind_a_sampler(layout, share):
    grad, input, weight = layer(2, 32, 48, 61, 90, layout)
    grad *= (torch.rand(2, 1, 61, 90) < share) * 10 ** (4 * torch.rand(2, 1, 61, 90))
    for actual, expected in zip(
        by_route("winograd", grad, input, weight), exactly(grad, input, weight)
    ):
        assert error_of(actual, expected) < 5e-6
        assert_same(actual == 0, expected == 0)


@pytest.mark.skipif(not is_timed, reason="this instruction set keeps to torch's convolution")
def test_install_and_conv2d_reach_the_kernels():
    grad, input, weight = layer(1, 64, 64, 60, 60)
    leaves = input.requires_grad_(), weight.requires_grad_()
    expected = by_torch(grad, input.detach(), weight.detach())[:2]
    for convolve, switch in (conv2d, contextlib.nullcontext), (functional.conv2d, install):
        output = convolve(input, weight, padding=1)

        def backward(output=output):
            return torch.autograd.grad(output, leaves, grad, retain_graph=True)

        with switch():
            assert routes_of(backward) == {"Winograd"}
            assert all(error_of(*pair) < 5e-6 for pair in zip(backward(), expected))


def penalty_gradients(convolve, *leaves):
    gradients = torch.autograd.grad(convolve(*leaves).square().sum(), leaves, create_graph=True)
    return torch.autograd.grad(sum(each.square().sum() for each in gradients), leaves)


def checkpointed(convolve, *leaves):
    return torch.autograd.grad(
        checkpoint(convolve, *leaves, use_reentrant=False).square().sum(), leaves
    )


def with_saved_tensor_hooks(convolve, *leaves):
    with torch.autograd.graph.saved_tensors_hooks(torch.Tensor.double, torch.Tensor.float):
        return torch.autograd.grad(convolve(*leaves).square().sum(), leaves)


def per_sample(convolve, input, *weights):
    of_one = torch.func.grad(lambda *args: convolve(*args).square().sum(), (0, 1, 2))
    return torch.func.vmap(of_one, (0, None, None))(input, *weights)


def batched(convolve, *leaves):
    output = convolve(*leaves)
    grads = torch.stack([output.detach(), output.detach().square()])
    return torch.autograd.grad(output, leaves, grads, is_grads_batched=True)


def within_autocast(convolve, *leaves):
    loss = convolve(*leaves).square().sum()
    with torch.autocast("cpu"):
        return torch.autograd.grad(loss, leaves)


def compiled(convolve, *leaves):
    torch.compiler.reset()
    output = torch.compile(convolve, backend="aot_eager", fullgraph=True)(*leaves)
    return torch.autograd.grad(output.square().sum(), leaves)


@pytest.mark.parametrize(
    "way",
    [
        penalty_gradients,
        checkpointed,
        with_saved_tensor_hooks,
        per_sample,
        batched,
        within_autocast,
        compiled,
    ],
)
@pytest.mark.parametrize("side, kernel", [(30, 3), (1, 1)], ids=["maps", "linear"])
def test_other_ways_to_differentiate(way, side, kernel):
    _, input, weight = layer(2, 32, 48, side, side, kernel=kernel)
    leaves = [t.requires_grad_() for t in (input, weight / 17, torch.randn(48))]
    expected = way(lambda *args: functional.conv2d(*args, 1, kernel // 2), *leaves)
    with install():
        installed = way(lambda *args: functional.conv2d(*args, 1, kernel // 2), *leaves)
    for found in installed, way(lambda *args: conv2d(*args, 1, kernel // 2), *leaves):
        for actual, wanted in zip(found, expected):
            assert actual.dtype == wanted.dtype and error_of(actual, wanted) < 1e-5
