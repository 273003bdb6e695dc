"""What the tests of the adapters share."""

import contextlib
import importlib.util
import inspect
import warnings
from pathlib import Path
from types import FunctionType

import pytest
import torch
import torchvision
from declarations import declarations_checked
from recorded.record import outcome
from torch.utils._pytree import tree_map_only

import detops_torch
from detops_torch._switch.prologue import stock_code


def needs(*packages):
    """Without importing them, which may work only once an adapter is installed."""
    absent = [name for name in packages if importlib.util.find_spec(name) is None]
    return pytest.mark.skipif(bool(absent), reason=f"needs {absent}; see `make test-hosts`")


@contextlib.contextmanager
def installed(host):
    adapter = getattr(detops_torch.adapters, host)
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "detops")
        assert adapter.install()
    try:
        yield
    finally:
        detops_torch.uninstall()


def as_stock(function):
    """A copy of a replaced function, as it is without detops."""
    plain = inspect.unwrap(function)
    parts = plain.__globals__, plain.__name__, plain.__defaults__, plain.__closure__
    assert stock_code(plain) is not plain.__code__
    return FunctionType(stock_code(plain), *parts)


def converted(model):
    with warnings.catch_warnings():
        warnings.filterwarnings("error", "detops")
        return detops_torch.convert(model)


def assert_same_step(host, stock, ours, size, prepare=lambda is_ours: None, error=2e-3):
    """The detections, the loss and every gradient of two models of a `benchmarks.hosts` module."""
    outcomes = []
    for model, is_ours in (stock, False), (ours, True):
        prepare(is_ours)
        with declarations_checked() if is_ours else contextlib.nullcontext():
            found, loss = host.predict(model, size), host.train(model, size)
        gradients = [weight.grad for weight in model.parameters() if weight.grad is not None]
        outcomes.append((found, loss, torch.cat([gradient.flatten() for gradient in gradients])))
    (expected, *wanted), (found, *got) = outcomes
    assert len(found["scores"]) > 5 and wanted[1].norm() > 0
    assert_same_detections(found, expected)
    for actual, reference in zip(got, wanted):
        assert (actual - reference).norm() < error * reference.norm()


def matching_order(expected, found):
    """For each expected row, the index of the nearest found one, which must be close in rank."""
    order = torch.cdist(expected, found, p=1).argmin(1)
    assert len(order) == len(found) and (order - torch.arange(len(order))).abs().max() <= 3
    return order


def assert_same_detections(found, expected):
    """Rounding may swap two detections of nearly one score, or flip a pixel on the threshold."""
    assert found.keys() == expected.keys()
    numbers = [key for key in expected if not key.endswith("masks")]
    rows = [
        torch.cat([side[key].reshape(len(side[key]), -1).double() for key in numbers], 1)
        for side in (expected, found)
    ]
    order = matching_order(*rows)
    for key, value in expected.items():
        if key.endswith("masks"):
            assert_same_masks(found[key][order], value)
        else:
            torch.testing.assert_close(found[key][order], value, rtol=1e-3, atol=1e-3)
        assert found[key].stride() == value.stride(), key


def assert_same_masks(actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype) and expected.any()
    assert (actual != expected).sum() <= 1 + expected.sum() / 20000


def records_of(host):
    records = torch.load(Path(__file__).parent / "recorded" / f"{host}.pt")
    return [pytest.param(*record, id=f"{i}-{record[0]}") for i, record in enumerate(records)]


def assert_as_recorded(host, name, args, kwargs, expected, device):
    # These libraries' CUDA kernels keep a box on the threshold, and the records are the CPU's.
    if device == "cuda" and name == "nms_rotated" and len(args[0]) == 3:
        pytest.skip("the record is of the CPU's rule")
    moved = tree_map_only(torch.Tensor, lambda tensor: tensor.to(device), args)
    actual = outcome(host, name, moved, kwargs)
    tolerances = {"rtol": 1e-4, "atol": 1e-4}
    torch.testing.assert_close(actual, expected, **tolerances, equal_nan=True, check_device=False)


def touching_first(targets, anchors):
    """The targets reordered, and how many touch an anchor. Unlike the hosts, we ignore the rest."""
    touches = (torchvision.ops.box_iou(targets, anchors) > 0).any(1)
    if not touches.any():
        return targets[:0], 0
    return torch.cat([targets[touches], targets[~touches]]), int(touches.sum())
