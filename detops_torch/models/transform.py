"""The steps that bring images to the model's size, and detections back from it."""

import functools

import torch
from torch import Tensor, nn
from torchvision.models.detection import roi_heads, transform

from .._resized_side import exported_size
from .._switch.steps import Converted
from .._tracing import exporting_to_onnx
from ..ops.paste_masks import paste_masks
from . import _stock
from ._devices import from_kernels, to_kernels
from ._stock import step

_PASTING_STEPS = "expand_masks", "expand_boxes", "paste_mask_in_image"


@torch.jit.script_if_tracing
def scripted_resize(image: Tensor, least: float, most: float) -> Tensor:
    """With eager mode's float64 arithmetic, whose rounding decides the last pixel."""
    height, width = image.size(1), image.size(2)
    scale = min(least / min(height, width), most / max(height, width))
    size = [int(height * scale), int(width * scale)]
    return nn.functional.interpolate(image[None], size, mode="bilinear")[0]


class GeneralizedRCNNTransform(transform.GeneralizedRCNNTransform, Converted):
    # Outside eager mode, the stock one fixes the sizes in an exported program, and rounds them in
    # float32 in TorchScript. These give eager mode's size for every image.
    @step(_stock.functions(transform, "_resize_image_and_masks"))
    def resize(
        self, image: Tensor, target: dict[str, Tensor] | None = None
    ) -> tuple[Tensor, dict[str, Tensor] | None]:
        if self.training or target is not None or self.fixed_size is not None:
            return self._stock_resize(image, target)
        least, most = float(self.min_size[-1]), float(self.max_size)
        if torch.jit.is_scripting():
            return scripted_resize(image, least, most), target
        else:
            if torch.jit.is_tracing():
                return scripted_resize(image, least, most), target
            if torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling():
                size = exported_size(image, least, most, exporting_to_onnx())
                return nn.functional.interpolate(image[None], size, mode="bilinear")[0], target
            return self._stock_resize(image, target)

    # The stock one makes floats of the sizes, which fixes them in a compiled or exported program.
    @step(_stock.methods("max_by_axis"))
    def batch_images(self, images: list[Tensor], size_divisible: int = 32) -> Tensor:
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
            if torch.compiler.is_compiling():
                return _padded_batch(images, size_divisible)
        return self._stock_batch_images(images, size_divisible)

    @step(
        "paste_masks",
        _stock.functions(transform, "paste_masks_in_image"),
        _stock.functions(roi_heads, *_PASTING_STEPS),
        _stock.functional_of(roi_heads),
    )
    def postprocess(
        self,
        result: list[dict[str, Tensor]],
        image_shapes: list[tuple[int, int]],
        original_image_sizes: list[tuple[int, int]],
    ) -> list[dict[str, Tensor]]:
        if not self.training:
            for found, resized, original in zip(result, image_shapes, original_image_sizes):
                found["boxes"] = transform.resize_boxes(found["boxes"], resized, original)
                if "masks" in found:
                    found["masks"] = _pasted(found["masks"], found["boxes"], original)
                if "keypoints" in found:
                    points = found["keypoints"]
                    found["keypoints"] = transform.resize_keypoints(points, resized, original)
        return result


def _pasted(masks: Tensor, boxes: Tensor, image_size: tuple[int, int]) -> Tensor:
    first_channel = masks[:, :1]  # the only one that torchvision pastes
    return from_kernels(
        paste_masks(to_kernels(first_channel), to_kernels(boxes), image_size), masks
    )


def _padded_batch(images: list[Tensor], size_divisible: int) -> Tensor:
    shapes = [image.shape for image in images]
    channels, height, width = [functools.reduce(torch.sym_max, sides) for sides in zip(*shapes)]
    height, width = [
        (side + size_divisible - 1) // size_divisible * size_divisible for side in (height, width)
    ]
    pads = [[0, width - i.size(2), 0, height - i.size(1), 0, channels - i.size(0)] for i in images]
    return torch.stack([nn.functional.pad(image, pad) for image, pad in zip(images, pads)])
