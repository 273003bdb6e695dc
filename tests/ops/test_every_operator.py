"""What every operator must have, so that none is left half done."""

import cProfile
import re

import numpy
import pytest
import torch
from samples import (
    NAMES,
    all_samples,
    leaves,
    names_where,
    raw_calls,
    results_and_gradients,
    with_gradients,
)
from support import ROOT, not_emulated
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.symbolic_shapes import ShapeEnv
from torch.utils._pytree import tree_flatten, tree_map, tree_map_only, tree_unflatten

import detops_torch

REGISTERED = {
    schema.name.removeprefix("detops::"): schema
    for schema in torch._C._jit_get_all_schemas()
    if schema.name.startswith("detops::") and "Tensor" in str(schema).partition("->")[2]
}
every_sample = pytest.mark.parametrize("name", NAMES)
every_differentiable_sample = pytest.mark.parametrize(
    "name", names_where(lambda sample: sample.differentiable)
)


def assert_identical(actual, expected):
    torch.testing.assert_close(leaves(actual), leaves(expected), rtol=0, atol=0)


def test_samples_reach_every_operator():
    samples = all_samples("cpu", with_rle=True).values()
    calls = [call for sample in samples for call in raw_calls(sample)]
    of_overrides = {
        "_conv2d_by_route",
        "_conv2d_backward_by_route",
        "_max_pool2d",
        "_max_pool2d_backward",
    }
    reached = {func._opname for func, _ in calls} | of_overrides
    assert reached == {*REGISTERED, "_encode_rle", "_paste_masks_rle"}


@pytest.mark.parametrize("name", [name for name in REGISTERED if name[0] != "_"])
def test_is_public_and_documented(name):
    assert name in detops_torch.__all__ and getattr(detops_torch, name).__doc__
    assert f"`{name}(" in (ROOT / "docs" / "operators.md").read_text()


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
            args = tree_map_only(torch.Tensor, torch.Tensor.detach, args)
            torch.library.opcheck(func, args, test_utils=checks)


@pytest.mark.parametrize("name", [name for name in NAMES if not name.startswith("conv2d")])
def test_raw_operators_refuse_malformed_tensors(name):
    """conv2d takes whatever torch's takes, and leaves the rest to torch's errors."""
    for func, args in raw_calls(all_samples("cpu")[name]):
        for i, value in enumerate(args):
            if isinstance(value, torch.Tensor):
                for bad in (value.detach().cfloat(), value.detach().flatten()[0]):
                    with pytest.raises(RuntimeError, match=r"detops::\w+: expected"):
                        func(*args[:i], bad, *args[i + 1 :])


@not_emulated
@every_sample
def test_fake_kernels_refuse_the_shapes_that_real_ones_do(name):
    def refuses(func, args):
        try:
            func(*args)
        except RuntimeError as error:
            assert re.search(r"detops::\w+: expected|broadcast", str(error)) or name.startswith(
                "conv2d"
            )
            return True
        return False

    for index, (func, args) in enumerate(raw_calls(all_samples("cpu")[name])):
        flat, structure = tree_flatten(tree_map_only(torch.Tensor, torch.Tensor.detach, args))
        for i, tensor in enumerate(flat):
            if not isinstance(tensor, torch.Tensor):
                continue
            # Backward operators get their sizes from our own code, so only ranks are checked.
            longer = [torch.cat([tensor] * 2, axis) for axis in range(tensor.dim()) if index == 0]
            for changed in (tensor[None], tensor.flatten()[0], *longer):
                real = tree_unflatten([*flat[:i], changed, *flat[i + 1 :]], structure)
                with FakeTensorMode(shape_env=ShapeEnv(), static_shapes=True) as mode:
                    fake = refuses(func, tree_map_only(torch.Tensor, mode.from_tensor, real))
                assert fake == refuses(func, real), (func, i, changed.shape)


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
        leaves(copies)[0][0].copy_(leaves(copies)[0][1] * 0.5)
        return sample.call(*copies)

    actual = torch.func.functionalize(change_and_call)(*sample.tensors)
    assert_identical(actual, change_and_call(*sample.tensors))


def without_boxes(name):
    """The sample with no boxes, or for the operators that take none, with no images."""
    sample = all_samples("cpu", count=0)[name]
    return sample._replace(tensors=[sample.tensors[0][:0]]) if len(sample.tensors) == 1 else sample


