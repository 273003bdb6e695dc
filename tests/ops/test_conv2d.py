"""The fused convolution, against torch's in float64. Each route is forced in turn."""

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

from detops_torch import conv2d, jit

pytestmark = not_emulated


def by_route(route, input, weight, bias=None, stride=1, padding=1, dilation=1, **fused):
    steps = [fused.get(name) for name in ("scale", "residual", "activation")]
    window = stride, padding, dilation
    return torch.ops.detops._conv2d_by_route(input, weight, bias, *window, *steps, route)


def plain(input, weight, bias=None, stride=1, padding=1, dilation=1, groups=1, **fused):
    output = functional.conv2d(input, weight, None, stride, padding, dilation, groups)
    if fused.get("scale") is not None:
        output = output * fused["scale"][:, None, None]
    if bias is not None:
        output = output + bias[:, None, None]
    if fused.get("residual") is not None:
        output = output + fused["residual"]
    return getattr(functional, fused["activation"])(output) if fused.get("activation") else output


def in_float64(function, *args, **kwargs):
    def wide(value):
        return value.double() if torch.is_tensor(value) else value

    return function(*map(wide, args), **{key: wide(value) for key, value in kwargs.items()})


def maybe(tensor):
    return tensor if random.random() < 0.6 else None


@every_route
def test_random_shapes_strides_and_steps(route):
    def check():
        input, weight, *window = random_layer(route)
        outputs = len(weight)
        arguments = input, weight, maybe(torch.randn(2 * outputs)[::2]), *window
        torchs = functional.conv2d(*arguments)
        steps = {
            "scale": maybe(torch.randn(outputs)),
            "residual": maybe(laid_out(torch.randn(torchs.shape), random.choice(LAYOUTS))),
            "activation": random.choice([None, "relu", "silu"]),
        }
        expected = in_float64(plain, *arguments, **steps)
        for actual in (by_route(route, *arguments, **steps), conv2d(*arguments, **steps)):
            assert_close(actual.double(), expected, rtol=1e-4, atol=1e-4)
            assert error_of(actual, expected) < 2e-6 or actual.numel() < 30
            assert has_strides_of(actual, torchs)

    for_each_seed(check, weight=6)


@every_route
@every_layout
@pytest.mark.parametrize("shape", [(2048, 64, 9, 9), (256, 256, 30, 41), (64, 64, 70, 90)], ids=str)
def test_error_and_the_same_bits_for_any_number_of_threads(route, layout, shape):
    channels, outputs, *sides = shape
    input = laid_out(torch.randn(1, channels, *sides).relu(), layout)
    weight, results = torch.randn(outputs, channels, 3, 3), []
    for count in (1, 2, 3, 7, 16):
        with threads(count):
            results.append(by_route(route, input, weight))
        assert_same(results[-1], results[0])
    assert error_of(results[0], in_float64(plain, input, weight)) < 2e-6


@every_route
@every_layout
@pytest.mark.parametrize("odd", [NAN, INF, -INF])
def test_values_that_are_not_finite_reach_what_they_reach_in_torch(route, layout, odd):
    def check():
        input, weight = torch.randn(3, 20, 19, 23), torch.randn(24, 20, 3, 3).sign() * 0.01
        for _ in range(3):
            input[tuple(map(random.randrange, input.shape))] = odd
        steps = {
            "residual": torch.randn(3, 24, 19, 23),
            "activation": random.choice([None, "relu"]),
        }
        actual = by_route(route, laid_out(input, layout), weight, **steps)
        assert_close(actual, plain(input, weight, **steps), rtol=1e-4, atol=1e-4, equal_nan=True)

    for_each_seed(check)


@every_route
@pytest.mark.parametrize("odd", [NAN, INF])
def test_a_weight_that_is_not_finite_stays_in_its_channel(route, odd):
    input, weight = torch.randn(1, 20, 30, 30), torch.randn(24, 20, 3, 3)
    weight[5, 7, 0, 2] = odd
    expected = plain(input, weight, padding=0)
    assert_close(
        by_route(route, input, weight, padding=0), expected, rtol=1e-4, atol=1e-4, equal_nan=True
    )


