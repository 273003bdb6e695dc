"""Times exported graphs in onnxruntime: torchvision's, and those of detops.

    python -m benchmarks.onnx_graphs

Stock detectors export only by the older exporter, and converted ones follow docs/export.md. Both
take any image size.
"""

import copy
import importlib
import io
import warnings
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor, nn

import detops_torch

from .hosts.torchvision import MODELS, calibrate
from .inputs import HEIGHT, WIDTH, detections, generator
from .measure import figure, median_milliseconds, table_head, table_row
from .peers import onnxruntime_call
from .results import Report, report_from_command_line


class _Calling(nn.Module):
    def __init__(self, function: Callable[..., Any], model: nn.Module | None = None) -> None:
        super().__init__()
        self.function, self.model = function, model
        self.eval()

    def forward(self, *inputs: Tensor) -> Any:
        return self.function(*inputs)


def _detecting(model: nn.Module) -> nn.Module:
    return _Calling(lambda image: [found for _, found in sorted(model([image])[0].items())], model)


def _compare(
    report: Report, name: str, stock: nn.Module, ours: nn.Module, inputs: dict[str, Tensor]
) -> None:
    example, axes = tuple(inputs.values()), {"image": [1, 2]} if "image" in inputs else {}
    older, sizes = io.BytesIO(), dict.fromkeys((1, 2), torch.export.Dim.DYNAMIC)
    options: dict[str, Any] = {"input_names": list(inputs), "verbose": False}
    torch.onnx.export(stock, example, older, dynamo=False, dynamic_axes=axes, **options)  # type: ignore[arg-type]
    program: Any = torch.onnx.export(
        ours, example, dynamic_shapes=((sizes,),) if axes else None, **options
    )
    graphs = {"stock": older.getvalue(), "detops": program.model_proto.SerializeToString()}
    feed = {key: tensor.numpy() for key, tensor in inputs.items()}
    calls = {side: onnxruntime_call(graph, feed) for side, graph in graphs.items()}
    # Random weights give many scores that tie to rounding, so only the counts must agree.
    counts = {len(call()) for call in calls.values()}
    assert len(counts) == 1, f"{name}: the graphs find {counts} objects"
    times = median_milliseconds(calls, "cpu", rounds=5, patience_seconds=20)
    report.add(name, {"repeated": times}, baseline="stock", objects=min(counts))
    ratio = figure(times["stock"] / times["detops"], "x")
    print(table_row(name, str(*counts), *map(figure, times.values()), ratio), flush=True)


def _multiclass_nms(report: Report) -> None:
    boxes, scores = detections(8400, 40)[0], torch.rand(8400, 80, generator=generator()) / 5
    scores.view(-1)[torch.randperm(scores.numel(), generator=generator())[:30]] += 0.5

    def theirs(boxes: Tensor, scores: Tensor) -> Tensor:
        rows, labels = (scores > 0.25).nonzero().unbind(1)
        kept = torchvision.ops.batched_nms(boxes[rows], scores[rows, labels], labels, 0.5)
        return rows[kept[:100]]

    def ours(boxes: Tensor, scores: Tensor) -> Tensor:
        rows = detops_torch.multiclass_nms(boxes[None], scores[None], 0.5, 100, 0.25)[0][0]
        return rows[rows >= 0]

    inputs = {"boxes": boxes, "scores": scores}
    _compare(
        report, "`multiclass_nms`, 8,400 x 80 scores", _Calling(theirs), _Calling(ours), inputs
    )


@torch.no_grad()
def main() -> None:
    report = report_from_command_line(__doc__)
    warnings.simplefilter("ignore")
    torch.manual_seed(0)
    print(table_head("Graph", "Objects", "Stock, ms", "detops, ms", "Ratio"))
    _multiclass_nms(report)
    small = importlib.import_module("examples.discs").small_mask_rcnn
    cases: list[Any] = [("The demo's small Mask R-CNN", partial(small, 303), (303, 384))]
    for name in "Mask R-CNN", "Faster R-CNN MobileNet", "SSDlite":
        cases.append((name, partial(MODELS[name], weights_backbone=None), (HEIGHT, WIDTH)))
    for name, make, size in cases:
        stock, image = make(), torch.rand(3, *size, generator=generator())
        calibrate(stock, image, least=30)
        converted = detops_torch.convert(copy.deepcopy(stock))
        title = f"{name}, {size[0]} x {size[1]:,}"
        _compare(report, title, _detecting(stock), _detecting(converted), {"image": image})


if __name__ == "__main__":
    main()
