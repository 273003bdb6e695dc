"""Lets torch's safe loading read mmengine's checkpoints, which hold its logs as NumPy arrays."""

import contextlib
from typing import Any

import numpy
import torch
from mmengine.logging import HistoryBuffer

_STATISTICS = "min", "max", "current", "mean"


def _statistic(owner: object, name: str) -> Any:
    """Pickle finds a method by `getattr`, which in full would reach any callable at all."""
    if owner is not HistoryBuffer or name not in _STATISTICS:
        raise RuntimeError(f"detops refuses a checkpoint that asks for {name!r} of {owner!r}")
    return getattr(owner, name)


def safe_to_load() -> contextlib.AbstractContextManager[None]:
    """What the user has allowed already is left out, so that it stays allowed afterwards."""
    array, scalar = numpy.zeros(1).__reduce__()[0], numpy.float64().__reduce__()[0]
    numbers = {type(numpy.dtype(code)) for code in "?bBhHiIlLqQefd"}
    allowed: list[Any] = [HistoryBuffer, numpy.ndarray, numpy.dtype, *numbers]
    # A file has the names of the NumPy that wrote it.
    for home in ("numpy.core.multiarray", "numpy._core.multiarray"):
        allowed += [(array, f"{home}._reconstruct"), (scalar, f"{home}.scalar")]
    if getattr not in (users := torch.serialization.get_safe_globals()):
        allowed.append((_statistic, "builtins.getattr"))
    return torch.serialization.safe_globals([entry for entry in allowed if entry not in users])
