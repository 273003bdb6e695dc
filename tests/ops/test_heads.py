import pytest
import torch
import torchvision.ops as tv
from support import (
    FLOATS,
    INF,
    NAN,
    assert_near,
    assert_same,
    assert_values_and_gradients_near,
    random_boxes,
    value_and_gradient,
)
from torchvision.models.detection import _utils, roi_heads

from detops_torch import box_iou, heatmaps_to_keypoints, match_boxes, paste_masks


@pytest.mark.parametrize("rows, columns", [(1, 1), (19, 989), (111, 7)])
def test_iou_has_the_bits_of_torchvision(device, rows, columns):
    first, second = random_boxes(rows), random_boxes(columns)
    assert_same(box_iou(first.to(device), second.to(device)), tv.box_iou(first, second))


@pytest.mark.parametrize("fmt", ["xyxy", "xywh", "cxcywh"])
def test_iou_formats_batches_and_gradients(device, fmt):
    corners = random_boxes(2 * 19, 20, dtype=torch.float64)
    boxes = tv.box_convert(corners, "xyxy", fmt).view(2, 19, 4)
    assert_values_and_gradients_near(
        lambda b: box_iou(b, b[0, :5], fmt),
        lambda b: tv.box_iou(b, b[0, :5], fmt),
        boxes.to(device),
    )


@pytest.mark.parametrize("low_quality", [False, True])
@pytest.mark.parametrize("odd_target", [None, [900.0, 900, 901, 901], [NAN, 0, 1, 1]])
@pytest.mark.parametrize("dtype", FLOATS[:2], ids=str)
def test_matching_equals_the_matcher(device, dtype, odd_target, low_quality):
    targets, anchors = (random_boxes(n, 40, dtype=dtype).round() for n in (11, 989))
    targets[7] = targets[2] if odd_target is None else torch.tensor(odd_target)
    expected = _utils.Matcher(0.5, 0.3, low_quality)(tv.box_iou(targets, anchors))
    if odd_target and odd_target[0] == 900:  # it touches no anchor, and so must change nothing
        others = torch.cat([targets[:7], targets[:1], targets[8:]])
        expected = _utils.Matcher(0.5, 0.3, low_quality)(tv.box_iou(others, anchors))
    assert_same(
        match_boxes(targets.to(device), anchors.to(device), 0.5, 0.3, low_quality), expected
    )


def test_matching_without_targets(device):
    anchors = random_boxes(3).to(device)
    assert match_boxes(anchors[:0], anchors, 0.5, 0.3, True).tolist() == [-1] * 3
    with pytest.raises(RuntimeError, match="low_threshold <= high_threshold"):
        match_boxes(anchors, anchors, 0.3, 0.5)


@pytest.mark.parametrize("padding", [0, 1, 3])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_pasting_matches_torchvision(device, dtype, padding):
    boxes = random_boxes(11, 70, (0.5, 200), torch.promote_types(dtype, torch.float32))
    masks = torch.rand(11, 1, 14, 14).to(device, dtype)
    assert_values_and_gradients_near(
        lambda m: paste_masks(m, boxes.to(device), (150, 71), padding),
        lambda m: roi_heads.paste_masks_in_image(m, boxes, (150, 71), padding),
        masks,
    )
    probabilities = paste_masks(masks.to(boxes.dtype), boxes.to(device), (150, 71), padding)
    for threshold in (0.5, -1.0):
        flags = paste_masks(masks.to(boxes.dtype), boxes.to(device), (150, 71), padding, threshold)
        assert_same(flags, probabilities > threshold)


@pytest.mark.parametrize(
    "box, value",
    [
        ([10, 2, 16, 6], 0),
        ([-9, 2, -4, 6], 0),
        ([-20_000, -20_000, 20_000, 20_000], 1),
        ([-1e30, -1e30, 1e30, 1e30], 1),
        ([0, 0, NAN, 4], NAN),
        ([-3e38, 0, 3e38, 4], NAN),  # its width overflows
    ],
)
def test_pasting_odd_boxes(device, box, value):
    boxes, masks = torch.tensor([box], device=device), torch.ones(1, 1, 28, 28, device=device)
    image, gradient = value_and_gradient(lambda m: paste_masks(m, boxes, 8), masks)
    assert_near(image, torch.full((1, 1, 8, 8), float(value)))
    assert gradient.isfinite().all() and gradient.any() == (value == 1)

    _, twice = torch.autograd.functional.jvp(lambda m: paste_masks(m, boxes, 8), masks, masks)
    assert_near(twice, image.nan_to_num())


