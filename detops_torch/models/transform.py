"""The step that takes detections back to the size of the original images."""

from torch import Tensor
from torchvision.models.detection import transform

from ..ops.paste_masks import paste_masks


class GeneralizedRCNNTransform(transform.GeneralizedRCNNTransform):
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
