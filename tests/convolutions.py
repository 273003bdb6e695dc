"""What the tests of the convolution and of its gradients share."""

import random

import pytest
import torch
from support import LAYOUTS, laid_out

every_route = pytest.mark.parametrize("route", ["direct", "winograd"])
every_layout = pytest.mark.parametrize("layout", LAYOUTS[:2])
is_timed = torch.ops.detops._instruction_set().startswith("AVX")


def error_of(actual, expected):
    return float((actual - expected).detach().norm() / expected.detach().norm().clamp(min=1e-30))


def has_strides_of(actual, expected):
    return all(
        a == b or n == 1 for a, b, n in zip(actual.stride(), expected.stride(), actual.shape)
    )


def random_layer(route):
    """An input, weights, stride, padding and dilation that this route takes."""

    def pairs(*choices):
        return random.choice(choices), random.choice(choices)

    channels, outputs = pairs(1, 3, 8, 16, 17, 40, 70, 130, 300)
    kernel, stride, dilation = pairs(1, 1, 2, 3, 7), pairs(1, 1, 2, 2, 3), pairs(1, 1, 1, 2)
    if route == "winograd":
        kernel, stride, dilation = (3, 3), (1, 1), (1, 1)
    padding = pairs(0, 0, 1, 1, 2, 9)
    least = [max((k - 1) * d + 1 - 2 * p, 1) for k, d, p in zip(kernel, dilation, padding)]
    sides = [side + random.choice([0, 1, 6, 13, 30, 70]) for side in least]
    batch = random.choice([1, 1, 2, 5]) if channels * outputs < 9000 else 1
    input = laid_out(torch.randn(batch, channels, *sides), random.choice(LAYOUTS))
    weight = torch.randn(outputs, channels, *kernel) / (channels * kernel[0] * kernel[1]) ** 0.5
    return input, laid_out(weight, random.choice(LAYOUTS)), stride, padding, dilation
