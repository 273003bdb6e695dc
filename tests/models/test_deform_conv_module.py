"""convert(), on torchvision's DeformConv2d."""

import copy
from unittest import mock

import pytest
import torch
import torchvision
from support import libraries_run_by
from torch.nn.utils.parametrize import register_parametrization
from torch.testing import assert_close

from detops_torch import convert, explain, jit


@pytest.fixture(params=[True, False], ids=["bias", "no bias"])
def case(request, device):
    stock = torchvision.ops.DeformConv2d(4, 6, 3, padding=1, groups=2, bias=request.param).to(
        device
    )
    inputs = [torch.randn(2, channels, 5, 6, device=device) for channels in (4, 18, 9)]
    inputs[0] = inputs[0].contiguous(memory_format=torch.channels_last)
    return convert(copy.deepcopy(stock)), stock, inputs


def test_same_results_by_every_route(case):
    converted, stock, inputs = case
    routes = [converted, copy.deepcopy(converted), jit.script(converted)]
    routes += [torch.compile(converted, fullgraph=True, backend="aot_eager")]
    routes += [torch.export.export(converted, tuple(inputs)).module()]
    for module in routes:
        assert_close(module(*inputs), stock(*inputs), check_stride=True)
        assert libraries_run_by(lambda module=module: module(*inputs)) == {"detops"}
    assert_close(converted(*inputs[:2]), stock(*inputs[:2]))
    for module in (converted, stock):
        module(*inputs).square().sum().backward()
    assert_close(converted.weight.grad, stock.weight.grad, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16], ids=str)
def test_autocast_keeps_torchvisions_precision(case, device, dtype):
    converted, stock, (image, offset, mask) = case
    image, offset = image.to(dtype), offset.bfloat16()
    expected = stock(image.float(), offset.float(), mask).to(dtype)
    exported = torch.export.export(converted, (image.float(), offset, mask)).module()
    for module in (converted, jit.script(converted), exported):
        with torch.autocast(device, torch.bfloat16):
            assert_close(module(image, offset, mask), expected)


def test_a_parametrization_runs_once_a_call(case):
    converted, stock, inputs = case
    outputs = []
    for module in (converted, stock):
        register_parametrization(module, "weight", torch.nn.Dropout())
        torch.manual_seed(0)
        outputs.append(module(*inputs))
    assert_close(*outputs)
    assert "runs on detops" in explain(converted) and "before that" in explain(stock)


def test_an_odd_bias_runs_as_stock(case):
    converted, stock, inputs = case
    converted.bias = stock.bias = torch.nn.Parameter(inputs[0].new_ones(1, 6, 1, 1))
    assert_close(converted(*inputs), stock(*inputs))


def test_a_patched_function_keeps_running(case):
    converted, _, inputs = case
    with mock.patch("torchvision.ops.deform_conv.deform_conv2d", return_value="patched"):
        assert converted(*inputs) == "patched"
