import zlib
from collections.abc import Mapping
from functools import partial
from typing import Any

import torch
import torchvision
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection import roi_heads

import detops_torch

from ..inputs import HEIGHT, WIDTH, detections, ellipses, generator, proposals, uniform
from ..measure import Call, Load, Row
from ..peers import coco


def _instances(load: Load) -> Tensor:
    return ellipses(load.count(100)).to(load.device)


def for_pycocotools(masks: Tensor) -> Any:
    """It takes columns first, so a torch user pays for this copy too."""
    return masks.mT.contiguous().view(torch.uint8).cpu().numpy().T


def _if_pycocotools(peers: Mapping[str, Call]) -> dict[str, Call | None]:
    return {name: call if coco else None for name, call in peers.items()}


def _checksums(rles: list[Any]) -> Tensor:
    texts = [rle["counts"] for rle in rles]
    return torch.tensor([zlib.crc32(t.encode() if isinstance(t, str) else t) for t in texts])


def _masks_to_boxes(load: Load) -> Row:
    masks = _instances(load)
    theirs = partial(torchvision.ops.masks_to_boxes, masks)
    return Row(partial(detops_torch.masks_to_boxes, masks), {"torchvision": theirs}, [masks])


def _mask_overlap(load: Load) -> Row:
    first, second = _instances(load), _instances(load)
    arrays = [for_pycocotools(masks) for masks in (first, second)]
    peers = {"pycocotools": lambda: coco.iou(*map(coco.encode, arrays), [0] * len(first))}
    ours = partial(detops_torch.mask_overlap, first, second)
    return Row(ours, _if_pycocotools(peers), [first, second])


def _mask_nms(load: Load) -> Row:
    masks, scores = _instances(load), uniform(load.count(100)).to(load.device)
    array, order = for_pycocotools(masks), scores.argsort(descending=True).tolist()

    def theirs() -> list[int]:
        rles, kept = coco.encode(array), list[int]()
        overlaps = coco.iou(rles, rles, [0] * len(masks))
        for index in order:
            if not (overlaps[kept, index] > 0.5).any():
                kept.append(index)
        return kept

    ours = partial(detops_torch.mask_nms, masks, scores, 0.5)
    return Row(ours, _if_pycocotools({"pycocotools": theirs}), [masks])


def _encode_rle(load: Load) -> Row:
    masks = _instances(load)
    array = for_pycocotools(masks)
    peers = {
        "pycocotools": lambda: _checksums(coco.encode(array)),
        "pycocotools with its copy": lambda: _checksums(coco.encode(for_pycocotools(masks))),
    }
    return Row(lambda: _checksums(detops_torch.encode_rle(masks)), _if_pycocotools(peers), [masks])


def _decode_rle(load: Load) -> Row:
    rles = detops_torch.encode_rle(_instances(load))
    peers = {
        "pycocotools": lambda: torch.from_numpy(coco.decode(rles)).permute(2, 0, 1).to(load.device)
    }
    return Row(partial(detops_torch.decode_rle, rles, load.device), _if_pycocotools(peers), [])


def _boxes(usual: int, load: Load) -> Tensor:
    return proposals(load.count(usual))[:, 1:].contiguous().to(load.device)


def _paste_masks(load: Load) -> Row:
    boxes = _boxes(100, load)
    masks = uniform(len(boxes), 1, 28, 28).to(load.device)
    arguments = masks, boxes, (HEIGHT, WIDTH)
    theirs = partial(roi_heads.paste_masks_in_image, *arguments)
    return Row(partial(detops_torch.paste_masks, *arguments), {"torchvision": theirs}, [masks])


def _paste_masks_rle(load: Load) -> Row:
    side = torch.linspace(-1, 1, 28).square()
    boxes = _boxes(100, load)
    masks = (1.3 - side - side[:, None]).clamp(0, 1).expand(len(boxes), 1, 28, 28).to(load.device)
    arguments = masks, boxes, (HEIGHT, WIDTH)

    def theirs() -> Any:
        return coco.encode(for_pycocotools(roi_heads.paste_masks_in_image(*arguments)[:, 0] > 0.5))

    def ours() -> Tensor:
        return _checksums(detops_torch.paste_masks_rle(*arguments))

    return Row(ours, {}, [masks], yardsticks=_if_pycocotools({"torchvision, pycocotools": theirs}))


def assemble_in_torch(prototypes: Tensor, coefficients: Tensor, boxes: Tensor, side: int) -> Tensor:
    mixed = (coefficients @ prototypes.flatten(1)).view(1, -1, *prototypes.shape[1:])
    above = functional.interpolate(mixed, side, mode="bilinear")[0] > 0
    pixels = torch.arange(side, device=boxes.device)
    across, down = (boxes[:, :2, None] <= pixels).logical_and(pixels < boxes[:, 2:, None]).unbind(1)
    return above & across[:, None] & down[..., None]


def _assemble_masks(load: Load) -> Row:
    random, count = generator(), load.count(100)
    prototypes = torch.randn(32, 160, 160, generator=random).to(load.device)
    coefficients = torch.randn(count, 32, generator=random).to(load.device)
    boxes = detections(count, count, (24, 300), image=(640, 640))[0].to(load.device)
    ours = partial(detops_torch.assemble_masks, prototypes, coefficients, boxes, (640, 640))
    theirs = partial(assemble_in_torch, prototypes, coefficients, boxes, 640)
    # Rounding decides a few pixels.
    return Row(ours, {"torch": theirs}, [prototypes], essence=lambda m: m.sum((1, 2)), tolerance=2)


def _keypoints(load: Load) -> Row:
    boxes = _boxes(20, load)
    inputs = torch.randn(len(boxes), 17, 56, 56, generator=generator()).to(load.device), boxes
    return Row(
        lambda: detops_torch.heatmaps_to_keypoints(*inputs)[1],
        {"torchvision": lambda: roi_heads.heatmaps_to_keypoints(*inputs)[1]},
        [*inputs],
    )


ROWS = {
    "paste_masks, 100 on 800 x 1,088": _paste_masks,
    "paste_masks_rle, 100 on 800 x 1,088": _paste_masks_rle,
    "assemble_masks, 100 of 640 x 640": _assemble_masks,
    "masks_to_boxes, 100 of 480 x 640": _masks_to_boxes,
    "mask_overlap, 100 x 100 of 480 x 640": _mask_overlap,
    "mask_nms, 100 of 480 x 640": _mask_nms,
    "encode_rle, 100 of 480 x 640": _encode_rle,
    "decode_rle, 100 of 480 x 640": _decode_rle,
    "heatmaps_to_keypoints, 20 x 17 of 56 x 56": _keypoints,
}
