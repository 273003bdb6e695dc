"""Registers fake kernels, which give the shapes of results to compilers and to the meta device."""

import functools
from collections.abc import Callable
from typing import Any, TypeVar

import torch
from torch import Tensor

_Fake = TypeVar("_Fake", bound=Callable[..., Any])


class Checks:
    """The shape checks of the real kernels, with their messages.

    Symbolic sizes are left to the real kernel. A guard on them would refuse an export that gives
    two equal sizes different names.
    """

    def __init__(self, name: str) -> None:
        self.name = name

    def expect(self, holds: bool, expectation: Callable[[], str]) -> None:
        if isinstance(holds, bool):
            torch._check(holds, lambda: f"detops::{self.name}: expected {expectation()}")

    def shape(self, name: str, tensor: Tensor, *dims: int | str) -> None:
        """Each of `dims` is a size, or the name of a free one."""

        def expectation() -> str:
            return f"{name} of shape [{', '.join(map(str, dims))}], got {list(tensor.shape)}"

        # torch.tensor([]) is how a list of no boxes arrives.
        if tensor.dim() == 1 and len(dims) == 2 and not isinstance(dims[1], str):
            self.expect(tensor.size(0) == 0, expectation)
            dims = dims[:1]
        self.expect(tensor.dim() == len(dims), expectation)
        for size, dim in zip(tensor.shape, dims):
            if not isinstance(dim, str):
                self.expect(size == dim, expectation)

    def maps(self, name: str, tensor: Tensor) -> None:
        self.shape(name, tensor, "N", "C", "H", "W")

    def pooling(self, input: Tensor, rois: Tensor, columns: int) -> None:
        self.maps("input", input)
        self.shape("boxes", rois, "K", columns)

    def pooled_gradient(self, grad: Tensor, rois: Tensor, columns: int) -> None:
        self.maps("grad", grad)
        self.shape("boxes", rois, grad.size(0), columns)


def acc_dtype(*tensors: Tensor) -> torch.dtype:
    """The dtype of sums and of geometry: float64 if any tensor is, and otherwise float32."""
    return torch.float64 if any(t.dtype == torch.float64 for t in tensors) else torch.float32


def is_empty(tensor: Tensor) -> bool:
    """False for a symbolic size, which must not be fixed by asking."""
    return any(isinstance(size, int) and size == 0 for size in tensor.shape)


def fake_selection(check: Checks, items: Tensor, scores: Tensor, *options: object) -> Tensor:
    """The indices that a suppression keeps. A tensor among the options is its `idxs`."""
    check.shape("scores", scores, items.size(0))
    for option in options:
        if isinstance(option, Tensor):
            check.shape("idxs", option, items.size(0))
    return items.new_empty(torch.library.get_ctx().new_dynamic_size(), dtype=torch.int64)


def fake_of(*names: str) -> Callable[[_Fake], _Fake]:
    """Registers `function(check, *arguments)` for each of the operators."""

    def register(function: _Fake) -> _Fake:
        for name in names:
            fake = functools.partial(function, Checks(name))
            torch.library.register_fake(f"detops::{name}", fake)
        return function

    return register
