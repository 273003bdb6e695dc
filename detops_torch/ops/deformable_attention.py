"""Multi-scale deformable attention."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .._tracing import variables
from . import _bilinear
from ._autograd import Call, backward_of, backward_of_backward
from ._fake import Checks, fake_of

torch.fx.wrap("_attend")


def multi_scale_deformable_attention(
    value: Tensor,
    spatial_shapes: Tensor | list[tuple[int, int]],
    sampling_locations: Tensor,
    attention_weights: Tensor,
    points_per_level: list[int] | None = None,
    method: str = "bilinear",
) -> Tensor:
    """For each query and head, a weighted sum of samples from several maps: [B, Q, heads * D].

    A location (x, y) samples its level at (x * width - 1/2, y * height - 1/2), with zeros outside,
    as `grid_sample` does with `align_corners=False`.

    Args:
        value: [B, S, heads, D], the pixels of each level in row-major order, level after level.
        spatial_shapes: (height, width) per level. A tensor on a GPU costs a synchronisation.
        sampling_locations: [B, Q, heads, levels, points, 2], where [0, 1] spans a level.
        attention_weights: the same without the last axis.
        points_per_level: if given, those two have one axis for the points of all levels.
        method: "discrete" reads the one pixel at (x * width + 1/2, y * height + 1/2), truncated
            and clamped to the level, and gives the locations no gradient.

    Examples:
        >>> value = torch.arange(4.0).view(1, 4, 1, 1)
        >>> centre, weight = torch.full((1, 1, 1, 1, 1, 2), 0.5), torch.ones(1, 1, 1, 1, 1)
        >>> multi_scale_deformable_attention(value, [(2, 2)], centre, weight)
        tensor([[[1.5000]]])
    """
    return _attend(
        value, spatial_shapes, sampling_locations, attention_weights, points_per_level, method
    )


def _attend(
    value: Tensor,
    shapes: Tensor | list[tuple[int, int]],
    locations: Tensor,
    weights: Tensor,
    points: list[int] | None,
    method: str,
) -> Tensor:
    sides: list[int] = []
    tensor: Tensor | None = None
    if isinstance(shapes, Tensor):
        # Copied here, where a compiler sees it and keeps it out of a CUDA graph.
        tensor = shapes.cpu() if shapes.is_cuda else shapes
    else:
        for shape in shapes:
            if len(shape) != 2:
                raise ValueError(
                    "detops::multi_scale_deformable_attention: expected spatial_shapes with a "
                    f"height and a width per level, got {len(shape)} numbers"
                )
            sides += [shape[0], shape[1]]
    if method == "discrete":
        locations = locations.detach()
    return torch.ops.detops.multi_scale_deformable_attention(
        value, tensor, variables(sides), locations, weights, points, method
    )


def _check(
    check: Checks,
    value: Tensor,
    shapes: Tensor | None,
    sides: Sequence[int],
    locations: Tensor,
    weights: Tensor,
    points: Sequence[int] | None,
) -> None:
    check.shape("value", value, "B", "S", "heads", "D")
    batch, pixels, heads, _ = value.shape
    if shapes is None:
        area = sum(height * width for height, width in zip(sides[::2], sides[1::2]))
        check.expect(
            area == pixels,
            lambda: (
                f"spatial_shapes whose areas add up to the {pixels} pixels of value, got {area}"
            ),
        )
    else:
        check.shape("spatial_shapes", shapes, "L", 2)
    levels = len(sides) // 2 if shapes is None else shapes.size(0)
    if points is not None:
        check.expect(
            len(points) == levels,
            lambda: f"one of points_per_level for each of the {levels} levels, got {points}",
        )
    axes: list[int | str] = [levels, "P"] if points is None else [sum(points)]
    check.shape("sampling_locations", locations, batch, "Q", heads, *axes, 2)
    check.shape("attention_weights", weights, *locations.shape[:-1])


@fake_of("multi_scale_deformable_attention")
def _attention_fake(
    check: Checks,
    value: Tensor,
    shapes: Tensor | None,
    sides: Sequence[int],
    locations: Tensor,
    weights: Tensor,
    points: Sequence[int] | None = None,
    method: str = "bilinear",
) -> Tensor:
    _check(check, value, shapes, sides, locations, weights, points)
    check.expect(
        method in ("bilinear", "discrete"),
        lambda: f"method to be one of 'bilinear', 'discrete', got '{method}'",
    )
    return value.new_empty(value.size(0), locations.size(1), value.size(2) * value.size(3))


@fake_of("_multi_scale_deformable_attention_backward")
def _attention_backward_fake(
    check: Checks,
    grad: Tensor,
    value: Tensor,
    shapes: Tensor | None,
    sides: Sequence[int],
    locations: Tensor,
    weights: Tensor,
    points: Sequence[int] | None,
    method: str,
) -> tuple[Tensor, ...]:
    _check(check, value, shapes, sides, locations, weights, points)
    check.shape("grad", grad, "B", "Q", "heads x D")
    return tuple(tensor.new_empty(tensor.shape) for tensor in (value, locations, weights))


_DIFFERENTIABLE = "value", "sampling_locations", "attention_weights"


@backward_of("multi_scale_deformable_attention", with_respect_to=_DIFFERENTIABLE)
def _attention_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    gradients = torch.ops.detops._multi_scale_deformable_attention_backward(
        grad,
        call.value,
        call.spatial_shapes,
        call.listed_shapes,
        call.sampling_locations,
        call.attention_weights,
        call.points_per_level,
        call.method,
    )
    return dict(zip(_DIFFERENTIABLE, gradients))


def _position(location: Tensor, size: int) -> Tensor:
    """Rounded as the kernels round it, so that both take the same slope on a pixel's centre."""
    return (((2 * location - 1) + 1).double() * (size / 2) - 0.5).to(location.dtype)


def _nearest(location: Tensor, size: int) -> Tensor:
    return (location * size + 0.5).nan_to_num(0).clamp(0, size - 1).trunc()


@backward_of(
    "_multi_scale_deformable_attention_backward", with_respect_to=["grad", *_DIFFERENTIABLE]
)
def _attention_double_backward(call: Call, *grads: Tensor) -> dict[str, Tensor]:
    sides = call.listed_shapes or call.spatial_shapes.flatten().tolist()
    shapes = list(zip(sides[::2], sides[1::2]))
    points = call.points_per_level or [call.attention_weights.size(-1)] * len(shapes)

    def forward(value: Tensor, locations: Tensor, weights: Tensor) -> Tensor:
        batch, queries, heads = weights.shape[:3]
        levels = value.transpose(1, 2).flatten(0, 1).split([h * w for h, w in shapes], 1)
        places = locations.flatten(3, -2).transpose(1, 2).flatten(0, 1).split(points, 2)
        samples = []
        for pixels, place, (height, width) in zip(levels, places, shapes):
            x, y = place[..., 0].flatten(1), place[..., 1].flatten(1)
            if call.method == "discrete":
                y, x = _nearest(y, height), _nearest(x, width)
                level = _bilinear.read(pixels, y, x, height, width)
            else:
                y, x = _position(y, height), _position(x, width)
                level = _bilinear.sample(pixels, y, x, height, width)
            samples.append(level.view(batch, heads, queries, place.size(2), value.size(3)))
        return torch.einsum("bhqpd,bqhp->bqhd", torch.cat(samples, 3), weights.flatten(3)).flatten(
            2
        )

    inputs = [getattr(call, name) for name in _DIFFERENTIABLE]
    gradients = backward_of_backward(forward, call.grad, inputs, grads)
    return dict(zip(["grad", *_DIFFERENTIABLE], gradients))