@every_layout
@pytest.mark.parametrize("huge", [1e2, 5e2, 2e3, 1e4, 1e6, 1e20])
@pytest.mark.parametrize("channels", [slice(0, 1), slice(None)], ids=["one channel", "all"])
def test_a_huge_value_moves_nothing_outside_its_windows(layout, huge, channels):
    input, weight = torch.randn(16, 16, 16, 16), torch.randn(32, 16, 3, 3)
    usual, far = plain(input, weight), torch.ones(16, 1, 16, 16, dtype=torch.bool)
    for image in range(16):  # every place in a tile
        y, x = 4 + image // 4, 4 + image % 4
        input[image, channels, y, x], far[image, 0, y - 1 : y + 2, x - 1 : x + 2] = huge, False
    moved = (by_route("winograd", laid_out(input, layout), weight) - usual).abs().where(far, 0)
    assert moved.max() < 1e-3 * usual.std()


@every_layout
def test_tiles_that_would_leak_keep_their_residual_and_activation(layout):
    input, weight = torch.randn(3, 20, 61, 70), torch.randn(24, 20, 3, 3)
    input *= torch.where(torch.rand(3, 1, 61, 70) < 0.01, 1e5, 1)
    steps = {"residual": torch.randn(3, 24, 61, 70), "scale": torch.randn(24), "activation": "relu"}
    actual = by_route("winograd", laid_out(input, layout), weight, **steps)
    usual = functional.max_pool2d(input.abs().amax(1, keepdim=True), 3, 1, 1)
    assert ((actual - in_float64(plain, input, weight, **steps)) / usual).abs().max() < 1e-4


@every_layout
def test_a_window_of_zeros_gives_exactly_zero(layout):
    input = torch.randn(2, 32, 40, 40) * (torch.rand(2, 1, 40, 40) < 0.03) * 1e6
    weight = torch.randn(32, 32, 3, 3)
    actual, expected = by_route("winograd", laid_out(input, layout), weight), plain(input, weight)
    assert_same(actual == 0, expected == 0)
    assert error_of(actual, expected) < 2e-6


@pytest.mark.skipif(not is_timed, reason="this instruction set keeps to torch's convolution")
def test_the_route_follows_the_cost():
    def route(channels, side, kernel, **options):
        input, weight = (
            torch.ones(1, channels, side, side),
            torch.ones(64, channels, kernel, kernel),
        )
        return routes_of(lambda: conv2d(input, weight, **options))

    assert route(64, 100, 3) == {"Winograd"}
    assert route(64, 200, 1, activation="relu") == route(1, 200, 3) == {"direct"}
    assert route(256, 3, 3) == set()


@every_route
def test_weights_are_read_on_every_call(route):
    input, weight = torch.randn(1, 32, 30, 30), torch.nn.Parameter(torch.randn(32, 32, 3, 3))
    with torch.inference_mode():
        before = by_route(route, input, weight)
        weight.data.mul_(2)
        assert_same(by_route(route, input, weight), 2 * before)


