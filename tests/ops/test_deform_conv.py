import random

import pytest
import torch
import torchvision.ops as tv
from support import (
    FLOATS,
    INF,
    LAYOUTS,
    NAN,
    assert_near,
    for_each_seed,
    laid_out,
    not_emulated,
    threads,
)
from torch.nn.functional import conv2d

import detops_torch as ops


def inputs(size=(2, 4, 5, 6), outputs=6, kernel=(3, 2), groups=1, offset_groups=1, **window):
    image = torch.randn(size)
    weight = torch.randn(outputs, size[1] // groups, *kernel) / (size[1] * kernel[0]) ** 0.5 / 2
    sides, taps = conv2d(image, weight, groups=groups, **window).shape[2:], kernel[0] * kernel[1]
    return {
        "input": image,
        "offset": 2 * torch.randn(size[0], 2 * offset_groups * taps, *sides),
        "weight": weight,
        "bias": torch.randn(outputs),
        "mask": torch.rand(size[0], offset_groups * taps, *sides),
    }


def moved(tensors, *where):
    return {name: tensor.to(*where) for name, tensor in tensors.items()}


def results(library, tensors, wanted=None, **window):
    leaves = {k: v.detach().requires_grad_(k in (wanted or tensors)) for k, v in tensors.items()}
    output = library.deform_conv2d(**leaves, **window)
    grad = torch.randint(-4, 5, output.shape, generator=torch.Generator().manual_seed(1)) / 32
    needed = [tensor for tensor in leaves.values() if tensor.requires_grad]
    return [output.detach(), *torch.autograd.grad(output, needed, grad.to(output))]


def assert_matches_torchvision(device, tensors, wanted=None, **window):
    actual = results(ops, moved(tensors, device), wanted, **window)
    for ours, theirs in zip(actual, results(tv, moved(tensors, torch.float64), wanted, **window)):
        assert ours.dtype == tensors["input"].dtype
        assert_near(ours, theirs)
    return actual


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("channels", [3, 48])
def test_matches_torchvision(device, dtype, layout, channels):
    tensors = moved(inputs((2, channels, 5, 6), padding=1), dtype)
    tensors = {k: laid_out(v, layout) if v.dim() == 4 else v for k, v in tensors.items()}
    output, grad_input, *_ = assert_matches_torchvision(device, tensors, padding=1)
    for result in (output, grad_input):
        assert result.is_contiguous() == (layout != "channels_last")


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("groups, offset_groups", [(1, 1), (1, 2), (2, 1), (2, 4)])
@pytest.mark.parametrize("size", [(1, 32, 3, 2), (2, 32, 4, 4), (1, 12, 4, 3)], ids=str)
def test_fewer_pixels_than_outputs(device, layout, groups, offset_groups, size):
    tensors = inputs(size, 40, (3, 2), groups, offset_groups)
    assert_matches_torchvision(device, tensors | {"weight": laid_out(tensors["weight"], layout)})


def test_random_cases(device):
    def check():
        def two(low, high):
            return random.randint(low, high), random.randint(low, high)

        groups, offset_groups = random.choice([1, 2, 3, 6]), random.choice([1, 2, 3])
        size = random.randint(1, 3), 6 * random.choice([1, 2, 16]), *two(5, 12)
        window = {"stride": two(1, 3), "padding": two(0, 2), "dilation": two(1, 2)}
        tensors = inputs(
            size, groups * random.randint(1, 3), two(1, 3), groups, offset_groups, **window
        )
        for name in random.sample(["bias", "mask"], random.randint(0, 2)):
            del tensors[name]
        wanted = random.sample(sorted(tensors), random.randint(1, len(tensors)))
        with threads(random.choice([1, 5])):
            assert_matches_torchvision(device, moved(tensors, torch.float64), wanted, **window)

    for_each_seed(check)


@not_emulated
def test_tiles_that_cut_through_images(device):
    """The columns are 40 MB, and a tile on the CPU has 16."""
    tensors = moved(inputs((3, 16, 61, 70), 2, (5, 5), padding=2), torch.float64)
    assert_matches_torchvision(device, tensors, padding=2)


def test_samples_at_the_border(device):
    edges = torch.tensor([-1e30, -1.5, -1, -0.5, 0, 2.5, 3, 3.5, 4, 1e30], dtype=torch.float64)
    tensors = moved(inputs((100, 2, 4, 4), 1, (1, 1), stride=4), torch.float64)
    tensors["offset"] = torch.cartesian_prod(edges, edges).view(100, 2, 1, 1)
    assert_matches_torchvision(device, tensors, stride=4)


@pytest.mark.parametrize("far", [INF, -INF, 3e38])
def test_an_infinite_offset_samples_zero(device, far):
    tensors = moved(inputs(groups=2, offset_groups=2), device)
    tensors["offset"][1, 13, 2, 3] = 1000
    expected = results(ops, tensors, ["input", "offset", "mask"])
    tensors["offset"][1, 13, 2, 3] = far
    torch.testing.assert_close(results(ops, tensors, ["input", "offset", "mask"]), expected)


def test_an_offset_of_nan_spoils_only_its_outputs(device):
    tensors = moved(inputs(groups=2, offset_groups=2), device)
    tensors["offset"][1, 12:14, 2, 3] = NAN
    output, grad_input = results(ops, tensors, ["input"])
    assert output.isnan().nonzero().tolist() == [[1, channel, 2, 3] for channel in (3, 4, 5)]
    assert grad_input.isfinite().all()


def test_without_offsets_it_is_conv2d(device):
    image, offset, weight, bias, _ = moved(inputs(groups=2), device, torch.float64).values()
    assert_near(
        ops.deform_conv2d(image, offset * 0, weight, bias), conv2d(image, weight, bias, groups=2)
    )


def test_autocast_narrows_the_product_but_not_the_offsets(device):
    tensors = moved(inputs((1, 4, 3, 600), kernel=(1, 1)), device)
    tensors["offset"][:, 1] = 300.3 - torch.arange(600, device=device)
    with torch.autocast(device, torch.bfloat16):
        actual = results(ops, tensors)
    assert [result.dtype for result in actual] == [torch.bfloat16] + [torch.float32] * 5
    assert_near(actual[0], ops.deform_conv2d(**tensors))


def test_repeats_to_the_bit_when_asked(device, repeatable):
    tensors = moved(inputs(), device)
    torch.testing.assert_close(results(ops, tensors), results(ops, tensors), rtol=0, atol=0)


@not_emulated
@pytest.mark.parametrize("bias", [True, False])
def test_module_is_torchvisions(bias):
    modules = []
    for library in (ops, tv):
        torch.manual_seed(0)
        modules.append(library.DeformConv2d(4, 6, (3, 2), 2, 1, groups=2, bias=bias))
    ours, theirs = modules
    torch.testing.assert_close(ours.state_dict(), theirs.state_dict())
    image, offset, _, _, mask = inputs(stride=2, padding=1).values()
    for module in (ours, ops.jit.script(ours), torch.fx.symbolic_trace(ours)):
        assert_near(module(image, offset, mask), theirs(image, offset, mask))
    with pytest.raises(ValueError, match="divisible by the 3 groups, got 4 and 6"):
        ops.DeformConv2d(4, 6, 3, groups=3)


@pytest.mark.parametrize(
    "change, words",
    [
        (
            {"offset": torch.ones(2, 12, 4, 6)},
            r"offset of shape \[2, .*, 3, 5\], got \[2, 12, 4, 6\]",
        ),
        ({"offset": torch.ones(2, 14, 3, 5)}, "offset with 2 x 6 channels .* got 14"),
        ({"offset": torch.ones(2, 36, 3, 5)}, "divide the 4 channels of input, got 36"),
        ({"mask": torch.ones(2, 5, 3, 5)}, r"mask of shape \[2, 6, 3, 5\], got \[2, 5, 3, 5\]"),
        ({"weight": torch.ones(6, 3, 3, 2)}, r"the 4 channels of input, got \[6, 3, 3, 2\]"),
        ({"weight": torch.ones(6, 4, 3, 2).double()}, "input's dtype Float, got Double"),
        ({"bias": torch.ones(5)}, r"bias of shape \[6\], got \[5\]"),
        ({"dilation": 3}, "padded input, of side 5, got one that spans 7"),
        ({"stride": 0}, "stride from 1"),
    ],
)
def test_bad_arguments(change, words):
    with pytest.raises(RuntimeError, match=words):
        ops.deform_conv2d(**inputs() | change)
    with pytest.raises(RuntimeError, match="detops::deform_conv2d: expected"):
        arguments = (inputs() | change).items()
        ops.deform_conv2d(**{k: v.to("meta") if torch.is_tensor(v) else v for k, v in arguments})


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
@pytest.mark.parametrize("size, kernel", [((2, 4, 3, 3), (3, 3)), ((2, 4, 1, 1), (1, 1))])
def test_fake_strides_hold_for_one_pixel(size, kernel, layout):
    tensors = {
        k: laid_out(v, layout) if v.dim() == 4 else v for k, v in inputs(size, 6, kernel).items()
    }
    real, fake = (ops.deform_conv2d(**moved(tensors, device)) for device in ("cpu", "meta"))
    assert real.stride() == fake.stride()
