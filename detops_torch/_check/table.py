"""Runs the trials of each operator, and prints a row for it as soon as they end."""

import contextlib
import sys
import tempfile
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

import torch

from .._library import gpu_obstacle
from .._report import report
from . import trials
from .samples import MODEL
from .worker import Failure, Worker


def _show_progress(done: int, total: int, name: str) -> None:
    if sys.stderr.isatty():
        bar = f"[{'#' * (30 * done // total):<30}] {done}/{total} {name}" if name else ""
        print(f"\r\033[K{bar}", end="", file=sys.stderr, flush=True)


class _Table:
    def __init__(self, device: str, subject: Worker, reference: Worker, folder: Path) -> None:
        self._device, self._subject, self._reference = device, subject, reference
        self._file = folder / "reference.pt"
        self.failures: list[str] = []

        def trial(function: Callable[..., str], *options: object) -> Callable[[str], str]:
            return lambda name: subject.run(function, name, device, *options)

        self._columns: dict[str, Callable[[str], str]] = {
            format: partial(self._compare, format) for format in trials.FORMATS
        }
        if device != "cpu":
            self._columns["stream"] = trial(trials.on_side_stream)
            self._columns["graph"] = trial(trials.in_graph)
        self._columns["forward, ms (speed-up)"] = trial(trials.timing, False)
        self._columns["backward, ms (speed-up)"] = trial(trials.timing, True)

    def _compare(self, format: str, name: str) -> str:
        try:
            self._reference.run(trials.save_reference, name, format, self._file)
        except Failure as failure:
            raise Failure(f"in the reference, {failure}") from None
        return self._subject.run(trials.compare, name, self._device, format, self._file)

    def _cells(self, name: str) -> list[str]:
        cells = dict.fromkeys(self._columns, "not run")
        for column, trial in self._columns.items():
            try:
                cells[column] = trial(name)
            except (trials.Mismatch, Failure) as failure:
                cells[column] = "FAILED"
                self.failures.append(f"{name}, {column}: {failure}")
                if isinstance(failure, Failure):  # each more would cost a new process
                    break
        return list(cells.values())

    def print(self, names: Sequence[str]) -> None:
        subject = self._subject.run(trials.describe, self._device)
        print(f"\nResults and gradients of {subject},", end=" ")
        print(f"against {self._reference.run(trials.describe, 'cpu')}.")
        print(
            f"Times are for float32: {MODEL.count} boxes or queries, {MODEL.channels} channels, "
            f"and {MODEL.candidates} candidates in NMS.\n"
            "A speed-up is over torchvision, where it has the same function.\n"
        )
        titles = ["operator".ljust(max(map(len, names))), *(f"{c:<7}" for c in self._columns)]

        def print_row(cells: Sequence[str]) -> None:
            padded = (cell.ljust(len(title)) for cell, title in zip(cells, titles))
            print("|", " | ".join(padded), "|", flush=True)

        print_row(titles)
        print_row(["-" * len(title) for title in titles])
        for done, name in enumerate(names):
            _show_progress(done, len(names), name)
            cells = self._cells(name)
            _show_progress(done, len(names), "")
            print_row([name, *cells])


def check(names: Sequence[str], timeout: float) -> bool:
    """Returns whether everything passed."""
    gpus = range(torch.cuda.device_count() if torch.cuda.is_available() else 0)
    environment = {} if gpus else {"ATEN_CPU_CAPABILITY": "default"}
    failures = []
    with contextlib.ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        reference = stack.enter_context(contextlib.closing(Worker(timeout, **environment)))
        for index in gpus or [None]:
            device = "cpu" if index is None else f"cuda:{index}"
            with contextlib.closing(Worker(timeout)) as subject:
                table = _Table(device, subject, reference, folder)
                try:
                    if not index:  # in the worker, since some GPUs admit only one process
                        print(subject.run(report))
                    if index is not None and (obstacle := subject.run(gpu_obstacle, index)):
                        raise Failure(obstacle)
                    table.print(names)
                except Failure as failure:
                    table.failures.append(str(failure))
            failures += [f"- {device}: {failure}" for failure in table.failures]
    print("\nThese FAILED:" if failures else "\nAll passed.", *failures, sep="\n")
    return not failures
