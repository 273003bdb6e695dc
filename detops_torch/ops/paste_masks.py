"""From the masks of a mask head to masks of the whole image."""

import torch
from torch import Tensor

from ._autograd import Call, backward_of
from ._fake import Checks, fake_of
from ._regions import BroadcastingList2, size_pair
from ._transforms import support_vmap


def paste_masks(
    masks: Tensor,
    boxes: Tensor,
    image_size: BroadcastingList2[int],
    padding: int = 1,
    threshold: float | None = None,
) -> Tensor:
    """Resizes each mask to its box, in an image of zeros.

    Args:
        masks: [K, 1, h, w] probabilities.
        boxes: [K, 4] as (x1, y1, x2, y2), anywhere. They are truncated to whole pixels.
        image_size: (height, width).
        padding: a border of zeros around each mask, by which its box grows too.
        threshold: if given, the result is boolean: whether the probability is above it.

    Returns:
        [K, 1, height, width], differentiable in `masks`.

    Examples:
        >>> masks, boxes = torch.ones(1, 1, 28, 28), torch.tensor([[10.0, 10, 30, 20]])
        >>> masks_to_boxes(paste_masks(masks, boxes, (48, 64), threshold=0.5)[:, 0])
        tensor([[10.,  9., 29., 20.]])
    """
    height, width = size_pair(image_size)
    return torch.ops.detops.paste_masks(masks, boxes, height, width, padding, threshold)


def assemble_masks(
    prototypes: Tensor, coefficients: Tensor, boxes: Tensor, image_size: BroadcastingList2[int]
) -> Tensor:
    """The masks of a YOLO or YOLACT head. Only the pixels within each box are computed.

    Args:
        prototypes: [C, h, w], which span the image.
        coefficients: [N, C], by which each instance mixes them.
        boxes: [N, 4] as (x1, y1, x2, y2) in the image. A mask keeps x1 <= x < x2 and y1 <= y < y2.
        image_size: (height, width), to which the mix is resized as by a bilinear `interpolate`.

    Returns:
        Bool [N, height, width]: where the resized mix is above 0.

    Examples:
        >>> prototypes, box = torch.ones(32, 8, 8), torch.tensor([[4.0, 4, 9, 7]])
        >>> assemble_masks(prototypes, torch.ones(1, 32), box, (32, 32)).sum()
        tensor(15)
    """
    height, width = size_pair(image_size)
    return torch.ops.detops.assemble_masks(prototypes, coefficients, boxes, height, width)


def _paste_aligned_masks(
    masks: Tensor, boxes: Tensor, image_size: list[int], threshold: float, cropped: bool
) -> Tensor:
    """detectron2's and mmdetection's pasting, in float32: whether a sample is `threshold` or more.

    With `cropped`, a mask ends a pixel past its box, as it does there on the CPU.
    """
    height, width = size_pair(image_size)
    return torch.ops.detops._paste_aligned_masks(masks, boxes, height, width, threshold, cropped)


@fake_of("_paste_aligned_masks")
def _paste_aligned_masks_fake(
    check: Checks, masks: Tensor, boxes: Tensor, height: int, width: int, *_: object
) -> Tensor:
    check.shape("masks", masks, "K", 1, "height", "width")
    check.shape("boxes", boxes, masks.size(0), 4)
    return masks.new_empty(masks.size(0), height, width, dtype=torch.bool)


@fake_of("assemble_masks")
def _assemble_masks_fake(
    check: Checks, prototypes: Tensor, coefficients: Tensor, boxes: Tensor, height: int, width: int
) -> Tensor:
    check.shape("prototypes", prototypes, "C", "h", "w")
    check.shape("coefficients", coefficients, "N", prototypes.size(0))
    check.shape("boxes", boxes, coefficients.size(0), 4)
    return prototypes.new_empty(boxes.size(0), height, width, dtype=torch.bool)


support_vmap("assemble_masks")
support_vmap("_paste_aligned_masks")


@fake_of("paste_masks", "_paste_masks_backward")
def _paste_masks_fake(
    check: Checks,
    masks: Tensor,
    boxes: Tensor,
    height: int,
    width: int,
    padding: int = 1,
    threshold: float | None = None,
) -> Tensor:
    check.shape("masks", masks, "K", 1, "height", "width")
    check.shape("boxes", boxes, masks.size(0), 4)
    dtype = masks.dtype if threshold is None else torch.bool
    return masks.new_empty(masks.shape[0], 1, height, width, dtype=dtype)


@backward_of("paste_masks", layout_only=["masks"])
def _paste_masks_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    arguments = grad, call.boxes, *call.masks.shape[2:], call.padding
    return {"masks": torch.ops.detops._paste_masks_backward(*arguments)}


@backward_of("_paste_masks_backward", layout_only=["grad"])
def _paste_masks_double_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    pasted = torch.ops.detops.paste_masks(grad, call.boxes, *call.grad.shape[2:], call.padding)
    # Pasted zeros are NaN for just those boxes that have no gradient.
    probe = torch.ops.detops.paste_masks(torch.zeros_like(grad), call.boxes, 1, 1, call.padding)
    return {"grad": pasted.where(probe == 0, 0)}
