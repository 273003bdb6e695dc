"""Reads the counts of what ran, which binding/tally.cpp writes. It needs no torch."""

import collections
import contextlib
import mmap
import os
import struct

# Names the file through which all the processes under `run` share their counts.
FILE_VARIABLE = "DETOPS_RUN_TALLY"

_ROW, _ROWS = struct.Struct("QQ240s"), 1024
SIZE = _ROW.size * _ROWS

# Private operators, under the public ones whose variants they are.
_VARIANTS = {
    "_assign_boxes": "match_boxes",
    "_paste_aligned_masks": "paste_masks",
    "_roi_pool_continuous": "roi_pool",
}

Counts = collections.Counter[tuple[str, str]]


def public_name(operator: str) -> str:
    return _VARIANTS.get(operator, operator)


def open_memory() -> mmap.mmap:
    """The memory for the counts: the file of `run`, or else a map that only forks share."""
    with contextlib.suppress(KeyError, OSError), open(os.environ[FILE_VARIABLE], "r+b") as file:
        return mmap.mmap(file.fileno(), SIZE)
    return mmap.mmap(-1, SIZE)


def read(memory: mmap.mmap | bytes) -> Counts:
    """Counts by subject and reason. A served call has no reason, and a remark has no subject."""
    counts = Counts()
    for _, count, text in _ROW.iter_unpack(memory):
        subject, _, reason = text.partition(b"\0")[0].decode(errors="replace").partition("\t")
        counts[public_name(subject), reason] += count
    return +counts


def summary(counts: Counts) -> str:
    served, lines = {}, []
    for (subject, reason), count in counts.most_common():
        if reason and subject:
            times = "once" if count == 1 else f"{count:,} times"
            lines.append(f"{subject} ran as stock {times}, {reason}.")
        elif reason:
            lines.append(f"{reason}.")
        elif not subject.startswith("_"):  # those are backward passes and other helpers
            served[subject] = count
    calls = ", ".join(f"{name} {count:,}" for name, count in served.items())
    heading = f"detops served these calls: {calls}." if served else "detops served no call."
    return "\n  ".join([heading, *lines])
