import random

import pytest
import torch
import torchvision.ops as tv
from support import (
    EMULATED,
    FLOATS,
    INF,
    LAYOUTS,
    NAN,
    assert_near,
    assert_same,
    assert_values_and_gradients_near,
    laid_out,
    not_emulated,
    ramp,
    random_rois,
    threads,
    value_and_gradient,
)

from detops_torch import RoIAlign, jit, roi_align


def check_against_torchvision(input, rois, *options):
    return assert_values_and_gradients_near(
        lambda x: roi_align(x, rois.to(x.device), *options),
        lambda x: tv.roi_align(x, rois, *options),
        input,
    )


@pytest.mark.parametrize("channels", [1, 3, 19, 32, 67])
@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_matches_torchvision(device, dtype, layout, channels):
    input = laid_out(torch.randn(2, channels, 19, 23).to(device, dtype), layout)
    rois = random_rois(23, 2, 44, torch.promote_types(dtype, torch.float32))
    for result in check_against_torchvision(input, rois, (5, 3), 0.5, channels % 3, channels < 20):
        channels_last = layout == "channels_last"
        assert result.is_contiguous(
            memory_format=torch.channels_last if channels_last else torch.contiguous_format
        )


@pytest.mark.parametrize("seed", range(30))
def test_matches_torchvision_on_random_shapes(device, seed):
    pick = random.Random(seed)
    torch.manual_seed(seed)
    batch, height, width = pick.randint(1, 3), pick.choice([1, 7, 111]), pick.choice([1, 9, 40])
    input = torch.randn(batch, pick.choice([1, 2, 9, 40]), height, width, device=device)
    rois = random_rois(pick.choice([1, 5, 40]), batch, max(height, width))
    if pick.random() < 0.5:
        rois[:, 3:] = rois[:, 1:3] + (rois[:, 3:] - rois[:, 1:3]) / 8
    size = pick.choice([1, 2, 7, 14]), pick.choice([1, 7, 19])
    options = size, pick.choice([1.0, 0.7]), pick.choice([-1, 0, 1, 2, 5]), pick.random() < 0.5
    check_against_torchvision(laid_out(input, pick.choice(LAYOUTS)), rois, *options)


@pytest.mark.parametrize("size, ratio", [((1, 600), 2), ((1, 1), -1), ((3, 2), 300)])
def test_many_bins_and_many_samples(device, size, ratio):
    rois = torch.tensor([[0, 2.5, 0.5, 690.0, 4.0]], dtype=torch.float64)
    input = torch.randn(1, 2, 5, 700, dtype=torch.float64, device=device)
    check_against_torchvision(input, rois, size, 1.0, ratio)


def test_inverted_boxes(device):
    input = torch.randn(1, 33, 12, 12, device=device)
    rois = torch.tensor([[0, 9.0, 1, 2, 8], [0, 1, 11, 9, 3], [0, 20, 20, -5, -5]])
    check_against_torchvision(input, rois, 3, 1.0, 2, True)
    check_against_torchvision(input, rois, 3, 1.0, -1, False)
    assert not roi_align(input, rois.to(device), 3, aligned=True).any()


@not_emulated
@pytest.mark.parametrize("channels", [1, 40])
@pytest.mark.parametrize("layout", LAYOUTS[:2])
def test_bits_do_not_depend_on_threads(device, layout, channels):
    input = laid_out(torch.randn(2, channels, 90, 50, device=device), layout)
    rois = random_rois(400, 2, 90).to(device)
    results = []
    for count in (1, 2, 3, 64):
        with threads(count):
            results.append(value_and_gradient(lambda x: roi_align(x, rois, 7), input))
    for other in results[1:]:
        assert_same(other[0], results[0][0])
        assert_same(other[1], results[0][1])


def test_differentiates_twice(device):
    input = torch.randn(2, 2, 4, 3, dtype=torch.float64, device=device, requires_grad=True)
    rois = random_rois(3, 2, 4, torch.float64).to(device)
    assert torch.autograd.gradcheck(lambda x: roi_align(x, rois, 2), input)
    assert torch.autograd.gradgradcheck(lambda x: roi_align(x, rois, 2), input)


def test_box_lists(device):
    input = torch.randn(3, 4, 9, 9, device=device)
    boxes = [random_rois(count, 1, 9)[:, 1:].to(device) for count in (2, 0, 3)]
    expected = tv.roi_align(input, boxes, 3, 1.0, 2)
    assert_near(roi_align(input, boxes, 3, 1.0, 2), expected)
    assert_near(jit.script(RoIAlign(3, 1, 2))(input, boxes), expected)


def test_half_precision_box_lists_keep_their_image(device):
    input = torch.arange(300.0, device=device).view(300, 1, 1, 1)
    boxes = [torch.tensor([[0, 0, 1, 1]], dtype=torch.bfloat16, device=device)] * 300
    assert roi_align(input, boxes, 1).flatten().tolist() == list(range(300))


@pytest.mark.parametrize("box_dtype", [*FLOATS, torch.int64, torch.uint8], ids=str)
def test_box_dtype_is_independent(device, box_dtype):
    input = torch.randn(1, 2, 9, 9, device=device).bfloat16()
    rois = torch.tensor([[0.0, 1, 2, 8, 7]], device=device)
    assert_near(roi_align(input, rois.to(box_dtype), 2), tv.roi_align(input.float(), rois, 2))


def test_autocast_changes_nothing(device):
    input, rois = torch.randn(1, 2, 9, 9, device=device), random_rois(4, 1, 9).to(device)
    for features in (input, input.bfloat16()):
        with torch.autocast(device, torch.bfloat16):
            result = roi_align(features, rois, 2)
        assert_same(result, roi_align(features, rois, 2))


