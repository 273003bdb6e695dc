"""Lets torch's safe loading read mmengine's checkpoints, which hold its logs as NumPy arrays.

A file may call whatever is allowed, with any arguments. So where the real thing could do more than
these files need, its name leads to a narrower one.
"""

import contextlib
from typing import Any, NoReturn

import numpy
import torch
from mmengine.logging import HistoryBuffer

from .._switch.install import Piece, declare

_STATISTICS = "min", "max", "current", "mean"


def _refuse(what: str) -> NoReturn:
    raise RuntimeError(f"detops refuses a checkpoint that asks for {what}")


def _is_allowed(real: object) -> bool:
    """By the program, which may do so at any time. Then the narrower one gives way."""
    return real in torch.serialization.get_safe_globals()


def _statistic(owner: object, name: str) -> Any:
    """Pickle finds a method by `getattr`, which in full would reach any callable at all."""
    if (owner is not HistoryBuffer or name not in _STATISTICS) and not _is_allowed(getattr):
        _refuse(f"{name!r} of {owner!r}")
    return getattr(owner, name)


class _NamedArray(numpy.ndarray):
    """A file only names the class. Calling it could make an array of pointers from raw bytes."""

    def __new__(cls, *arguments: Any) -> Any:
        if not _is_allowed(numpy.ndarray):
            _refuse("an array over raw memory")
        return numpy.ndarray(*arguments)


def _new_array(*arguments: object) -> numpy.ndarray:
    """The file then sets its shape, dtype and values."""
    return numpy.empty(0)


def _no_bytes(*arguments: Any) -> bytes:
    return bytes(*arguments) if _is_allowed(bytes) else b""


def _missing_safe_globals() -> list[Any]:
    """What such a file needs, and the program has not allowed already."""
    numbers = {type(numpy.dtype(code)) for code in "?bBhHiIlLqQefd"}
    # As pairs, so that uninstalling does not remove the same class if the program has added it.
    classes = HistoryBuffer, numpy.dtype, *numbers
    needed: list[Any] = [(cls, f"{cls.__module__}.{cls.__qualname__}") for cls in classes]
    # torch sets the state only of classes that are allowed. No file can spell a name of two lines.
    needed.append((numpy.ndarray, "numpy\nndarray"))
    # A file has the names of the NumPy that wrote it.
    for home in ("numpy.core.multiarray", "numpy._core.multiarray"):
        scalar = numpy.float64().__reduce__()[0]
        needed += [(_new_array, f"{home}._reconstruct"), (scalar, f"{home}.scalar")]
    allowed = torch.serialization.get_safe_globals()
    for real, narrow in ((getattr, _statistic), (numpy.ndarray, _NamedArray), (bytes, _no_bytes)):
        if real not in allowed:
            needed.append((narrow, f"{real.__module__}.{real.__name__}"))
    return [entry for entry in needed if entry not in allowed]


class _SafeLoading(Piece):
    def install(self, undo: contextlib.ExitStack) -> None:
        undo.enter_context(torch.serialization.safe_globals(_missing_safe_globals()))


declare(_SafeLoading("mmengine", "safe loading"))
