import random

import pytest
import torch
from support import (
    FLOATS,
    INF,
    NAN,
    assert_near,
    assert_same,
    for_each_seed,
    not_emulated,
    routes_of,
    threads,
)
from torch.nn.functional import grid_sample

from detops_torch import multi_scale_deformable_attention as attend

SHAPES = [(5, 7), (3, 2)]


def reference(value, shapes, locations, weights, points=None, method="bilinear"):
    points = points or [weights.size(4)] * len(shapes)
    places, shares = locations.flatten(3, -2).split(points, 3), weights.flatten(3).split(points, 3)
    levels, total = value.split([height * width for height, width in shapes], 1), 0
    for level, (height, width), place, share in zip(levels, shapes, places, shares):
        maps = level.permute(0, 2, 3, 1).flatten(0, 1).unflatten(2, (height, width))
        if method == "discrete":
            size = place.new_tensor([width, height])
            place = ((place.detach() * size + 0.5).trunc().relu().minimum(size - 1) + 0.5) / size
        grid = 2 * place.transpose(1, 2).flatten(0, 1) - 1
        mode = "nearest" if method == "discrete" else method
        samples = grid_sample(maps, grid, mode, align_corners=False).unflatten(0, (len(value), -1))
        total = total + (samples.permute(0, 3, 1, 4, 2) * share[..., None]).sum(3)
    return total.flatten(2)


def inputs(shapes=SHAPES, batch=2, queries=5, heads=2, width=4, points=(2, 3), dtype=torch.float32):
    value = torch.randn(batch, sum(h * w for h, w in shapes), heads, width).to(dtype)
    wide = torch.promote_types(dtype, torch.float32)
    locations = torch.rand(batch, queries, heads, *points, 2, dtype=wide) * 1.6 - 0.3
    return value, locations, torch.rand(batch, queries, heads, *points, dtype=wide)


def results(function, tensors, shapes=SHAPES, *options):
    value, locations, weights = leaves = [tensor.detach().requires_grad_() for tensor in tensors]
    output = function(value, shapes, locations, weights, *options)
    grad = torch.randint(-4, 5, output.shape, generator=torch.Generator().manual_seed(1)) / 8
    gradients = torch.autograd.grad(output, leaves, grad.to(output), allow_unused=True)
    return [output.detach(), *(gradient for gradient in gradients if gradient is not None)]


def assert_matches_reference(device, tensors, *arguments):
    actual = results(attend, [tensor.to(device) for tensor in tensors], *arguments)
    wide = [tensor.to(torch.promote_types(tensor.dtype, torch.float32)) for tensor in tensors]
    assert actual[0].dtype == actual[1].dtype == tensors[0].dtype
    for ours, theirs in zip(actual, results(reference, wide, *arguments), strict=True):
        assert_near(ours, theirs)


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
@pytest.mark.parametrize("width", [1, 5, 16, 32, 48, 70])
def test_matches_grid_sample(device, dtype, width):
    assert_matches_reference(device, inputs(width=width, dtype=dtype))


def test_random_cases(device):
    def check():
        shapes = [(random.randint(1, 9), random.randint(1, 9)) for _ in range(random.randint(1, 5))]
        points = [random.choice([1, 2, 4, 7, 70]) for _ in shapes]
        sizes = [random.choice(options) for options in ([1, 3], [1, 9, 40], [1, 3], [2, 32])]
        tensors = inputs(shapes, *sizes, [sum(points)], torch.float64)
        method = random.choice(["bilinear", "discrete"])
        with threads(random.choice([1, 5])):
            assert_matches_reference(device, tensors, shapes, points, method)

    for_each_seed(check)


def test_samples_at_the_border(device):
    edges = torch.tensor([0, 1, -0.5 / 4, 4.5 / 4, 0.5 / 4, 3.5 / 4, 1e30, -1e30, 0.4])
    locations = torch.cartesian_prod(edges, edges).view(1, -1, 1, 1, 1, 2)
    tensors = torch.randn(1, 16, 1, 3), locations, torch.rand(locations.shape[:-1])
    assert_matches_reference(device, tensors, [(4, 4)])


def test_discrete_clamps_any_location(device):
    locations = torch.tensor([[-1e30, 1e30], [1e30, -INF], [0.24, 0.25]]).view(1, 3, 1, 1, 1, 2)
    value, weights = torch.arange(4.0).view(1, 4, 1, 1), torch.ones(1, 3, 1, 1, 1)
    tensors = [tensor.to(device) for tensor in (value, locations, weights)]
    assert results(attend, tensors, [(2, 2)], None, "discrete")[0].flatten().tolist() == [2, 1, 2]


@pytest.mark.skipif(
    torch.backends.cpu.get_cpu_capability() not in ("AVX2", "AVX512"),
    reason="grid_sample rounds another way without a fused multiply-add",
)
def test_takes_the_slope_that_grid_sample_takes_on_pixel_centres(device):
    centres = torch.cartesian_prod((torch.arange(137) + 0.5) / 137, torch.tensor([0.5]))
    tensors = (
        torch.randn(1, 137, 1, 2) / 50,
        centres.view(1, -1, 1, 1, 1, 2),
        torch.ones(1, 137, 1, 1, 1),
    )
    assert_matches_reference(device, tensors, [(1, 137)])