def test_half_precision_sums_in_float32(device):
    input = torch.full((1, 1, 64, 64), 30, dtype=torch.float16, device=device)
    assert roi_align(input, torch.tensor([[0.0, 0, 0, 64, 64]], device=device), 1).item() == 30


@pytest.mark.parametrize("channels", [1, 32])
@pytest.mark.parametrize("corner", [NAN, INF, -INF])
def test_non_finite_and_padding_rows(device, corner, channels):
    input = torch.randn(2, channels, 6, 6, device=device)
    rois = torch.tensor([[1, 0, 0, 4, 4], [0, 1, 1, corner, 3], [-1, 0, 0, 4, 4]], device=device)
    output, gradient = value_and_gradient(lambda x: roi_align(x, rois, 2, 1.0, 2), input)
    expected = value_and_gradient(lambda x: tv.roi_align(x, rois[:1], 2, 1.0, 2), input)
    assert_near(output[:1], expected[0])
    assert output[1].isnan().all() and not output[2].any()
    assert_near(gradient, expected[1])


def test_negative_corners(device):
    output = roi_align(ramp(device), torch.tensor([[0.0, -4, -4, 4, 4]], device=device), 2, 1.0, 2)
    assert output.flatten().tolist() == [0.25, 1.5, 4.5, 11]


def test_outside_box_reads_no_pixel(device):
    input = ramp(device)
    input[0, 0, 0, 0] = NAN
    assert not roi_align(input, torch.tensor([[0.0, 20, 20, 24, 24]], device=device), 2).any()


@pytest.mark.parametrize("low, high", [(0, 1e6), (-1e6, 1e6), (0, 1e30), (-1e30, 1e30)])
def test_cost_does_not_follow_the_box(device, low, high):
    rois = torch.tensor([[0, low, low, high, high]], device=device)
    for result in value_and_gradient(lambda x: roi_align(x, rois, 7), ramp(device)):
        assert result.abs().max() < 1e-6


def test_strided_gradients(device):
    input = torch.randn(1, 9, 8, 8, device=device, requires_grad=True)
    output = roi_align(input, random_rois(4, 1, 8).to(device), 3)
    for grad in (torch.randn_like(output).mT, output.new_ones(()).expand_as(output)):
        gradients = [
            torch.autograd.grad(output, input, g, retain_graph=True)[0]
            for g in (grad, grad.contiguous())
        ]
        assert_same(*gradients)


@pytest.mark.parametrize(
    "shape, count", [((2, 3, 4, 4), 0), ((0, 3, 4, 4), 0), ((2, 0, 4, 4), 2), ((2, 9, 0, 4), 2)]
)
def test_empty_inputs(device, shape, count):
    input, rois = torch.randn(shape, device=device), random_rois(count, 2, 4).to(device)
    output, gradient = value_and_gradient(lambda x: roi_align(x, rois, 2), input)
    assert output.shape == (count, shape[1], 2, 2) and not output.any()
    assert gradient.shape == shape and not gradient.any()


@pytest.mark.parametrize("batch, index", [(2, 2), (2, 900), (2, 1.9), (2, -2), (2, NAN), (0, 0)])
def test_bad_batch_index_names_the_row(batch, index):
    rois = torch.tensor([[-1.0, 0, 0, 1, 1], [index, 0, 0, 1, 1]])
    words = "device-side assert.*batch index" if EMULATED else f"index in row 1 .* size {batch}"
    with pytest.raises(RuntimeError, match=words):
        roi_align(torch.ones(batch, 1, 4, 4), rois, 2)


@pytest.mark.parametrize(
    "change, error, words",
    [
        ({"input": torch.ones(1, 4, 4)}, RuntimeError, r"input of shape \[N, C, H, W\], got \[1,"),
        ({"input": torch.ones(2, 1, 4, 4).long()}, RuntimeError, "input of dtype float32.*Long"),
        ({"input": torch.ones(2, 1, 4, 4).to_sparse()}, RuntimeError, "dense"),
        ({"boxes": torch.zeros(1, 4)}, AssertionError, r"shape \[K, 5\], got \[1, 4\]"),
        ({"boxes": [torch.zeros(1, 5)]}, AssertionError, r"boxes\[0\] of shape \[k, 4\]"),
        ({"boxes": [torch.zeros(1, 4)] * 3}, RuntimeError, "got 3 for a batch of 2"),
        ({"boxes": None}, AssertionError, "a tensor or a list"),
        ({"boxes": torch.zeros(1, 5).cfloat()}, RuntimeError, "boxes of a floating-point or int"),
        ({"output_size": 0}, RuntimeError, "output_size from 1"),
        ({"output_size": (1, 2, 3)}, ValueError, "one number or two"),
        ({"output_size": 1 << 24}, RuntimeError, "allocate"),
        ({"spatial_scale": 0.0}, RuntimeError, "spatial_scale to be finite and positive, got 0"),
        ({"spatial_scale": INF}, RuntimeError, "spatial_scale"),
        ({"sampling_ratio": 1025}, RuntimeError, "sampling_ratio of at most 1024, got 1025"),
        ({"mode": "sum"}, RuntimeError, "mode to be one of 'avg'.*got 'sum'"),
    ],
)
def test_bad_arguments(change, error, words):
    arguments = {"input": torch.ones(2, 1, 4, 4), "boxes": torch.zeros(1, 5), "output_size": 2}
    with pytest.raises(error, match=words):
        roi_align(**arguments | change)
