"""TensorFlow's and MNN's crop and resize."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ._autograd import Call, backward_of
from ._fake import Checks, acc_dtype, fake_of
from ._module import OperatorModule
from ._regions import (
    BroadcastingList2,
    empty_maps,
    empty_sampled,
    is_channels_last,
    pair,
    size_pair,
    to_nchw,
    to_nhwc,
    with_columns,
)


def crop_and_resize(
    image: Tensor,
    boxes: Tensor,
    box_indices: Tensor,
    crop_size: BroadcastingList2[int],
    method: str = "bilinear",
    extrapolation_value: float = 0.0,
) -> Tensor:
    """Samples an even grid in each box, whose first and last points lie on the box's edges.

    Args:
        image: [N, H, W, C]. Integers are converted, and give float32.
        boxes: [K, 4] as (y1, x1, y2, x2), where 0 is the centre of the first pixel and 1 that of
            the last. A flipped box mirrors.
        box_indices: [K], the image of each box. One outside the batch gives zeros.
        crop_size: one number, or (height, width).
        method: "bilinear" or "nearest".
        extrapolation_value: for samples outside the image.

    Returns:
        [K, height, width, C], differentiable in `image` and in `boxes`.

    Examples:
        >>> image, whole = torch.arange(9.0).view(1, 3, 3, 1), torch.tensor([[0.0, 0, 1, 1]])
        >>> crop_and_resize(image, whole, torch.tensor([0]), 2).flatten()
        tensor([0., 2., 6., 8.])
    """
    height, width = size_pair(crop_size)
    return torch.ops.detops.crop_and_resize(
        image, boxes, box_indices, height, width, method, extrapolation_value
    )


class CropAndResize(OperatorModule):
    """See `crop_and_resize`."""

    def __init__(
        self,
        crop_size: BroadcastingList2[int],
        method: str = "bilinear",
        extrapolation_value: float = 0.0,
    ) -> None:
        super().__init__()
        self.crop_size = pair(crop_size)
        self.method = method
        self.extrapolation_value = float(extrapolation_value)

    def forward(self, image: Tensor, boxes: Tensor, box_indices: Tensor) -> Tensor:
        return crop_and_resize(
            image, boxes, box_indices, self.crop_size, self.method, self.extrapolation_value
        )


@fake_of("crop_and_resize", "_crop_slope")
def _crop_and_resize_fake(
    check: Checks,
    image: Tensor,
    boxes: Tensor,
    indices: Tensor,
    height: int,
    width: int,
    *_: object,
) -> Tensor:
    check.shape("image", image, "N", "H", "W", "C")
    check.shape("boxes", boxes, "K", 4)
    check.shape("box_indices", indices, boxes.size(0))
    return to_nhwc(empty_sampled(to_nchw(image), boxes, height, width))


@fake_of("_crop_and_resize_backward")
def _crop_and_resize_backward_fake(
    check: Checks,
    grad: Tensor,
    boxes: Tensor,
    indices: Tensor,
    size: Sequence[int],
    last: bool,
    method: str,
) -> Tensor:
    check.shape("boxes", boxes, "K", 4)
    check.shape("grad", grad, boxes.size(0), "height", "width", size[1])
    check.shape("box_indices", indices, boxes.size(0))
    return to_nhwc(empty_maps(grad, size, last))


def _box_gradient(call: Call, grad: Tensor) -> Tensor:
    if call.method == "nearest":
        return torch.zeros_like(call.boxes)
    image = call.image.to(acc_dtype(grad))
    crop = call.boxes, call.box_indices, call.crop_height, call.crop_width
    by_corner = []
    for axis in (1, 2):
        slope = torch.ops.detops._crop_slope(image, *crop, axis == 1)
        by_position = (grad * slope).sum((3 - axis, 3)) * (image.shape[axis] - 1)
        # How far each sample lies from the first edge to the second; a lone one is halfway.
        steps = torch.arange(grad.shape[axis], dtype=image.dtype, device=image.device)
        along = (steps / steps[-1]).nan_to_num(0.5)
        by_corner += [(by_position * (1 - along)).sum(1), (by_position * along).sum(1)]
    y1, y2, x1, x2 = by_corner
    finite = with_columns(call.boxes, 4).isfinite().all(1, keepdim=True)
    return torch.stack([y1, x1, y2, x2], 1).where(finite, 0).to(call.boxes).view_as(call.boxes)


@backward_of("crop_and_resize", with_respect_to=["image", "boxes"])
def _crop_and_resize_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    gradients = {}
    if "image" in call.needs:
        maps = to_nchw(call.image)
        gradients["image"] = torch.ops.detops._crop_and_resize_backward(
            grad, call.boxes, call.box_indices, maps.shape, is_channels_last(maps), call.method
        )
    if "boxes" in call.needs:
        gradients["boxes"] = _box_gradient(call, grad)
    return gradients


_NO_SECOND_DERIVATIVE = "detops::crop_and_resize has no second derivative that involves boxes"


@backward_of("_crop_and_resize_backward", with_respect_to=["grad", "boxes"], layout_only=["grad"])
def _crop_and_resize_double_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    if "boxes" in call.needs:
        raise NotImplementedError(_NO_SECOND_DERIVATIVE)
    crop = call.boxes, call.box_indices, *call.grad.shape[1:3], call.method
    return {"grad": torch.ops.detops.crop_and_resize(grad, *crop)}


@backward_of("_crop_slope", with_respect_to=["image", "boxes"])
def _crop_slope_backward(call: Call, grad: Tensor) -> dict[str, Tensor]:
    raise NotImplementedError(_NO_SECOND_DERIVATIVE)
