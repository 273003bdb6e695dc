import pytest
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
    random_rois,
    value_and_gradient,
)

from detops_torch import ps_roi_align, ps_roi_pool

every_format = pytest.mark.parametrize(
    "dtype, channels, layout",
    [(d, c, layout) for d, c in zip(FLOATS, (35, 8, 1, 3)) for layout in LAYOUTS],
    ids=str,
)


def inputs(device, dtype, channels, layout):
    maps = laid_out(torch.randn(2, channels * 6, 19, 23).to(device, dtype), layout)
    return maps, random_rois(33, 2, 40, torch.promote_types(dtype, torch.float32))


@every_format
@pytest.mark.parametrize("ratio", [-1, 2])
def test_align_matches_torchvision(device, dtype, channels, layout, ratio):
    maps, rois = inputs(device, dtype, channels, layout)
    assert_values_and_gradients_near(
        lambda x: ps_roi_align(x, rois.to(device), (2, 3), 0.5, ratio),
        lambda x: tv.ps_roi_align(x, rois, (2, 3), 0.5, ratio),
        maps,
    )


@every_format
def test_pool_matches_torchvision(device, dtype, channels, layout):
    maps, rois = inputs(device, dtype, channels, layout)
    # torchvision's backward clips bins a pixel later than its forward, so it gets a smaller map.
    ours = value_and_gradient(lambda x: ps_roi_pool(x, rois.to(device), (2, 3), 0.5), maps)
    wide = maps.to("cpu", rois.dtype)
    assert_near(ours[0], tv.ps_roi_pool(wide, rois, (2, 3), 0.5))
    _, gradient = value_and_gradient(
        lambda x: tv.ps_roi_pool(x[..., :-1, :-1], rois, (2, 3), 0.5), wide
    )
    assert_near(ours[1], gradient)


@pytest.mark.parametrize("function, huge", [(ps_roi_align, 0), (ps_roi_pool, 6)])
def test_odd_boxes(device, function, huge):
    rois = [[-1, 0, 0, 2, 2], [0, 0, NAN, 2, 2], [0, 9, 9, 9, 9], [0, -1e30, -1e30, 1e30, 1e30]]
    pooled = function(ramp(device), torch.tensor(rois, device=device), 1)
    assert_near(pooled.flatten(), torch.tensor([0, NAN, 0, huge]))
    with pytest.raises(RuntimeError, match="a multiple of 2 x 2 channels"):
        function(ramp(device), torch.zeros(1, 5, device=device), 2)


def test_align_gives_zero_without_samples(device):
    pooled = ps_roi_align(ramp(device), torch.tensor([[0.0, 1, 1, 1, 1]], device=device), 1)
    assert_same(pooled, torch.zeros(1, 1, 1, 1))
