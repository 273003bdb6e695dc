"""Times the convolutions of torchvision's models under install(), and lists the slowest.

    python -m benchmarks.conv_sweep [--layers 300] [--threads 1] [--seed 1] [--backward] [--routes]

With --routes it prints the time of torch and of each of our routes, to fit the cost model to.
"""

import argparse
import random
import statistics
from functools import partial
from typing import Any, NamedTuple

import torch
import torchvision
from torch import Tensor, nn
from torch.nn import functional

from .measure import Call, figure, median_milliseconds, switch_for, table_head, table_row

CLASSIFIERS = "alexnet convnext_tiny densenet121 efficientnet_v2_s googlenet inception_v3"
CLASSIFIERS += " mobilenet_v3_large regnet_y_800mf resnet18 resnext50_32x4d squeezenet1_1 vgg11"
CLASSIFIERS += " shufflenet_v2_x1_0 swin_t wide_resnet50_2"
OTHERS = "deeplabv3_resnet50 lraspp_mobilenet_v3_large ssd300_vgg16 ssdlite320_mobilenet_v3_large"
OTHERS += " retinanet_resnet50_fpn fcos_resnet50_fpn"
# Batch, height and width.
SIZES = (1, 96, 96), (1, 224, 224), (8, 128, 128), (1, 480, 640), (2, 320, 416)
SIDES, ROUTES = ("stock", "installed"), ("direct", "winograd")


class Layer(NamedTuple):
    input: tuple[int, ...]
    weight: tuple[int, ...]
    stride: Any
    padding: Any
    dilation: Any


def layers_of_models() -> list[Layer]:
    found = set()

    def record(conv: nn.Conv2d, inputs: tuple[Tensor]) -> None:
        if conv.groups == 1:
            window = conv.stride, conv.padding, conv.dilation
            found.add(Layer(tuple(inputs[0].shape), tuple(conv.weight.shape), *window))

    for name in [*CLASSIFIERS.split(), *OTHERS.split()]:
        options: dict[str, Any] = {"weights_backbone": None} if name in OTHERS else {}
        options |= {"init_weights": False} if name in ("googlenet", "inception_v3") else {}
        model = torchvision.models.get_model(name, **options).eval()
        for module in model.to("meta").modules():
            if isinstance(module, nn.Conv2d):
                module.register_forward_pre_hook(record)
        for batch, *size in SIZES:
            if hasattr(model, "transform"):  # a detector, whose last steps need real values
                features = model.backbone(
                    torch.empty(batch, 3, *(max(side, 300) for side in size), device="meta")
                )
                model.head([*features.values()])
            else:
                model(torch.empty(batch, 3, *size, device="meta"))
    return sorted(found)


def forward_calls(*arguments: Any) -> dict[str, Call]:
    calls: dict[str, Call] = dict.fromkeys(SIDES, partial(functional.conv2d, *arguments))
    for route in ROUTES:
        call = partial(torch.ops.detops._conv2d_by_route, *arguments, None, None, None, route)
        calls |= {} if call() is None else {route: call}
    return calls


def backward_calls(maps: Tensor, weight: Tensor, bias: Tensor, *window: Any) -> dict[str, Call]:
    """All three gradients, and then each of the two large ones by each route."""
    tensors = functional.conv2d(maps, weight, None, *window).normal_(), maps, weight
    by_torch = partial(
        torch.ops.aten.convolution_backward, *tensors, bias.shape, *window, False, [0, 0], 1
    )
    calls: dict[str, Call] = dict.fromkeys(SIDES, partial(by_torch, [True] * 3))
    for name, wanted in ("input", [True, False, False]), ("weight", [False, True, False]):
        calls[f"torch, {name}"] = partial(by_torch, wanted)
        for route in ROUTES:
            call = partial(
                torch.ops.detops._conv2d_backward_by_route, *tensors, *window, wanted, route
            )
            calls |= {} if call()[wanted.index(True)] is None else {f"{route}, {name}": call}
    return calls


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.conv_sweep", description=__doc__)
    parser.add_argument("--layers", type=int, default=300)
    parser.add_argument("--threads", type=int, default=torch.get_num_threads())
    parser.add_argument("--seed", type=int, default=1, help="the cost model was fitted on 0")
    parser.add_argument("--backward", action="store_true")
    parser.add_argument("--routes", action="store_true")
    options = parser.parse_args()
    torch.set_num_threads(options.threads)
    rows = []
    for index, layer in enumerate(
        random.Random(options.seed).sample(layers_of_models(), options.layers)
    ):
        layout = torch.channels_last if index % 2 else torch.contiguous_format
        maps, weight = (torch.randn(size).to(memory_format=layout) for size in layer[:2])
        arguments = maps, weight, torch.randn(len(weight)), *layer[2:]
        calls = (backward_calls if options.backward else forward_calls)(*arguments)
        calls = {name: call for name, call in calls.items() if options.routes or name in SIDES}
        times = median_milliseconds(calls, "cpu", 5, 0.5, 0.004, switch_for)
        rows.append((times["stock"] / times["installed"], layer, index % 2, times["stock"]))
        if options.routes:
            print([tuple(layer), index % 2, times], flush=True)

    ratios = [row[0] for row in rows]
    print(f"Median {statistics.median(ratios):.2f}x; {sum(r < 0.9 for r in ratios)} under 0.9x")
    print(table_head("Input", "Weight", "Stride", "channels_last", "torch, ms", "Ratio"))
    for ratio, layer, is_last, time in sorted(rows)[:10]:
        print(table_row(*map(str, (*layer[:3], bool(is_last))), figure(time), f"{ratio:.2f}x"))


if __name__ == "__main__":
    main()
