import pytest
import torch
from samples import Recorder

import detops_torch
from benchmarks import page
from benchmarks.measure import Load
from benchmarks.results import recorded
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


def test_the_manual_has_the_recorded_figures_of_every_row():
    results, texts = recorded("operators"), [path.read_text() for path in page.PAGES]
    assert [result["row"] for result in results] == list(rows_matching())
    assert [*map(page.with_tables, texts)] == texts
    shown = " ".join(line for line in texts[1].splitlines() if line.startswith("<!-- table"))
    assert {result["family"] for result in results} <= set(shown.split())
