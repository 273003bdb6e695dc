"""The steps that bring images to the model's size, and detections back from it."""

import torch
from torch import Tensor, nn
from torchvision.models.detection import transform

from ..ops.paste_masks import paste_masks
from ._steps import stock_method


def _traced_for_export() -> bool:
    return torch.compiler.is_exporting() and not torch.compiler.is_dynamo_compiling()


def _resized(image: Tensor, least: int, most: int) -> Tensor:
    sides = image.shape[1:]
    scale = torch.sym_min(least / torch.sym_min(*sides), most / torch.sym_max(*sides))
    size = [torch.sym_int(side * scale) for side in sides]
    return nn.functional.interpolate(image[None], size, mode="bilinear")[0]


class GeneralizedRCNNTransform(transform.GeneralizedRCNNTransform):
    _stock_resize = stock_method(transform.GeneralizedRCNNTransform.resize)

    def resize(
        self, image: Tensor, target: dict[str, Tensor] | None = None
    ) -> tuple[Tensor, dict[str, Tensor] | None]:
        # The stock one branches on the sizes, which would fix them in an exported program.
        if not torch.jit.is_scripting():  # noqa: SIM102 (TorchScript skips only a whole branch)
            if _traced_for_export() and not (self.training or target or self.fixed_size):
                return _resized(image, self.min_size[-1], self.max_size), target
        return self._stock_resize(image, target)

    def batch_images(self, images: list[Tensor], size_divisible: int = 32) -> Tensor:
        sides = self.max_by_axis([list(image.shape[1:]) for image in images])
        height, width = [
            (side + size_divisible - 1) // size_divisible * size_divisible for side in sides
        ]
        pads = [[0, width - image.size(2), 0, height - image.size(1)] for image in images]
        return torch.stack([nn.functional.pad(image, pad) for image, pad in zip(images, pads)])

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
                    found["masks"] = paste_masks(found["masks"], found["boxes"], original)
                if "keypoints" in found:
                    points = found["keypoints"]
                    found["keypoints"] = transform.resize_keypoints(points, resized, original)
        return result
