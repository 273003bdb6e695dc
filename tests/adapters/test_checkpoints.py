"""mmengine's checkpoints, under torch's safe loading."""

import contextlib
import io
import pickle

import numpy
import pytest
import torch
from hosts import installed, needs
from support import output_of, run_python

pytestmark = needs("mmcv")


class Calling:
    def __init__(self, function, *arguments):
        self.reduced = function, arguments

    def __reduce__(self):
        return self.reduced


def reloaded(value):
    torch.save(value, file := io.BytesIO())
    return torch.load(io.BytesIO(file.getvalue()))


def test_logs_load_while_the_adapter_is_installed():
    from mmengine.logging import HistoryBuffer

    logs = {"loss": HistoryBuffer([1.0, 3.0], [1, 1]), "best": numpy.float64(0.5)}
    logs["unused"] = HistoryBuffer()
    with torch.serialization.safe_globals([numpy.ndarray]):
        before = set(torch.serialization.get_safe_globals())
        with installed("mmcv"):
            loaded = reloaded(logs)
        assert set(torch.serialization.get_safe_globals()) == before
    assert (loaded["loss"].statistics("mean"), loaded["best"]) == (2, 0.5)
    with installed("mmcv"):
        assert [type(array) for array in reloaded(logs)["loss"].data] == [numpy.ndarray] * 2
    with pytest.raises(pickle.UnpicklingError):
        reloaded(logs)


def test_what_the_program_allows_afterwards_counts_and_stays():
    with contextlib.ExitStack() as allowed:
        with installed("mmcv"):
            allowed.enter_context(torch.serialization.safe_globals([getattr, numpy.dtype]))
            assert reloaded(Calling(getattr, 3, "real")) == 3
        assert numpy.dtype in torch.serialization.get_safe_globals()


def test_any_other_callable_is_refused(tmp_path):
    from mmengine.logging import HistoryBuffer

    with installed("mmcv"):
        for payload in (
            Calling(open, str(tmp_path / "made"), "w"),
            Calling(getattr, HistoryBuffer, "__init__"),
            Calling(getattr, numpy.ndarray, "mean"),
            Calling(numpy.ndarray, (1,), "O", bytes(8)),
            numpy.array([Calling(open, str(tmp_path / "made"), "w")]),
        ):
            with pytest.raises(
                (pickle.UnpicklingError, RuntimeError), match=r"refuses|load failed"
            ):
                reloaded(payload)
    assert not (tmp_path / "made").exists()


@pytest.mark.slow
def test_run_serves_a_tool_that_imports_only_mmengine(tmp_path):
    from mmengine.logging import HistoryBuffer

    torch.save(HistoryBuffer([2.0], [1]), tmp_path / "logs.pth")
    script = f"import torch, mmengine; print(torch.load('{tmp_path}/logs.pth').mean())"
    assert output_of(run_python("-m", "detops_torch", "run", "-c", script)) == "2.0\n"
