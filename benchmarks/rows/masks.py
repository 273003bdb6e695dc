import zlib
from functools import partial
from typing import Any

import torch
import torchvision
from pycocotools import mask as coco
from torch import Tensor
from torch.nn import functional
from torchvision.models.detection import roi_heads

import detops_torch

from ..inputs import HEIGHT, WIDTH, detections, generator, proposals
from ..measure import Row


def _instances(device: str) -> Tensor:
    """100 ellipses on 480 x 640, around 15 objects."""
    low, high = detections(100, 15, (24, 300), image=(640, 480))[0].view(-1, 2, 2).unbind(1)
    across, down = (
        (2 * torch.arange(size) - (low + high)[:, [i]]) / (high - low)[:, [i]]
        for i, size in enumerate((640, 480))
    )
    return (across.square()[:, None] + down.square()[..., None] < 1).to(device)


def _for_pycocotools(masks: Tensor) -> Any:
    """It takes columns first, so a torch user pays for this copy too."""
    return masks.mT.contiguous().view(torch.uint8).cpu().numpy().T


def _checksums(rles: list[Any]) -> Tensor:
    texts = [rle["counts"] for rle in rles]
    return torch.tensor([zlib.crc32(t.encode() if isinstance(t, str) else t) for t in texts])


def _masks_to_boxes(device: str) -> Row:
    masks = _instances(device)
    theirs = partial(torchvision.ops.masks_to_boxes, masks)
    return Row(partial(detops_torch.masks_to_boxes, masks), {"torchvision": theirs}, [masks], 15)


def _mask_overlap(device: str) -> Row:
    first, second = _instances(device), _instances(device)
    arrays = [_for_pycocotools(masks) for masks in (first, second)]
    peers = {"pycocotools": lambda: coco.iou(*map(coco.encode, arrays), [0] * 100)}
    return Row(partial(detops_torch.mask_overlap, first, second), peers, [first, second], 10)


def _mask_nms(device: str) -> Row:
    masks, scores = _instances(device), torch.rand(100, generator=generator()).to(device)
    array, order = _for_pycocotools(masks), scores.argsort(descending=True).tolist()

    def theirs() -> list[int]:
        rles, kept = coco.encode(array), list[int]()
        overlaps = coco.iou(rles, rles, [0] * 100)
        for index in order:
            if not (overlaps[kept, index] > 0.5).any():
                kept.append(index)
        return kept

    ours = partial(detops_torch.mask_nms, masks, scores, 0.5)
    return Row(ours, {"pycocotools": theirs}, [masks], None)


def _encode_rle(device: str) -> Row:
    masks = _instances(device)
    array = _for_pycocotools(masks)
    peers = {
        "pycocotools": lambda: _checksums(coco.encode(array)),
        "pycocotools with its copy": lambda: _checksums(coco.encode(_for_pycocotools(masks))),
    }
    return Row(lambda: _checksums(detops_torch.encode_rle(masks)), peers, [masks], 5)


def _decode_rle(device: str) -> Row:
    rles = detops_torch.encode_rle(_instances(device))
    peers = {"pycocotools": lambda: torch.from_numpy(coco.decode(rles)).permute(2, 0, 1).to(device)}
    return Row(partial(detops_torch.decode_rle, rles, device), peers, [], None)


def _paste_masks_rle(device: str) -> Row:
    side = torch.linspace(-1, 1, 28).square()
    masks = (1.3 - side - side[:, None]).clamp(0, 1).expand(100, 1, 28, 28).to(device)
    arguments = masks, proposals(100)[:, 1:].to(device), (HEIGHT, WIDTH)

    def theirs() -> Any:
        return coco.encode(_for_pycocotools(roi_heads.paste_masks_in_image(*arguments)[:, 0] > 0.5))

    def ours() -> Tensor:
        return _checksums(detops_torch.paste_masks_rle(*arguments))

    return Row(ours, {}, [masks], None, yardsticks={"torchvision and pycocotools": theirs})


def _assemble_masks(device: str) -> Row:
    random, pixels = generator(), torch.arange(640, device=device)
    prototypes = torch.randn(32, 160, 160, generator=random).to(device)
    coefficients = torch.randn(100, 32, generator=random).to(device)
    boxes = detections(100, 100, (24, 300), image=(640, 640))[0].to(device)

    def theirs() -> Tensor:
        mixed = (coefficients @ prototypes.flatten(1)).view(1, -1, 160, 160)
        above = functional.interpolate(mixed, 640, mode="bilinear")[0] > 0
        across, down = (
            (boxes[:, :2, None] <= pixels).logical_and(pixels < boxes[:, 2:, None]).unbind(1)
        )
        return above & across[:, None] & down[..., None]

    ours = partial(detops_torch.assemble_masks, prototypes, coefficients, boxes, (640, 640))
    # Rounding decides a few pixels.
    return Row(
        ours, {"torch": theirs}, [prototypes], 15, essence=lambda m: m.sum((1, 2)), tolerance=2
    )


ROWS = {
    "masks_to_boxes 100 of 480 x 640": _masks_to_boxes,
    "mask_overlap 100 x 100 of 480 x 640": _mask_overlap,
    "mask_nms 100 of 480 x 640": _mask_nms,
    "encode_rle 100 of 480 x 640": _encode_rle,
    "decode_rle 100 of 480 x 640": _decode_rle,
    "paste_masks_rle 100 on 800 x 1,088": _paste_masks_rle,
    "assemble_masks 100 of 640 x 640": _assemble_masks,
}
