"""Checks that each step and replaced function names every operator that it calls."""

import contextlib
import functools
import sys

import pytest
import torch
from samples import all_samples, raw_calls
from torch.utils._python_dispatch import TorchDispatchMode

from detops_torch._switch.rule import Replacement


@functools.cache
@torch.enable_grad()
def _covered_by():
    """The raw operators that the trial of each function reaches."""
    covered = {}
    for sample in all_samples("cpu").values():
        covered.setdefault(sample.function.__name__, set()).update(f for f, _ in raw_calls(sample))
    return covered


def _nearest_caller():
    """The innermost step or function of ours on the stack."""
    frame = sys._getframe()
    while frame := frame.f_back:
        if frame.f_code.co_name == "own_class_logits":  # which that step's conditions guard
            return frame.f_globals["MaskRCNNPredictor"].forward.step
        if isinstance(found := frame.f_locals.get("self"), Replacement):
            return found
    return None


class _Checker(TorchDispatchMode):
    checked = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        is_kernel = func.namespace == "detops" and "Tensor" in str(func._schema).partition("->")[2]
        if is_kernel and (caller := _nearest_caller()):
            self.checked += 1
            if not any(func in _covered_by()[name] for name in caller.operators):
                pytest.fail(f"{caller.name} calls {func}, and does not declare it")
        return func(*args, **kwargs or {})


@contextlib.contextmanager
def declarations_checked():
    _covered_by()
    with _Checker() as checker:
        yield
    assert checker.checked