def test_what_is_not_finite_stays_where_it_is_read(device):
    value, weights = torch.ones(1, 16, 1, 1), torch.ones(1, 4, 1, 1, 1)
    value[0, 0] = NAN
    locations = torch.tensor([[NAN, 0.5], [0.5, INF], [-2, -2], [0.7, 0.7]]).view(1, 4, 1, 1, 1, 2)
    output, grad_value, *_ = results(
        attend, [t.to(device) for t in (value, locations, weights)], [(4, 4)]
    )
    assert_near(output.flatten(), torch.tensor([NAN, 0, 0, 1]))
    assert grad_value.isfinite().all()


def test_levels_without_pixels_or_points(device):
    tensors = [tensor.to(device) for tensor in inputs(points=[5])]
    value, locations, weights = tensors
    padded = attend(value, [(0, 3), *SHAPES], locations, weights, [1, 4, 0])
    expected = attend(value[:, :35], SHAPES[:1], locations[:, :, :, 1:], weights[..., 1:], [4])
    assert_near(padded, expected)
    nothing = results(attend, [value, locations[:, :, :, :0], weights[..., :0]], SHAPES, [0, 0])
    assert nothing[0].shape == (2, 5, 8) and not nothing[0].any() and not nothing[1].any()


def test_shapes_as_a_tensor_or_any_list(device):
    tensors = [tensor.to(device) for tensor in inputs()]
    for shapes in (
        torch.tensor(SHAPES),
        torch.tensor(SHAPES, device=device).int(),
        [[5, 7], [3, 2]],
    ):
        for ours, expected in zip(results(attend, tensors, shapes), results(attend, tensors)):
            assert_near(ours, expected)


def test_mixed_dtypes_narrow_nothing(device):
    value, locations, weights = (tensor.to(device) for tensor in inputs())
    wide = attend(value.double(), SHAPES, locations.double() + 1e-9, weights.double())
    assert_same(attend(value, SHAPES, locations.double() + 1e-9, weights), wide.float())
    with torch.autocast(device, torch.bfloat16):
        assert_near(attend(value, SHAPES, locations, weights), wide)


def test_same_bits_on_any_threads(device, repeatable):
    tensors = [tensor.to(device) for tensor in inputs(batch=1, queries=300, width=32)]
    with threads(1):
        expected = results(attend, tensors)
    with threads(7):
        torch.testing.assert_close(results(attend, tensors), expected, rtol=0, atol=0)


@not_emulated
def test_both_cpu_routes_agree():
    value, locations, weights = inputs(queries=300, width=32)
    calls = [lambda n=n: attend(value, SHAPES, locations[:, :n], weights[:, :n]) for n in (3, 300)]
    assert [*map(routes_of, calls)] == [{"in place"}, {"copied heads"}]
    assert_same(calls[0](), calls[1]()[:, :3])


def test_saves_only_its_inputs():
    tensors, saved = [tensor.requires_grad_() for tensor in inputs()], []
    with torch.autograd.graph.saved_tensors_hooks(lambda t: saved.append(t.data_ptr()), id):
        attend(tensors[0], SHAPES, *tensors[1:])
    assert saved == [tensor.data_ptr() for tensor in tensors]


@pytest.mark.parametrize(
    "change, words",
    [
        ({"spatial_shapes": [(5, 7), (3, 3)]}, r"the 41 pixels of value, got 44 .* \[5, 7, 3, 3\]"),
        ({"spatial_shapes": [(41, 1)]}, r"\[2, Q, 2, 1, P, 2\], got \[2, 5, 2, 2, 3, 2\]"),
        ({"spatial_shapes": [(5, 7, 1), (3, 2, 1)]}, "a height and a width per level, got 3"),
        ({"spatial_shapes": [(-5, -7), (3, 2)]}, "spatial_shapes from 0"),
        ({"spatial_shapes": torch.ones(2, 2)}, "integer dtype, got Float"),
        ({"attention_weights": torch.ones(2, 4, 2, 2, 3)}, r"\[2, 5, 2, 2, 3\], got \[2, 4, 2"),
        ({"points_per_level": [6]}, r"each of the 2 levels of spatial_shapes, got \[6\]"),
        ({"points_per_level": [3, 3]}, r"sampling_locations of shape \[2, Q, 2, 6, 2\]"),
        ({"method": "cubic"}, "'bilinear', 'discrete', got 'cubic'"),
    ],
)
def test_bad_arguments(change, words):
    given = dict(zip(["value", "sampling_locations", "attention_weights"], inputs()))
    with pytest.raises((RuntimeError, ValueError), match=words):
        attend(**given | {"spatial_shapes": SHAPES} | change)


def test_second_derivative_takes_the_slope_of_the_first():
    centres = torch.cartesian_prod((torch.arange(167) + 0.5) / 167, torch.tensor([0.5]))
    locations = centres.view(1, -1, 1, 1, 1, 2).requires_grad_()
    weights = torch.ones(1, 167, 1, 1, 1, requires_grad=True)
    output = attend(torch.randn(1, 167, 1, 1), [(1, 167)], locations, weights)
    slopes = torch.autograd.grad(output.sum(), locations, create_graph=True)[0][..., 0]
    assert_near(torch.autograd.grad(slopes.sum(), weights)[0], slopes)
