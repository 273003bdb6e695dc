"""Every way that torch differentiates or maps a call, for every operator."""

import pytest
import torch
from samples import all_samples, leaves, names_where, with_gradients
from support import not_emulated
from torch.autograd import forward_ad
from torch.testing import assert_close
from torch.utils._pytree import tree_map, tree_map_only

DIFFERENTIABLE = names_where(lambda sample: sample.differentiable)
every_gradient = pytest.mark.parametrize("name", DIFFERENTIABLE)
every_second_derivative = pytest.mark.parametrize(
    "name", names_where(lambda sample: sample.differentiable and sample.derivatives != 1)
)


def as_function(sample):
    """The sample's first result as a function of its differentiable tensors, and those."""
    tensors, inputs = with_gradients(sample)

    def function(*replacements):
        swap = dict(zip(map(id, inputs), replacements))
        return leaves(sample.call(*tree_map(lambda t: swap.get(id(t), t), tensors)))[0]

    return function, tuple(inputs)


def small(name, device, **changes):
    return all_samples(device, torch.float64, **{"count": 3, **changes})[name]


def energy_of(function):
    return lambda *inputs: function(*inputs).square().sum()


def hessian_times(function, inputs, vectors):
    gradients = torch.autograd.grad(energy_of(function)(*inputs), inputs, create_graph=True)
    return torch.autograd.grad(gradients, inputs, vectors)


@pytest.mark.parametrize("name", names_where(lambda s: s.differentiable and s.derivatives))
def test_first_and_second_derivatives(device, name, repeatable):
    sample = small(name, device)
    function, inputs = as_function(sample)
    assert torch.autograd.gradcheck(function, inputs, fast_mode=True)
    assert sample.derivatives < 2 or torch.autograd.gradgradcheck(function, inputs, fast_mode=True)


@pytest.mark.parametrize("name", names_where(lambda s: s.differentiable and s.derivatives))
def test_finite_differences_on_unfriendly_geometry(device, name, repeatable):
    sample = small(name, device, count=12, batch=1, unfriendly=True)
    function, inputs = as_function(
        sample._replace(differentiable=2) if sample.box_gradient else sample
    )
    directions = [torch.randn_like(tensor) for tensor in inputs]
    result = function(*inputs)
    weights = torch.randn_like(result)
    slope = sum(
        map(torch.sum, map(torch.mul, torch.autograd.grad(result, inputs, weights), directions))
    )
    ahead, behind = (
        function(*(x + step * d for x, d in zip(inputs, directions))) for step in (1e-7, -1e-7)
    )
    assert_close(slope, ((ahead - behind) * weights).sum() / 2e-7, rtol=1e-5, atol=1e-5)


@not_emulated
@every_gradient
@pytest.mark.parametrize("hooks", ["save_on_cpu", "checkpoint"])
def test_saved_tensor_hooks(device, name, hooks):
    sample = small(name, device)
    function, inputs = as_function(sample)

    def derivatives(function):
        first = torch.autograd.grad(energy_of(function)(*inputs), inputs)
        return first, () if sample.derivatives == 1 else hessian_times(function, inputs, inputs)

    expected = derivatives(function)
    if hooks == "checkpoint":
        checkpoint = torch.utils.checkpoint.checkpoint
        actual = derivatives(lambda *given: checkpoint(function, *given, use_reentrant=False))
    else:
        with torch.autograd.graph.save_on_cpu():
            actual = derivatives(function)
    assert_close(actual, expected)


@not_emulated
@every_gradient
def test_batched_gradients(device, name):
    """As `jacobian` and `hessian` take them with vectorize=True."""
    sample = small(name, device)
    function, inputs = as_function(sample)
    outputs = [[function(*inputs)]]
    if sample.derivatives != 1:
        outputs.append(torch.autograd.grad(energy_of(function)(*inputs), inputs, create_graph=True))
    for results in outputs:
        grads = [torch.randn(2, *result.shape).to(result) for result in results]
        batched = torch.autograd.grad(results, inputs, grads, True, is_grads_batched=True)
        for i in range(2):
            expected = torch.autograd.grad(results, inputs, [grad[i] for grad in grads], True)
            assert_close([gradient[i] for gradient in batched], expected)


@not_emulated
@pytest.mark.parametrize("name", names_where(lambda sample: not sample.data_dependent))
def test_an_empty_vmap(device, name):
    sample = all_samples(device)[name]
    nothing = tree_map(lambda tensor: tensor[None][:0], sample.tensors)
    expected = [result[None][:0] for result in leaves(sample.call())]
    assert_close(leaves(torch.func.vmap(sample.call)(*nothing)), expected)
    if sample.differentiable and not name.startswith("conv2d"):  # torch's backward refuses that
        gradient = torch.func.grad(lambda *tensors: leaves(sample.call(*tensors))[0].sum())
        assert_close(torch.func.vmap(gradient)(*nothing), nothing[0])


@not_emulated
@every_second_derivative
def test_forward_mode(device, name):
    function, inputs = as_function(small(name, device))
    tangents = tuple(map(torch.randn_like, inputs))
    result, pushed = torch.func.jvp(function, inputs, tangents)
    weights = torch.randn_like(result)
    pulled = torch.autograd.grad(function(*inputs), inputs, weights)
    assert_close((pushed * weights).sum(), sum(map(torch.sum, map(torch.mul, pulled, tangents))))
    with forward_ad.dual_level(), torch.no_grad(), torch.autograd.graph.save_on_cpu():
        duals = map(forward_ad.make_dual, inputs, tangents)
        assert_close(forward_ad.unpack_dual(function(*duals)).tangent, pushed)


@not_emulated
@pytest.mark.parametrize("name", names_where(lambda s: s.differentiable and s.derivatives == 2))
def test_forward_over_reverse(device, name):
    function, inputs = as_function(small(name, device))
    tangents = tuple(map(torch.randn_like, inputs))
    gradient = torch.func.grad(energy_of(function), tuple(range(len(inputs))))
    actual = torch.func.jvp(gradient, inputs, tangents)[1]
    assert_close(actual, hessian_times(function, inputs, tangents))


@not_emulated
def test_hessians_agree_or_raise():
    function, (first, second) = as_function(small("box_iou", "cpu"))
    energy = energy_of(lambda boxes: function(boxes, second))
    expected = torch.autograd.functional.hessian(energy, first)
    assert_close(torch.func.hessian(energy)(first), expected)
    assert_close(torch.func.jacrev(torch.func.jacfwd(energy))(first), expected)
    with pytest.raises(NotImplementedError, match="no jvp of a jvp"):
        torch.func.jacfwd(torch.func.jacfwd(energy))(first)


@not_emulated
@pytest.mark.parametrize("name", names_where(lambda s: s.differentiable and s.derivatives == 1))
def test_forward_mode_raises_where_it_is_missing(name):
    function, inputs = as_function(small(name, "cpu"))
    with pytest.raises(NotImplementedError, match="no forward mode"):
        torch.func.jvp(function, inputs, inputs)


@not_emulated
@pytest.mark.parametrize("name", names_where(lambda sample: not sample.differentiable))
def test_a_tangent_is_ignored_where_a_gradient_is(name):
    sample = all_samples("cpu")[name]

    def dual(tensor):
        return (
            forward_ad.make_dual(tensor, tensor.clone()) if tensor.is_floating_point() else tensor
        )

    with forward_ad.dual_level():
        actual = sample.call(*tree_map_only(torch.Tensor, dual, sample.tensors))
    assert_close(actual, sample.call())