@every_sample
def test_no_boxes(device, name):
    sample, usual = without_boxes(name), leaves(all_samples("cpu")[name].call())
    sample = sample._replace(tensors=tree_map(lambda tensor: tensor.to(device), sample.tensors))
    results = results_and_gradients(sample)
    outputs, gradients = results[: len(usual)], results[len(usual) :]
    assert [output.dtype for output in outputs] == [output.dtype for output in usual]
    expected = sample.empty_results or [full[:0] for full in usual]
    assert_identical([output.cpu() for output in outputs], expected)
    inputs = leaves(sample.tensors[: sample.differentiable])
    assert_identical(gradients, [torch.zeros_like(tensor) for tensor in inputs])


@pytest.mark.parametrize("name", names_where(lambda sample: sample.takes_bare_empty))
def test_no_boxes_without_columns(name):
    """As torch.tensor([]) gives them. torchvision's box_iou refuses them too."""
    sample = without_boxes(name)
    bare = tree_map(lambda t: t.flatten() if t.dim() == 2 and len(t) == 0 else t, sample.tensors)
    expected = results_and_gradients(sample)
    actual = results_and_gradients(sample._replace(tensors=bare))
    outputs = len(leaves(sample.call()))
    assert_identical(actual[:outputs], expected[:outputs])
    assert [gradient.numel() for gradient in actual] == [gradient.numel() for gradient in expected]


@every_sample
def test_results_fill_their_storage(device, name):
    """torch.save writes the whole storage, so any slack would leak freed memory."""
    for result in results_and_gradients(all_samples(device, count=40)[name]):
        assert result.untyped_storage().nbytes() == result.nbytes


@every_differentiable_sample
@pytest.mark.parametrize("channels_last", [False, True])
def test_results_can_be_changed_in_place(name, channels_last):
    sample = all_samples("cpu")[name]
    sample = sample.channels_last() if channels_last else sample
    tensors, inputs = with_gradients(sample)
    actual = torch.autograd.grad(leaves(sample.call(*tensors))[0].mul_(2).sum(), inputs)
    expected = torch.autograd.grad(2 * leaves(sample.call(*tensors))[0].sum(), inputs)
    torch.testing.assert_close(actual, expected)


@every_sample
def test_any_strides(device, name, repeatable):
    sample = all_samples(device)[name]
    strided = tree_map(lambda t: t.repeat_interleave(2, -1)[..., ::2], sample.tensors)
    expected = results_and_gradients(sample)
    assert_identical(results_and_gradients(sample._replace(tensors=strided)), expected)


@not_emulated
@every_sample
@pytest.mark.parametrize("number", [torch.tensor, numpy.int64])
def test_sizes_may_be_tensors_or_numpys(name, number):
    sample = all_samples("cpu")[name]
    options = tree_map(lambda value: number(value) if type(value) is int else value, sample.options)
    assert_identical(sample._replace(options=options).call(), sample.call())


@not_emulated
@every_sample
def test_script_and_fx(device, name):
    sample = all_samples(device)[name]
    assert_identical(detops_torch.jit.script(sample.function)(*sample.arguments()), sample.call())

    graph = torch.fx.symbolic_trace(
        lambda *tensors: sample.call(*(tensors[i] for i in range(len(sample.tensors))))
    )
    assert_identical(graph(*sample.tensors), sample.call())
    if sample.module is not None:
        for module in (
            detops_torch.jit.script(sample.module),
            torch.fx.symbolic_trace(sample.module),
        ):
            assert_identical(module(*sample.tensors), sample.call())


@pytest.mark.parametrize(
    "call",
    [
        lambda x: torch.ops.detops.ps_roi_pool(x, x.new_zeros(1, 5), 1.0, 0, 0),
        lambda x: torch.ops.detops.max_pool(x, [2, 2], [0, 1]),
        lambda x: torch.ops.detops.max_pool(x, [2, 2], None, [1]),
        lambda x: torch.ops.detops.sigmoid_focal_loss(x, x, 0.25, 2, "none", 1),
    ],
)
@pytest.mark.parametrize("place", ["cpu", "meta"])
def test_fake_kernels_name_bad_options_too(call, place):
    with pytest.raises(RuntimeError, match=r"detops::\w+: expected"):
        call(torch.ones(1, 4, 4, 4, device=place))
