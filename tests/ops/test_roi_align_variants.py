import pytest
import references
import torch
import torchvision.ops as tv
from support import (
    FLOATS,
    LAYOUTS,
    NAN,
    assert_near,
    assert_same,
    assert_values_and_gradients_near,
    laid_out,
    ramp,
    random_boxes,
    random_rois,
)

from detops_torch import multi_scale_roi_align, roi_align, roi_align_normalized

SCALES = [1 / 4, 1 / 8, 1 / 16, 1 / 32]


@pytest.mark.parametrize("layout, channels", [("contiguous", 35), *zip(LAYOUTS, (1, 3, 2))])
@pytest.mark.parametrize("ratio, convention", [(2, "legacy"), (-1, "aligned")])
@pytest.mark.parametrize("mode", ["max", "onnx_max"])
def test_max_modes(device, mode, ratio, convention, layout, channels):
    input = laid_out(torch.randn(2, channels, 7, 9, dtype=torch.float64, device=device), layout)
    rois, options = random_rois(9, 2, 18, torch.float64), ((2, 3), 0.5, ratio)

    def ours(x):
        return roi_align(x, rois.to(device), *options, convention == "aligned", mode)

    def reference(x):
        return references.roi_align(x, rois, *options, convention, mode)

    assert_values_and_gradients_near(ours, reference, input)
    for dtype in FLOATS:
        assert_near(ours(input.to(dtype)), reference(input.to(dtype).cpu().double()))


@pytest.mark.parametrize("mode", ["max", "onnx_max"])
def test_max_modes_on_odd_boxes(device, mode):
    rois = [[0, 0, 0, NAN, 1], [-1, 0, 0, 3, 3], [0, 20, 20, 24, 24], [0, 0, 0, 1e30, 1e30]]
    output = roi_align(-ramp(device), torch.tensor(rois, device=device), 1, mode=mode)
    assert_same(output.flatten(), torch.tensor([NAN, 0, 0, 0]))


@pytest.mark.parametrize("ratio", [-1, 2])
@pytest.mark.parametrize("channels", [2, 33])
def test_normalized(device, channels, ratio):
    input = torch.randn(2, channels, 7, 9, dtype=torch.float64, device=device)
    rois = random_rois(9, 2, 1.0, torch.float64)
    rois[0, 1:] = rois[0, [3, 2, 1, 4]]
    assert_values_and_gradients_near(
        lambda x: roi_align_normalized(x, rois.to(device), (3, 2), 0.9, ratio),
        lambda x: references.roi_align(x, rois, (3, 2), 0.9, ratio, "normalized"),
        input,
    )


def test_normalized_gives_zeros_outside_the_batch(device):
    rois = torch.tensor([[1, 0, 0, 1, 1], [-7, 0, 0, 1, 1]], device=device)
    assert not roi_align_normalized(ramp(device), rois, 2).any()


def test_uint8_masks(device):
    masks = torch.randint(2, (3, 1, 60, 70), dtype=torch.uint8, device=device)
    rois = random_rois(9, 3, 70).to(device)
    assert_same(roi_align(masks, rois, 5), roi_align(masks.float(), rois, 5))


@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("levels", [1, 2, 4])
def test_pyramid_matches_torchvision(device, levels, layout):
    features = [torch.randn(2, 33, int(256 * s), int(192 * s)) for s in SCALES[:levels]]
    features = [level.requires_grad_() for level in features]
    on_the_edge = torch.tensor([[0.0, 0, side, side] for side in (111.99, 112, 224, 448, 0)])
    boxes = [random_boxes(20, 200, (20, 900)), on_the_edge]
    names = list(map(str, range(levels)))
    expected = tv.MultiScaleRoIAlign(names, 3, 2)(dict(zip(names, features)), boxes, [(256, 192)])
    moved = [laid_out(level.to(device), layout) for level in features]
    actual = multi_scale_roi_align(moved, [b.to(device) for b in boxes], 3, SCALES[:levels])
    assert_near(actual, expected)
    grad = torch.randn_like(expected)
    gradients = torch.autograd.grad(actual, features, grad.to(device))
    for ours, theirs in zip(gradients, torch.autograd.grad(expected, features, grad)):
        assert_near(ours, theirs)


@pytest.mark.parametrize(
    "channels, scales, words",
    [
        ([], [], "an empty list"),
        ([2, 3], SCALES[:2], "one batch size and channel count"),
        ([2, 2], SCALES, "one of spatial_scales for each of the 2"),
        ([2, 2], [0.25, 0.5], "from the finest level"),
        ([2] * 9, [1.0] * 9, "feature maps from 1 to 8"),
    ],
)
def test_bad_pyramids(channels, scales, words):
    with pytest.raises(RuntimeError, match=words):
        multi_scale_roi_align(
            [torch.ones(1, c, 4, 4) for c in channels], torch.zeros(1, 5), 2, scales
        )
