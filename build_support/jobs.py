"""How many compilers to run at once. In a container, os.cpu_count() counts the whole host."""

import math
import os
from collections.abc import Iterator
from pathlib import Path

_BYTES_PER_JOB = 1500 << 20  # the binding takes the most


def _numbers_in(path: Path) -> list[int]:
    """Empty if the file is absent or sets no limit."""
    words = path.read_text().split() if path.is_file() else []
    return [int(word) for word in words] if all(map(str.isdigit, words)) else []


def _control_groups(root: Path) -> Iterator[Path]:
    """The folders of this process's groups and of their parents, in cgroup v2 and v1."""
    membership = root / "proc/self/cgroup"
    for line in membership.read_text().splitlines() if membership.is_file() else []:
        _, controllers, group = line.split(":", 2)
        for part in (Path(group), *Path(group).parents):
            yield root / "sys/fs/cgroup" / controllers / part.relative_to("/")


def _limits(root: Path) -> Iterator[int]:
    yield len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    yield os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // _BYTES_PER_JOB
    for group in _control_groups(root):
        share = _numbers_in(group / "cpu.max") or [
            *_numbers_in(group / "cpu.cfs_quota_us"),
            *_numbers_in(group / "cpu.cfs_period_us"),
        ]
        if len(share) == 2:
            yield math.ceil(share[0] / share[1])
        for name in ("memory.max", "memory.limit_in_bytes"):
            yield from (limit // _BYTES_PER_JOB for limit in _numbers_in(group / name))


def job_count(root: Path = Path("/")) -> int:
    return int(os.environ.get("MAX_JOBS") or max(min(_limits(root)), 1))
