"""Results as JSON. Those in recorded/ are the manual's."""

import argparse
import json
from pathlib import Path
from typing import Any

import torch

RECORDED = Path(__file__).with_name("recorded")
RECYCLED_BYTES = 4 << 20  # the least that a recycled block has

# It has the name of its "row", and "ms" with each side's time under each setting.
Result = dict[str, Any]


class Report:
    """Writes its file after each result, so that a run that is cut short keeps them."""

    def __init__(self, path: Path | None, device: str = "cpu") -> None:
        name = torch.cuda.get_device_name if device == "cuda" else torch.ops.detops._instruction_set
        self.path, self.head = path, {"device": name(), "torch": torch.__version__}
        self.results: list[Result] = []

    def add(self, row: str, ms: dict[str, dict[str, float]], **more: Any) -> None:
        rounded = {key: {side: round(time, 4) for side, time in ms[key].items()} for key in ms}
        self.results.append({"row": row, **more, "ms": rounded})
        if self.path:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            self.path.write_text(json.dumps(self.head | {"results": self.results}, indent=1) + "\n")


def report_from_command_line(description: str) -> Report:
    parser = argparse.ArgumentParser(description=description.partition("\n")[0])
    parser.add_argument("--json", type=Path, help="also write the results here")
    return Report(parser.parse_args().json)


def recorded(name: str) -> list[Result]:
    return json.loads((RECORDED / f"{name}.json").read_text())["results"]


def ratio(result: Result, setting: str) -> float:
    times = result["ms"][setting]
    return times[result["baseline"]] / times["detops"]


def has_peer(result: Result) -> bool:
    return not result["baseline"].startswith("our")
