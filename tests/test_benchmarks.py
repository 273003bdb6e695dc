import pytest
import torch
from samples import Recorder

import detops_torch
from benchmarks.measure import Load
from benchmarks.rows import rows_matching


@pytest.mark.slow
def test_every_operator_is_timed_by_some_row():
    timed = set()
    for name, (_, build) in rows_matching().items():
        if " backward" not in name:
            row = build(Load(scale=0.01))
            with Recorder() as recorder:
                row.ours()
            assert recorder.calls, f"{name} times no detops operator"
            timed |= {func._opname for func, _ in recorder.calls}
    names = [prefix + name for name in detops_torch.__all__ for prefix in ("", "_")]
    operators = {name for name in names if hasattr(torch.ops.detops, name)}
    assert {name for name in timed if not name.endswith("_backward")} == operators