def test_keypoints_match_torchvision(device):
    maps = torch.randn(9, 4, 14, 14, device=device)
    boxes = random_boxes(9, 99, (0.5, 90)).to(device)
    actual = heatmaps_to_keypoints(maps, boxes)
    expected = roi_heads.heatmaps_to_keypoints(maps, boxes)
    assert_near(actual[0], expected[0])
    assert_near(actual[1], expected[1])


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64], ids=str)
def test_keypoint_gradients_match_torchvision(device, dtype):
    maps = torch.randn(9, 4, 14, 11).to(device, dtype).requires_grad_()
    boxes = (random_boxes(9, 99, (0.5, 90)) + 900).to(device, dtype).requires_grad_()
    plain = heatmaps_to_keypoints(maps, boxes)
    assert not any(result.requires_grad for result in plain)
    ours = heatmaps_to_keypoints(maps, boxes, differentiable=True)
    torch.testing.assert_close(ours, plain, rtol=0, atol=0)
    grads = [torch.randn_like(result) for result in ours]
    expected = torch.autograd.grad(
        roi_heads.heatmaps_to_keypoints(maps, boxes), [maps, boxes], grads
    )
    actual = torch.autograd.grad(ours, [maps, boxes], grads)
    torch.testing.assert_close(actual, expected, rtol=1e-4, atol=1e-4)


def test_keypoints_of_a_tall_box_are_torchvisions(device):
    maps, boxes = torch.randn(1, 3, 14, 14).double(), torch.tensor([[0, 0, 9, 3000.0]])
    actual = heatmaps_to_keypoints(maps.to(device), boxes.to(device))
    assert_near(actual[0], roi_heads.heatmaps_to_keypoints(maps, boxes)[0])


@pytest.mark.parametrize("box", [[0, 0, 65536, 1], [0, -3e38, 1, 3e38]])
def test_keypoints_of_a_box_past_any_image_are_refused(box):
    with pytest.raises(RuntimeError, match="sides of at most 65535"):
        heatmaps_to_keypoints(torch.ones(1, 1, 4, 4), torch.tensor([box]))


def test_keypoints_of_odd_boxes(device):
    maps = torch.zeros(2, 1, 5, 5, device=device)
    maps[:, :, 2, 2] = 1
    boxes = torch.tensor([[0, 0, 65535, 1], [0, 0, INF, INF]], device=device)
    keypoints, scores = heatmaps_to_keypoints(maps, boxes)
    assert keypoints[0, 0].tolist() == pytest.approx([32767.5, 0.5, 1], rel=1e-3)
    assert keypoints[1].isnan().all() and scores[1].isnan().all()
    results = heatmaps_to_keypoints(maps.requires_grad_(), boxes, True)
    torch.testing.assert_close(results, (keypoints, scores), rtol=0, atol=0, equal_nan=True)
    assert torch.autograd.grad(results[1].sum(), maps)[0].isfinite().all()


@pytest.mark.parametrize("peak", [1.0, NAN])
def test_the_first_of_equal_peaks_is_the_keypoint(device, peak):
    maps = torch.zeros(1, 1, 40, 50)
    maps[0, 0, [7, 7, 9, 30], [41, 20, 3, 20]] = peak
    boxes = torch.tensor([[0.0, 0, 50, 40]])
    keypoints, scores = heatmaps_to_keypoints(maps.to(device), boxes.to(device))
    # A NaN spreads to every point that taps it, even with a weight of zero.
    assert keypoints.flatten().tolist() == ([20.5, 7.5, 1] if peak == 1 else [18.5, 5.5, 1])
    assert_same(scores, torch.tensor([[peak]]))
