"""Times Mask R-CNN's backbone, pyramid and RPN head in eager PyTorch and in three export runtimes.

    python -m benchmarks.runtimes

All run in float32, on torch's number of threads. A runtime that is not installed is left out.
"""

import copy
import io
import tempfile
from functools import partial

import torch
from torch import Tensor, nn
from torchvision.models import detection

import detops_torch

from .inputs import HEIGHT, WIDTH, generator
from .measure import Call, figure, median_milliseconds, switch_for, table_head, table_row
from .peers import installed, onnxruntime_call, openvino_call
from .results import report_from_command_line


class DenseLayers(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        # pnnx folds only torch's own batch norm.
        self.backbone = detection.backbone_utils.resnet_fpn_backbone(
            backbone_name="resnet50", weights=None, norm_layer=nn.BatchNorm2d
        )
        self.head = detection.rpn.RPNHead(256, 3)
        for name, weight in self.named_parameters():
            if name.endswith("bn3.weight"):  # or the features would grow with each block
                nn.init.constant_(weight, 0.2)

    def forward(self, image: Tensor) -> tuple[Tensor, ...]:
        levels = [*self.backbone(image).values()]
        logits, deltas = self.head(levels)
        return *logits, *deltas, *levels[:4]


def ncnn_call(model: nn.Module, image: Tensor, outputs: int) -> Call:
    import ncnn
    import pnnx

    net = ncnn.Net()
    net.opt.num_threads, net.opt.use_vulkan_compute = torch.get_num_threads(), False
    for option in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):
        setattr(net.opt, f"use_{option}", False)
    with tempfile.TemporaryDirectory() as folder:
        pnnx.export(model, f"{folder}/model.pt", image, fp16=False)
        net.load_param(f"{folder}/model.ncnn.param")
        net.load_model(f"{folder}/model.ncnn.bin")

    def call() -> Tensor:
        with net.create_extractor() as extractor:
            extractor.input("in0", ncnn.Mat(image[0].numpy()))
            found = [extractor.extract(f"out{i}")[1] for i in range(outputs)]
            return torch.tensor(found[0].numpy())[None]

    return call


@torch.no_grad()
def main() -> None:
    report = report_from_command_line(__doc__)
    torch.manual_seed(0)
    model, image = DenseLayers().eval(), torch.rand(1, 3, HEIGHT, WIDTH, generator=generator())
    expected, converted = model(image), detops_torch.convert(copy.deepcopy(model))
    networks = {"installed": model, "converted": converted, "torch": model}
    calls: dict[str, Call] = {
        side: partial(lambda m: m(image)[0], m) for side, m in networks.items()
    }
    graph, feed = io.BytesIO(), {"image": image.numpy()}
    torch.onnx.export(model, (image,), graph, input_names=[*feed], dynamo=False)  # type: ignore[arg-type]
    if installed("onnxruntime"):
        calls["onnxruntime"] = onnxruntime_call(graph.getvalue(), feed)
    if installed("openvino"):
        calls["OpenVINO"] = openvino_call(graph.getvalue(), feed)
    if installed("ncnn", "pnnx"):
        calls["ncnn"] = ncnn_call(model, image, len(expected))
    for side, call in calls.items():
        switch_for(side)
        torch.testing.assert_close(torch.as_tensor(call()), expected[0], rtol=1e-3, atol=1e-3)

    times = median_milliseconds(calls, "cpu", 7, 15, 1.5, switch_for)
    report.add("Mask R-CNN's backbone, pyramid and RPN head", {"repeated": times})
    print(table_head("Runs in", "ms", "Times as long as under `install`"))
    for side, time in times.items():
        print(table_row(side, figure(time), f"{time / times['installed']:.2f}x"))


if __name__ == "__main__":
    main()
