"""The mean of a constant is that constant, however large the bin. See Note [Long sums]."""

import pytest
import torch
import torchvision.ops as tv
from support import EMULATED, assert_near, laid_out

import detops_torch as ops

SQUARE, THIN = (700, 700) if EMULATED else (5900, 5900), (2, 300_000 if EMULATED else 3_000_000)

MEANS = {
    "roi_align": lambda x, w, h: ops.roi_align(x, x.new_tensor([[0, 0, 0, w, h]]), 1, aligned=True),
    "ps_roi_align": lambda x, w, h: ops.ps_roi_align(x, x.new_tensor([[0, 0, 0, w, h]]), 1),
    "ps_roi_pool": lambda x, w, h: ops.ps_roi_pool(x, x.new_tensor([[0, 0, 0, w, h]]), 1),
    "roi_align_rotated": lambda x, w, h: ops.roi_align_rotated(
        x, x.new_tensor([[0, w / 2, h / 2, w, h, 0]]), 1
    ),
}


@pytest.mark.parametrize("size", [SQUARE, THIN, THIN[::-1]], ids=["square", "wide", "tall"])
@pytest.mark.parametrize("name", MEANS)
def test_mean_of_a_constant(device, name, size):
    maps = torch.tensor(0.7, device=device).expand(1, 1, *size)
    tolerance = 1e-5 if max(size) > 4096 else 1e-4  # the emulator's square is summed in float32
    assert MEANS[name](maps, size[1], size[0]).item() == pytest.approx(0.7, rel=tolerance)


@pytest.mark.parametrize("layout", ["contiguous", "channels_last"])
def test_long_bins_beside_short_ones(device, layout):
    maps = laid_out(torch.randn(1, 20, 3, 9000).cumsum(3) / 50, layout)
    rois = torch.tensor([[0, 1, 0, 8900, 3], [0, 5, 0, 30, 2], [0, -9000, 0, 9000, 3.0]])
    expected = tv.roi_align(maps.double(), rois.double(), 2, aligned=True)
    assert_near(ops.roi_align(maps.to(device), rois.to(device), 2, aligned=True), expected)
    centred = torch.cat([rois[:, :1], rois[:, 1:].view(-1, 2, 2).mean(1)], 1)
    turned = torch.cat([centred, rois[:, 3:] - rois[:, 1:3], torch.zeros(3, 1)], 1)
    assert_near(ops.roi_align_rotated(maps.to(device), turned.to(device), 2), expected)
