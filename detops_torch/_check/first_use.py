"""The quick trial of a GPU, which a switch makes before it first sends that GPU any work."""

import contextlib
import threading
import warnings
from collections.abc import Iterator, Mapping

import torch
from torch import Tensor

from .._library import native
from .sample import Sample, results_and_gradients
from .samples import all_samples
from .trials import assert_agree

# A fraction of a tensor's largest value. It is loose, since the program may have allowed TF32 or
# bfloat16 in matrix products. Indices and maxima must still be equal.
_TOLERANCE = 2e-2

_failures: dict[int, dict[str, str]] = {}
_one_at_a_time = threading.Lock()


def _outcome(sample: Sample, device: str) -> list[Tensor]:
    return results_and_gradients(sample.mapped(lambda tensor: tensor.to(device)))


def _try_every_operator(gpu: int) -> dict[str, str]:
    failures: dict[str, str] = {}
    # Autograd's own thread for this GPU may be the very one that waits for us.
    with torch.autograd.set_multithreading_enabled(False), torch.device("cpu"):
        for sample in all_samples("cpu").values():
            try:
                actual, expected = _outcome(sample, f"cuda:{gpu}"), _outcome(sample, "cpu")
                assert_agree(actual, expected, sample.exact, _TOLERANCE)
            except torch.OutOfMemoryError:
                raise
            except Exception as error:
                failures.setdefault(sample.function.__name__, str(error).partition("\n")[0])
    return failures


@contextlib.contextmanager
def _synchronising_allowed() -> Iterator[None]:
    """The trial must read its results, though the program may have forbidden that."""
    mode = torch.cuda.get_sync_debug_mode() if torch.cuda.is_initialized() else 0
    with contextlib.ExitStack() as stack:
        if mode:
            stack.callback(torch.cuda.set_sync_debug_mode, mode)
            torch.cuda.set_sync_debug_mode(0)
        yield


def _try_apart(gpu: int) -> None:
    """Runs the trial on a new thread, out of reach of the caller's tracers, hooks and modes."""

    def record() -> None:
        native.detops_mute_tally_on_this_thread()
        # A GPU that is full now says nothing about the kernels, so it stays untried.
        with contextlib.suppress(torch.OutOfMemoryError), _synchronising_allowed():
            _failures[gpu] = _try_every_operator(gpu)

    thread = threading.Thread(target=record, name="detops trial")
    thread.start()
    thread.join()


def failures_on(gpu: int) -> Mapping[str, str] | None:
    """What went wrong, by the name of each operator that failed there.

    None if the GPU is still untried, because it is full or a graph is being captured.
    """
    if gpu in _failures:
        return _failures[gpu]
    if torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing():
        return None
    with _one_at_a_time:
        if gpu not in _failures:
            _try_apart(gpu)
            if found := _failures.get(gpu):
                listed = ", ".join(f"{name} ({reason})" for name, reason in found.items())
                warnings.warn(
                    f"These operators of detops failed their trial on cuda:{gpu}, so the stock "
                    f"code runs there in their place: {listed}. Please report this to detops, "
                    "with the output of `detops check`.",
                    stacklevel=2,
                )
    return _failures.get(gpu)
