"""Raw operators, backward ones included, on arguments that were changed at random.

A call must raise a clear error, or else give the same result twice, which uninitialised memory
would not. Under `make sanitize` these calls also show any stray read or write.
"""

import random
import re

import pytest
import torch
from samples import all_samples, raw_calls
from support import FLOATS, INF, NAN, for_each_seed, threads
from torch.utils._pytree import tree_flatten, tree_unflatten

REALS = [
    NAN,
    INF,
    -INF,
    0.0,
    -1.0,
    0.5,
    1e-40,
    1e-300,
    1e6,
    -1e9,
    2.0**31,
    1e19,
    3e38,
    -3e38,
    1e300,
]
INTEGERS = [-(2**63), -(2**31) - 1, -1, 0, 1, 2, 3, 9, 2**45, 2**63 - 1]
DTYPES = [
    *FLOATS,
    torch.uint8,
    torch.int8,
    torch.int16,
    torch.uint32,
    torch.int64,
    torch.uint64,
    torch.bool,
]


def changed_tensor(tensor):
    axis, kind = random.randrange(max(tensor.dim(), 1)), random.randrange(9)
    if kind == 0:
        return tensor.nan_to_num(0).clamp(0, 100).to(random.choice(DTYPES))
    if kind == 1:
        return tensor.narrow(axis, 0, random.randint(0, tensor.size(axis)))
    if kind == 2:
        return tensor.transpose(0, axis).contiguous().transpose(0, axis)
    if kind == 3:
        return tensor.narrow(axis, 0, min(tensor.size(axis), 1)).expand_as(tensor)
    if kind == 4:
        return tensor.repeat_interleave(random.choice([2, 11]), axis)
    values = torch.tensor(
        REALS if tensor.is_floating_point() else INTEGERS,
        dtype=torch.float64 if tensor.is_floating_point() else torch.int64,
    )
    keep = torch.rand(tensor.shape) < random.choice([0.5, 0.95])
    if tensor.dim() == 2 and tensor.size(1) > 4:
        keep[:, 0] = True  # a bad batch index would hide all else
    return tensor.where(keep, values[torch.randint(len(values), tensor.shape)].to(tensor.dtype))


def changed(value):
    if isinstance(value, torch.Tensor):
        return changed_tensor(value.detach())
    if isinstance(value, bool):
        return not value
    if isinstance(value, int | float):
        return random.choice(INTEGERS if isinstance(value, int) else REALS)
    return value and value.upper()


def outcome(func, args, thread_count):
    try:
        with threads(thread_count), torch.no_grad():
            result = func(*args)
        return [[*text.encode()] for text in result] if "rle" in str(func) else result
    except RuntimeError as error:
        on_device = "assert: detops: expected (a batch|labels|boxes for keypoints)"
        clear = rf"detops::\w+: expected|allocate memory|overflow|{on_device}"
        is_torchs = func._opname in ("conv2d", "_conv2d_backward")  # they leave checks to torch
        assert is_torchs or re.search(clear, str(error)), f"{func}: {error}"
        return None


@pytest.mark.parametrize("name", all_samples("cpu", with_rle=True))
def test_raises_or_repeats(name, repeatable):
    samples = [all_samples("cpu", count=count, with_rle=True)[name] for count in (1, 9)]
    # test_rle.py fuzzes the decoder, whose arguments are texts.
    calls = [
        call for sample in samples for call in raw_calls(sample) if "decode" not in str(call[0])
    ]

    counts = (3, 3) if "conv2d" in name else (1, 3)  # torch's product follows the threads

    def check():
        func, args = random.choice(calls)
        flat, structure = tree_flatten(args)
        tensors = [i for i, value in enumerate(flat) if isinstance(value, torch.Tensor)]
        for i in {random.choice(tensors), random.randrange(len(flat))}:
            flat[i] = changed(flat[i])
        results = [outcome(func, tree_unflatten(flat, structure), count) for count in counts]
        torch.testing.assert_close(*results, rtol=0, atol=0, equal_nan=True)
        answered.append(results[0] is not None)

    answered = []
    for_each_seed(check, weight=4)
    # An operator that refused everything would pass the rest.
    assert sum(answered) >= len(answered) / 10
    assert all(outcome(func, args, 1) is not None for func, args in calls)
