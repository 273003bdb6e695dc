import pytest
import torch
from samples import Recorder

import detops_torch
from benchmarks.__main__ import all_rows


@pytest.mark.slow
def test_every_operator_is_timed_by_some_row():
    timed = set()
    for name, make_row in all_rows().items():
        if not name.endswith("backward"):
            row = make_row("cpu")
            with Recorder() as recorder:
                row.ours()
            assert recorder.calls, f"{name} times no detops operator"
            timed |= {func._opname for func, _ in recorder.calls}
    names = [prefix + name for name in detops_torch.__all__ for prefix in ("", "_")]
    operators = {name for name in names if hasattr(torch.ops.detops, name)}
    assert {name for name in timed if not name.endswith("_backward")} == operators
