"""The recorded run of the benchmark, in results.json."""

import json
from pathlib import Path
from typing import Any

Result = dict[str, Any]


def load_results() -> list[Result]:
    return json.loads(Path(__file__).with_name("results.json").read_text())["results"]


def ratio(result: Result, setting: str) -> float:
    times = result["ms"][setting]
    return times[result["baseline"]] / times["detops"]


def has_peer(result: Result) -> bool:
    return not result["baseline"].startswith("our")
