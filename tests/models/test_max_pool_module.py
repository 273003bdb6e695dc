"""MaxPool2d is never less than torch's."""

import numpy
import pytest
import torch
from support import assert_same, events_of, laid_out, libraries_run_by, output_of, run_python
from torch import nn
from torch.autograd import forward_ad

from detops_torch import MaxPool2d, jit

MAPS = torch.randn(1, 8, 200, 200)


@pytest.mark.parametrize(
    "shape, options, layout, training, ours",
    [
        ((1, 64, 56, 56), (3, 2, 1), "contiguous", False, True),
        ((1, 64, 56, 56), (3, 2, 1), "contiguous", True, True),
        ((1, 64, 56, 56), (3, 2, 1), "channels_last", False, True),
        ((1, 64, 56, 56), (3, 2, 1), "channels_last", True, False),
        ((1, 64, 56, 56), (56,), "contiguous", True, False),
        ((1, 16, 14, 14), (2,), "contiguous", False, False),
    ],
)
def test_the_faster_kernel_runs(shape, options, layout, training, ours):
    maps = laid_out(torch.randn(shape), layout).requires_grad_(training)
    for pool in (MaxPool2d(*options), jit.script(MaxPool2d(*options))):
        assert ("aten::max_pool2d" not in events_of(lambda pool=pool: pool(maps))) == ours


def test_forward_mode():
    ours, theirs, tangent = MaxPool2d(2), nn.MaxPool2d(2), torch.randn_like(MAPS)
    assert libraries_run_by(lambda: ours(MAPS)) == {"detops"}
    expected = torch.func.jvp(theirs, (MAPS,), (tangent,))
    torch.testing.assert_close(torch.func.jvp(ours, (MAPS,), (tangent,)), expected)
    with forward_ad.dual_level():
        assert_same(
            forward_ad.unpack_dual(ours(forward_ad.make_dual(MAPS, tangent)))[1], expected[1]
        )

    def curvature(pool):
        return torch.func.jvp(
            torch.func.grad(lambda x: pool(x).square().sum()), (MAPS,), (tangent,)
        )

    torch.testing.assert_close(curvature(ours), curvature(theirs))


@pytest.mark.parametrize("stride", [[], (), 1, numpy.int64(2), torch.tensor(2)])
@pytest.mark.parametrize(
    "form",
    [
        lambda x: x,
        lambda x: x.to_mkldnn(),
        lambda x: torch.quantize_per_tensor(x, 0.1, 100, torch.quint8),
        lambda x: x[0].permute(1, 2, 0).contiguous().permute(2, 0, 1),
        lambda x: x.permute(0, 3, 2, 1).contiguous().permute(0, 3, 2, 1),
        lambda x: x[:0],
    ],
)
def test_results_are_torchs_with_their_strides(form, stride):
    input, stock = form(MAPS), nn.MaxPool2d(3, stride)
    actual, expected = MaxPool2d(3, stride)(input), stock(input)
    assert actual.layout == expected.layout
    torch.testing.assert_close(actual.to_dense(), expected.to_dense(), check_stride=True)


def test_an_empty_stride_scripts():
    assert_same(jit.script(MaxPool2d(3, []))(MAPS), nn.MaxPool2d(3)(MAPS))


def test_hooks_see_real_tensors_after_fx():
    model, seen = nn.Sequential(MaxPool2d(2)), []
    model[0].register_forward_hook(lambda *call: seen.append(call[2].shape))
    torch.fx.symbolic_trace(model)(MAPS)
    assert seen == [(1, 8, 100, 100)]


def test_errors_are_torchs():
    with pytest.raises(RuntimeError, match="pad should be at most half"):
        MaxPool2d(3, 1, 2)(MAPS)


@pytest.mark.filterwarnings("ignore")
def test_fx_quantization_stays_in_int8():
    quantize_fx = pytest.importorskip("torch.ao.quantization.quantize_fx")
    stock = nn.Sequential(nn.Conv2d(8, 8, 1), nn.MaxPool2d(2), nn.Conv2d(8, 8, 1)).eval()
    results = []
    for model in (stock, nn.Sequential(stock[0], MaxPool2d(2), stock[2]).eval()):
        mapping = torch.ao.quantization.get_default_qconfig_mapping(torch.backends.quantized.engine)
        prepared = quantize_fx.prepare_fx(model, mapping, (MAPS,))
        prepared(MAPS)
        quantized = quantize_fx.convert_fx(prepared)
        results.append((quantized(MAPS), quantized.code.count(".dequantize()")))
    assert_same(results[1][0], results[0][0])
    assert results[1][1] == results[0][1] == 1


@pytest.mark.slow
def test_dtensor():
    script = """
import torch, detops_torch
from torch.distributed import HashStore, device_mesh, init_process_group, tensor
init_process_group("gloo", store=HashStore(), rank=0, world_size=1)
maps = torch.randn(2, 8, 99, 99)
mesh = device_mesh.init_device_mesh("cpu", (1,))
spread = tensor.distribute_tensor(maps, mesh, [tensor.Shard(0)])
for pool in (torch.nn.MaxPool2d(2), detops_torch.MaxPool2d(2)):
    try:
        print(pool(spread).full_tensor().sum())
    except NotImplementedError as error:  # from an older torch
        print(error)
torch.distributed.destroy_process_group()
"""
    stock, ours = output_of(run_python("-c", script, GLOO_SOCKET_IFNAME="lo")).splitlines()[-2:]
    assert ours == stock
