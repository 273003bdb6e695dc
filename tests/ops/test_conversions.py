"""Our own float16 and bfloat16 conversions, in vectors and one at a time, against torch's."""

import pytest
import torch
from support import LAYOUTS, assert_same, laid_out

import detops_torch as ops

narrow_floats = pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16], ids=str)


def every_value(dtype, device):
    return torch.arange(-(2**15), 2**15, dtype=torch.int16, device=device).view(dtype)


@narrow_floats
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_value_survives_a_copy(device, dtype, layout):
    maps = laid_out(every_value(dtype, device).view(1, 64, 32, 32), layout)
    assert_same(ops.max_pool(maps, [1, 1]), maps)
    assert_same(ops.max_pool_with_indices(maps, [1, 1])[0], maps)


@narrow_floats
@pytest.mark.parametrize("channels", [1, 64])
@pytest.mark.parametrize("layout", LAYOUTS[:2])
@pytest.mark.parametrize("share", [0.25, 0.5, 0.75])
def test_values_between_neighbours_round_to_nearest_even(device, dtype, channels, layout, share):
    values = every_value(dtype, device)
    size = values.float().abs()
    values = values[size.isfinite() & ((size > 1e-30) | (dtype == torch.float16))]
    pairs = values.unfold(0, 2, 1)[:-1:7].contiguous()
    pairs = pairs[: len(pairs) // 64 * 64].view(-1, channels, 1, 2)
    boxes = torch.tensor([0, share, 0, share], device=device).expand(len(pairs), 4)
    image, indices = laid_out(pairs, layout).movedim(1, 3), torch.arange(len(pairs), device=device)
    expected = pairs[..., 0].double() * (1 - share) + pairs[..., 1].double() * share
    crops = ops.crop_and_resize(image, boxes, indices, 1)
    assert_same(crops.flatten(), expected.float().to(dtype).flatten())


def test_roi_align_reads_boolean_masks(device):
    masks = torch.rand(2, 1, 9, 9, device=device) > 0.5
    rois = torch.tensor([[1, 1, 2, 7, 8.0]], device=device)
    assert_same(ops.roi_align(masks, rois, 3), ops.roi_align(masks.float(), rois, 3))
    with pytest.raises(RuntimeError, match="boxes of a floating-point or integer dtype, got Bool"):
        ops.roi_align(masks, rois.bool(), 3)
