"""Times a row without the memory that earlier calls left behind."""

import os

import torch

from .measure import Load, median_milliseconds, seconds
from .rows import rows_matching


def time_fresh_calls(name: str, threads: int, rounds: int) -> dict[str, dict[str, float]]:
    """Needs a new process, in which neither side has been called."""
    os.environ["DETOPS_RECYCLE_MB"] = "0"
    torch.set_num_threads(threads)
    row = rows_matching()[name].build(Load())
    calls = {side: call for side, call in [("detops", row.ours), row.baseline()] if call}
    first = {side: 1000 * seconds(call, "cpu") for side, call in calls.items()}
    return {"first call": first, "no recycling": median_milliseconds(calls, "cpu", rounds, 1)}