@pytest.mark.parametrize("activation", [None, "relu", "silu"])
@pytest.mark.parametrize("groups", [1, 2])
@pytest.mark.parametrize("batch", [(), (2,)], ids=["unbatched", "batched"])
def test_gradients(device, activation, groups, batch):
    shapes = (*batch, 32, 30, 34), (48, 32 // groups, 3, 3), (48,), (48,), (*batch, 48, 30, 34)
    tensors = [torch.randn(shape, device=device) for shape in shapes]
    tensors[1] /= 17
    grad = torch.randn(shapes[-1], device=device)

    def gradients(function, *leaves):
        input, weight, bias, scale, residual = (leaf.requires_grad_() for leaf in leaves)
        steps = {"scale": scale, "residual": residual, "activation": activation}
        output = function(input, weight, bias, 1, 1, 1, groups, **steps)
        return torch.autograd.grad(output, leaves, grad.to(output))

    with torch.backends.cudnn.flags(enabled=True, allow_tf32=False):
        found = gradients(conv2d, *(tensor.clone() for tensor in tensors))
    for actual, expected in zip(found, in_float64(gradients, plain, *tensors)):
        assert error_of(actual, expected) < 5e-6


def test_the_result_may_change_in_place_without_an_activation():
    input = torch.randn(1, 16, 40, 40, requires_grad=True)
    conv2d(input, torch.ones(16, 16, 3, 3), padding=1).mul_(2).sum().backward()
    assert input.grad[0, 0, 9, 9] == 2 * 9 * 16


@pytest.mark.filterwarnings("ignore:Using padding='same'")
@pytest.mark.parametrize("padding", ["same", "valid", 1, (2,), [0, 3]])
@pytest.mark.parametrize(
    "dtype", [torch.float32, torch.float64, torch.bfloat16, torch.complex64], ids=str
)
@pytest.mark.parametrize("shape", [(6, 9, 9), (2, 6, 9, 9), (0, 6, 9, 9)], ids=str)
def test_it_takes_what_torch_takes(device, padding, dtype, shape):
    input, weight = (
        torch.randn(size, dtype=dtype, device=device) for size in (shape, (4, 3, 2, 3))
    )
    arguments = input, weight, weight[:, 0, 0, 0], 1, padding, (1, 2), 2
    assert_close(conv2d(*arguments), functional.conv2d(*arguments), check_stride=True)


@pytest.mark.parametrize("batch", [1, 300])
def test_maps_of_one_pixel(batch):
    input, weight = torch.randn(batch, 500, 1, 1), torch.randn(70, 500, 1, 1)
    arguments = input, weight, torch.randn(70), 1, 0
    expected = plain(*arguments, activation="relu")
    assert_close(
        conv2d(*arguments, activation="relu"), expected, rtol=1e-4, atol=1e-4, check_stride=True
    )


def test_autocast_is_that_of_torchs_operators():
    arguments = torch.randn(1, 32, 30, 30), torch.randn(32, 32, 3, 3), torch.randn(32), 1, 0, 1
    with torch.autocast("cpu"):
        for function in (conv2d, jit.script(conv2d)):
            assert_same(function(*arguments), functional.conv2d(*arguments))
        with pytest.raises(RuntimeError, match="got 'gelu'"):
            conv2d(*arguments, activation="gelu")


@pytest.mark.parametrize(
    "options, message",
    [
        ({"activation": "gelu"}, "activation to be None, 'relu' or 'silu', got 'gelu'"),
        ({"scale": torch.ones(1)}, r"scale with one value for each output channel.* got \[1\]"),
        (
            {"residual": torch.ones(1, 4, 2, 1)},
            r"residual that broadcasts to the result's shape \[1, 4, 7, 7\]",
        ),
        ({"padding": "same", "stride": 2}, "'same' with a stride of 1"),
        ({"stride": 0}, "stride"),
        ({"padding": -1}, "padding"),
        ({"dilation": 9}, "Kernel size can't be greater"),
        ({"bias": torch.ones(3)}, "bias"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(RuntimeError, match=message):
        conv2d(torch.ones(1, 2, 9, 9), torch.ones(4, 2, 3, 3), **options)


@pytest.mark.parametrize("shape", [(), (7,), (4, 1, 1), (1, 4, 7, 1)], ids=str)
def test_a_residual_broadcasts(shape):
    input, weight = torch.randn(2, 3, 7, 7), torch.randn(4, 3, 3, 3)
    residual = torch.randn(shape, requires_grad=True)
    outputs = [
        function(input, weight, padding=1, residual=residual, activation="relu")
        for function in (conv2d, plain)
    ]
    assert_close(*outputs)
    assert_close(*(torch.autograd.grad(output.sum(), residual) for output in outputs))
