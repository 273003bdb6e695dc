import pytest
import torch
import torchvision.ops as tv
from support import assert_same, random_boxes, random_rois

from detops_torch import nms, roi_align

pytestmark = pytest.mark.filterwarnings("ignore:.*quantize.* deprecated")
every_dtype = pytest.mark.parametrize("dtype", [torch.quint8, torch.qint8, torch.qint32], ids=str)


@every_dtype
def test_nms(dtype):
    boxes = torch.quantize_per_tensor(random_boxes(100, 40, (5, 30)), 0.7, 30, dtype)
    scores = torch.quantize_per_tensor(torch.randperm(100) / 100, 0.01, 5, dtype)
    assert_same(nms(boxes, scores, 0.3), tv.nms(boxes, scores, 0.3))


@every_dtype
@pytest.mark.parametrize("aligned", [False, True])
def test_roi_align(dtype, aligned):
    maps = torch.quantize_per_tensor(torch.randn(1, 5, 13, 11), 0.05, 40, dtype)
    rois = torch.quantize_per_tensor(random_rois(30, 1, 12), 0.25, 40, dtype)
    ours, theirs = (f(maps, rois, 3, 0.9, 2, aligned) for f in (roi_align, tv.roi_align))
    assert (ours.dtype, ours.q_scale(), ours.q_zero_point()) == (dtype, 0.05, 40)
    # Only a mean that lies halfway between two codes may round the other way.
    difference = (ours.int_repr().int() - theirs.int_repr().int()).abs()
    assert difference.max() <= 1 and difference.float().mean() < 0.01
    assert ours.equal(roi_align(maps, rois.dequantize(), 3, 0.9, 2, aligned))


def test_unsupported_uses_are_refused():
    maps, rois = torch.ones(1, 2, 4, 4), torch.zeros(1, 5)
    by_channel = torch.quantize_per_channel(
        maps, torch.ones(2), torch.zeros(2).long(), 1, torch.qint8
    )
    with pytest.raises(RuntimeError, match="with one scale"):
        roi_align(by_channel, rois, 2)
    with pytest.raises(RuntimeError, match="'avg' for quantized input"):
        roi_align(torch.quantize_per_tensor(maps, 1, 0, torch.qint8), rois, 2, mode="max")


@pytest.mark.parametrize("code", [-(2**31), 2**31 - 1])
def test_extreme_codes_do_not_wrap(code):
    codes = torch.full((1, 1, 40, 40), code, dtype=torch.int32)
    rois = random_rois(50, 1, 10) + torch.tensor([0, 15, 15, 15, 15])
    pooled = roi_align(torch._make_per_tensor_quantized_tensor(codes, 1.0, 0), rois, 3)
    assert (pooled.int_repr() / code).min() > 0.9999
