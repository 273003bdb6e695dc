"""A small Mask R-CNN, and generated scenes of textured discs to train it on."""

import os

import torch
from torch import Tensor, nn
from torch.nn.functional import interpolate
from torchvision.models.detection import MaskRCNN, faster_rcnn, mask_rcnn
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign, masks_to_boxes
from tqdm import trange

SCENE_SIDE = 160
CHANNELS = 32


def _uniform(low: float, high: float) -> float:
    return low + (high - low) * torch.rand(()).item()


def _texture(side: int, grain: int) -> Tensor:
    noise = torch.randn(1, 1, side // grain + 2, side // grain + 2)
    return interpolate(noise, side, mode="bicubic")[0, 0]


def scene(side: int = SCENE_SIDE) -> tuple[Tensor, dict[str, Tensor]]:
    """Bright discs that do not touch, on an unevenly lit background."""
    ground = _uniform(0.1, 0.45)
    image = ground + 0.06 * _texture(side, 80) + 0.015 * _texture(side, 1)
    y, x = torch.meshgrid(torch.arange(side), torch.arange(side), indexing="ij")
    masks: list[Tensor] = []
    for _ in range(12 * side**2 // SCENE_SIDE**2):
        radius = _uniform(14, 34)
        centre_x, centre_y = (_uniform(radius, side - radius) for _ in range(2))
        distance = torch.hypot(x - centre_x, (y - centre_y) * _uniform(1, 1.12))
        if not any((mask & (distance < radius + 3)).any() for mask in masks):
            masks.append(distance < radius)
            relief = _uniform(0.02, 0.12) * _texture(side, int(_uniform(2, 7)))
            image = torch.where(masks[-1], ground + _uniform(0.18, 0.5) + relief, image)
    stacked = torch.stack(masks).to(torch.uint8)
    labels = torch.ones(len(masks), dtype=torch.int64)
    target = {"boxes": masks_to_boxes(stacked), "labels": labels, "masks": stacked}
    return image.clamp(0, 1).expand(3, -1, -1), target


def small_mask_rcnn(image_side: int = SCENE_SIDE) -> MaskRCNN:
    """Resizes the shorter side of its images to `image_side`."""
    layers: list[nn.Module] = []
    for index, (stride, dilation) in enumerate([(2, 1), (2, 1), (2, 1), (1, 1), (1, 2)]):
        convolution = nn.Conv2d(CHANNELS if index else 3, CHANNELS, 3, stride, dilation, dilation)
        layers += [convolution, nn.GroupNorm(4, CHANNELS), nn.ReLU()]
    backbone = nn.Sequential(*layers)
    backbone.out_channels = CHANNELS  # type: ignore[assignment]
    return MaskRCNN(
        backbone,
        min_size=image_side,
        rpn_anchor_generator=AnchorGenerator(((32, 48, 64),), ((1.0,),)),
        rpn_post_nms_top_n_train=64,
        rpn_post_nms_top_n_test=300,
        box_roi_pool=MultiScaleRoIAlign(["0"], 7, 2),
        box_head=faster_rcnn.TwoMLPHead(CHANNELS * 7 * 7, 128),
        box_predictor=faster_rcnn.FastRCNNPredictor(128, 2),
        box_batch_size_per_image=64,
        box_nms_thresh=0.3,
        mask_roi_pool=MultiScaleRoIAlign(["0"], 14, 2),
        mask_head=mask_rcnn.MaskRCNNHeads(CHANNELS, [CHANNELS] * 2, 1),
        mask_predictor=mask_rcnn.MaskRCNNPredictor(CHANNELS, CHANNELS, 2),
    )


def train(model: nn.Module, steps: int) -> None:
    """Under torchrun, each process trains on scenes of its own."""
    rank = int(os.environ.get("RANK", 0))
    torch.manual_seed(rank)
    if torch.distributed.is_initialized():
        model = nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.AdamW(model.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 3e-3, total_steps=steps)
    model.train()
    progress = trange(steps, desc="Training", disable=rank > 0)
    for _ in progress:
        images, targets = zip(scene(), scene())
        loss = torch.stack([*model(list(images), list(targets)).values()]).sum()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        schedule.step()
        progress.set_postfix(loss=f"{loss.item():.2f}", refresh=False)
