from functools import partial

import torch
import torchvision
from torch import Tensor
from torchvision.models.detection import _utils, anchor_utils, image_list, roi_heads

import detops_torch

from ..inputs import HEIGHT, WIDTH, at_random_angles, detections, generator, proposals
from ..measure import Row


def _boxes(count: int, device: str) -> Tensor:
    return proposals(count)[:, 1:].contiguous().to(device)


def _paste_masks(device: str) -> Row:
    masks = torch.rand(100, 1, 28, 28, generator=generator()).to(device)
    arguments = masks, _boxes(100, device), (HEIGHT, WIDTH)
    theirs = partial(roi_heads.paste_masks_in_image, *arguments)
    return Row(partial(detops_torch.paste_masks, *arguments), {"torchvision": theirs}, [masks], 6)


def _anchors() -> Tensor:
    """The 217,413 of Mask R-CNN."""
    make = anchor_utils.AnchorGenerator([(32 << i,) for i in range(5)], [(0.5, 1, 2)] * 5)
    levels = [torch.empty(1, 0, -(-HEIGHT >> i), -(-WIDTH >> i)) for i in range(2, 7)]
    images = image_list.ImageList(torch.empty(1, 0, HEIGHT, WIDTH), [(HEIGHT, WIDTH)])
    return make(images, levels)[0]


def _match_boxes(device: str) -> Row:
    boxes = [_boxes(100, device), _anchors().to(device)]
    matcher = _utils.Matcher(0.7, 0.3, True)
    ours = partial(detops_torch.match_boxes, boxes[0], boxes[1], 0.7, 0.3, True)
    return Row(ours, {"torchvision": lambda: matcher(torchvision.ops.box_iou(*boxes))}, boxes, 50)


def _box_iou(device: str) -> Row:
    boxes = [_boxes(2000, device)] * 2
    theirs = partial(torchvision.ops.box_iou, *boxes)
    return Row(
        partial(detops_torch.box_iou, boxes[0], boxes[1]), {"torchvision": theirs}, boxes, None
    )


def _box_iou_rotated(device: str) -> Row:
    boxes = list(at_random_angles(detections(4000, 40)[0]).to(device).chunk(2))
    known = hasattr(torch.ops.torchvision, "box_iou_rotated")
    theirs = partial(torchvision.ops.box_iou, *boxes, "cxcywhr") if known else None
    return Row(partial(detops_torch.box_iou_rotated, *boxes), {"torchvision": theirs}, boxes, 10)


def _keypoints(device: str) -> Row:
    inputs = torch.randn(20, 17, 56, 56, generator=generator()).to(device), _boxes(20, device)
    return Row(
        lambda: detops_torch.heatmaps_to_keypoints(*inputs)[1],
        {"torchvision": lambda: roi_heads.heatmaps_to_keypoints(*inputs)[1]},
        [*inputs],
        None,
    )


ROWS = {
    "paste_masks masks": _paste_masks,
    "match_boxes 100 x 217,413": _match_boxes,
    "box_iou 2,000 x 2,000": _box_iou,
    "box_iou_rotated 2,000 x 2,000": _box_iou_rotated,
    "heatmaps_to_keypoints 20 x 17": _keypoints,
}
