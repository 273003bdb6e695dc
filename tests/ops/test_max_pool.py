import random

import pytest
import references
import torch
from support import (
    EMULATED,
    FLOATS,
    INF,
    LAYOUTS,
    NAN,
    assert_same,
    assert_values_and_gradients_near,
    laid_out,
)
from torch import nn

from detops_torch import MaxPool2d, jit, max_pool, max_pool_with_indices, spatial_pyramid_pool

INTEGERS = [getattr(torch, f"{sign}int{bits}") for sign in ("", "u") for bits in (8, 16, 32, 64)]


@pytest.mark.parametrize("seed", range(150))
def test_matches_the_contract(device, seed):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    rank = 1 + seed % 3
    kernel = [pick.choice([1, 2, 3, 5, 13, 22][: 8 - 2 * rank]) for _ in range(rank)]
    strides, dilations = ([pick.choice([1, 1, 2, 3]) for _ in range(rank)] for _ in range(2))
    pads = [pick.choice([0, 1, k // 2, k + 1]) for k in kernel * 2]
    sizes = [d * (k - 1) + pick.choice([1, 4, 40 // rank]) for k, d in zip(kernel, dilations)]
    dtype = pick.choice(FLOATS * 2 + INTEGERS)
    input = torch.randint(30, (pick.choice([1, 2]), pick.choice([1, 3, 35]), *sizes)).double()
    if dtype.is_floating_point and seed % 2:
        input = input.where(input != 1, NAN).where(input % 2 == 1, -INF)
    input, window = input.to(dtype), (kernel, strides, pads, dilations)

    values, indices = references.max_pool(input, *window)
    moved = laid_out(input.double(), pick.choice(LAYOUTS)).to(device, dtype)
    assert_same(max_pool(moved, *window).double(), values)
    ours = max_pool_with_indices(moved, *window)
    assert_same(ours[0].double(), values)
    assert_same(ours[1], indices)
    if dtype.is_floating_point:
        assert_values_and_gradients_near(
            lambda x: max_pool(x, *window), lambda x: references.max_pool(x, *window)[0], moved
        )


@pytest.mark.parametrize("layout", [*LAYOUTS[:2], "unbatched"])
@pytest.mark.parametrize(
    "options",
    [(2,), (3, 2, 1), (5, 1, 2), (13, 1, 6), (1, 2), ((3, 2), (2, 3), (1, 0), (2, 1), False, True)],
)
def test_module_matches_torch(device, options, layout):
    input = torch.randn(2, 5, 70, 131, device=device)
    input = input[0] if layout == "unbatched" else laid_out(input, layout)
    ours, theirs = MaxPool2d(*options), nn.MaxPool2d(*options)
    assert_values_and_gradients_near(ours, theirs, input)
    large = input.repeat(*[1] * (input.dim() - 2), 4, 4)  # enough for our backward
    assert_values_and_gradients_near(
        ours, theirs, large if device == "cpu" and not EMULATED else input
    )
    for indices in (False, True):
        ours.return_indices = theirs.return_indices = indices
        torch.testing.assert_close(jit.script(ours)(input), theirs(input), rtol=0, atol=0)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_spatial_pyramid(device, dtype, layout):
    def reference(x):
        return torch.cat([x] + [nn.functional.max_pool2d(x, k, 1, k // 2) for k in (5, 9, 13)], 1)

    input = laid_out(torch.randn(2, 35, 11, 20).to(device, dtype), layout)
    assert_values_and_gradients_near(spatial_pyramid_pool, reference, input)


@pytest.mark.parametrize("dtype", [torch.int32, torch.uint32, torch.int64, torch.uint64], ids=str)
def test_wide_integers_are_exact(device, dtype):
    top = torch.iinfo(dtype).max
    row = torch.tensor([[[top - 1, 3, top, top - 1] * 5]], dtype=dtype, device=device)
    assert max_pool(row, [2], [2]).flatten().tolist() == [top - 1, top] * 5


@pytest.mark.parametrize(
    "length, kernel, options, expected",
    [
        (5, 2, {"strides": [2], "pads": [1, 1], "ceil_mode": True}, [1, 3, 5]),
        (5, 2, {"strides": [2], "auto_pad": "VALID", "ceil_mode": True}, [2, 4]),
        (5, 2, {"dilations": [2], "auto_pad": "SAME_UPPER"}, [2, 3, 4, 5, 4]),
        (5, 2, {"strides": [2], "auto_pad": "SAME_LOWER"}, [1, 3, 5]),
        (6, 1, {"strides": [3], "auto_pad": "SAME_UPPER"}, [1, 4]),
        (4, 2, {"dilations": [3], "pads": [2, 2]}, [2, 3, 4, 2, 3]),
        (4, 2**31 - 1, {"strides": [2**30], "pads": [2**31 - 2] * 2}, [1, 4, 4]),
    ],
)
def test_window_placement(device, length, kernel, options, expected):
    row = torch.arange(1.0, length + 1, device=device).view(1, 1, -1)
    assert max_pool(row, [kernel], **options).flatten().tolist() == expected
    indices = max_pool_with_indices(row, [kernel], **options)[1]
    assert (indices.flatten() + 1).tolist() == expected
    assert max_pool(row.to("meta"), [kernel], **options).shape[2] == len(expected)


@pytest.mark.parametrize("row, value, index", [([-INF, -INF], -INF, 0), ([1, NAN], NAN, 1)])
def test_special_windows(device, row, value, index):
    values, indices = max_pool_with_indices(torch.tensor([[row]], device=device), [2])
    assert_same(values.flatten(), torch.tensor([value]))
    assert indices.item() == index


def test_column_major_indices(device):
    input = torch.randn(2, 3, 4, 5, 6, device=device)
    values, indices = max_pool_with_indices(input, [2, 2, 3], storage_order=1)
    assert_same(input.permute(0, 1, 4, 3, 2).flatten()[indices], values)


@pytest.mark.parametrize(
    "options, words",
    [
        ({"kernel_shape": [2]}, "the 1 axes of kernel_shape"),
        ({"kernel_shape": [0, 1]}, "kernel_shape from 1"),
        ({"kernel_shape": [5, 1]}, "a window that fits axis 2 of size 4"),
        ({"strides": [1]}, r"strides of length 2, got \[1\]"),
        ({"pads": [0, 0, -1, 0]}, "pads from 0"),
        ({"pads": [1] * 4, "auto_pad": "VALID"}, "either pads or auto_pad"),
        ({"auto_pad": "SAME"}, "auto_pad to be one of"),
        ({"storage_order": 2}, "storage_order from 0 to 1"),
    ],
)
def test_bad_arguments(options, words):
    with pytest.raises(RuntimeError, match=words):
        max_pool_with_indices(torch.ones(1, 1, 4, 4), **{"kernel_shape": [2, 2]} | options)


def test_even_pyramid_sizes_are_refused():
    with pytest.raises(RuntimeError, match="odd kernel_sizes"):
        spatial_pyramid_pool(torch.ones(1, 1, 4, 4), [4])
