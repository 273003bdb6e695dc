"""What every operator must have, so that none is left half done."""

import cProfile

import pytest
import torch
from samples import NAMES, all_samples, leaves, raw_calls, results_and_gradients, with_gradients
from support import ROOT, not_emulated
from torch.utils._pytree import tree_map

import detops_torch

REGISTERED = {
    schema.name.removeprefix("detops::"): schema
    for schema in torch._C._jit_get_all_schemas()
    if schema.name.startswith("detops::") and schema.arguments
}
every_sample = pytest.mark.parametrize("name", NAMES)
every_differentiable_sample = pytest.mark.parametrize(
    "name", [name for name, sample in all_samples("cpu").items() if sample.differentiable]
)


def assert_identical(actual, expected):
    torch.testing.assert_close(leaves(actual), leaves(expected), rtol=0, atol=0)


def test_samples_reach_every_operator():
    calls = [call for sample in all_samples("cpu").values() for call in raw_calls(sample)]
    assert {func._opname for func, _ in calls} == set(REGISTERED)


@pytest.mark.parametrize("name", [name for name in REGISTERED if name[0] != "_"])
def test_is_public_and_documented(name):
    assert name in detops_torch.__all__ and getattr(detops_torch, name).__doc__
    assert f"`{name}(" in (ROOT / "docs" / "operators.md").read_text()
    assert any(name in path.read_text() for path in (ROOT / "benchmarks" / "rows").glob("*.py"))


@not_emulated
@every_sample
@pytest.mark.parametrize("channels_last", [False, True])
def test_opcheck(device, name, channels_last):
    def laid_out(tensor):
        return tensor.movedim(1, 3).contiguous().movedim(3, 1) if tensor.dim() == 4 else tensor

    sample = all_samples(device)[name]
    checks = ["test_schema", "test_faketensor"]
    if channels_last:
        sample = sample._replace(tensors=tree_map(laid_out, sample.tensors))
    for index, (func, args) in enumerate(raw_calls(sample)):
        if index == 0 and not channels_last:
            torch.library.opcheck(func, args)
        else:
            args = torch.utils._pytree.tree_map_only(torch.Tensor, torch.Tensor.detach, args)
            torch.library.opcheck(func, args, test_utils=checks)


@every_sample
def test_raw_operators_refuse_malformed_tensors(name):
    for func, args in raw_calls(all_samples("cpu")[name]):
        for i, value in enumerate(args):
            if isinstance(value, torch.Tensor):
                for bad in (value.detach().cfloat(), value.detach().flatten()[0]):
                    with pytest.raises(RuntimeError, match=r"detops::\w+: expected"):
                        func(*args[:i], bad, *args[i + 1 :])


@every_differentiable_sample
def test_first_and_second_derivatives(device, name):
    sample = all_samples(device, torch.float64, count=3)[name]
    tensors, inputs = with_gradients(sample)

    def function(*replacements):
        swap = dict(zip(map(id, inputs), replacements))
        return leaves(sample.call(*tree_map(lambda t: swap.get(id(t), t), tensors)))[0]

    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@every_differentiable_sample
def test_python_autograd_runs_only_with_something_to_record(name):
    sample = all_samples("cpu")[name]
    tensors, _ = with_gradients(sample)

    def enters_python_autograd(*arguments):
        with cProfile.Profile() as profile:
            sample.call(*arguments)
        return any("autograd" in str(entry.code) for entry in profile.getstats())

    assert enters_python_autograd(*tensors) and not enters_python_autograd(*sample.tensors)
    with torch.no_grad():
        assert not enters_python_autograd(*tensors)


@not_emulated
@every_sample
def test_functionalize_sees_changes_in_place(device, name):
    sample = all_samples(device)[name]

    def change_and_call(*tensors):
        copies = tree_map(torch.clone, tensors)
        leaves(copies)[0][0].mul_(0.5)
        return sample.call(*copies)

    actual = torch.func.functionalize(change_and_call)(*sample.tensors)
    assert_identical(actual, change_and_call(*sample.tensors))


@every_sample
def test_no_boxes(device, name):
    sample = all_samples(device, count=0)[name]
    results = results_and_gradients(sample)
    fakes = (
        leaves(sample.call(*tree_map(lambda t: t.to("meta"), sample.tensors)))
        if sample.differentiable
        else []
    )
    assert [result.shape for result in results[: len(fakes)]] == [fake.shape for fake in fakes]
    if len(sample.tensors) > 1:
        assert all((result <= 0).all() for result in results)


@every_sample
def test_any_strides(device, name):
    sample = all_samples(device)[name]
    strided = tree_map(lambda t: t.repeat_interleave(2, -1)[..., ::2], sample.tensors)
    expected = results_and_gradients(sample)
    assert_identical(results_and_gradients(sample._replace(tensors=strided)), expected)


@not_emulated
@every_sample
def test_script_and_fx(device, name):
    sample = all_samples(device)[name]
    assert_identical(
        torch.jit.script(sample.function)(*sample.tensors, *sample.options), sample.call()
    )

    graph = torch.fx.symbolic_trace(
        lambda *tensors: sample.call(*(tensors[i] for i in range(len(sample.tensors))))
    )
    assert_identical(graph(*sample.tensors), sample.call())
    if sample.module is not None:
        for module in (torch.jit.script(sample.module), torch.fx.symbolic_trace(sample.module)):
            assert_identical(module(*sample.tensors), sample.call())
