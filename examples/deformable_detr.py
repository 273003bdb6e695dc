"""One call speeds up a Deformable DETR from transformers, and leaves its detections as they were.

    python examples/deformable_detr.py [--size HEIGHT WIDTH]

The weights are random, so nothing is downloaded. A model from `from_pretrained` converts alike.
"""

import argparse
import time

import torch
from transformers import DeformableDetrConfig, DeformableDetrForObjectDetection, ResNetConfig

import detops_torch

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--size", type=int, nargs=2, default=[800, 1066])
image = torch.rand(1, 3, *parser.parse_args().size)

backbone = ResNetConfig(out_features=["stage2", "stage3", "stage4"])  # type: ignore[call-arg]
model = DeformableDetrForObjectDetection(DeformableDetrConfig(backbone_config=backbone)).eval()


@torch.inference_mode()
def detect() -> tuple[torch.Tensor, float]:
    model(image)  # warms up
    start = time.perf_counter()
    return model(image).logits, time.perf_counter() - start


before, stock_seconds = detect()
detops_torch.convert(model)
after, seconds = detect()

print(f"stock {stock_seconds:.2f} s, converted {seconds:.2f} s: {stock_seconds / seconds:.1f}x")
print(f"largest change in a logit: {(after - before).abs().max():.1e}")
