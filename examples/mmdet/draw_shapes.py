"""Draws discs and squares into ./shapes, as a COCO dataset for config.py."""

import json
import random
from pathlib import Path

import torch
from torchvision.io import write_png

import detops_torch

SIDE, CLASSES = 96, ("disc", "square")


def draw(folder: Path, name: str, count: int) -> None:
    images: list[object] = []
    annotations: list[object] = []
    pixels = torch.cartesian_prod(*[torch.arange(SIDE)] * 2).view(SIDE, SIDE, 2)
    for index in range(count):
        image = torch.randint(80, (3, SIDE, SIDE), dtype=torch.uint8)
        for column in (SIDE // 4, 3 * SIDE // 4):
            label = random.randrange(len(CLASSES))
            radius, row = random.randrange(12, 22), random.randrange(24, 72)
            offsets = (pixels - torch.tensor([row, column])).float()
            mask = offsets.norm(2 if CLASSES[label] == "disc" else torch.inf, -1) < radius
            image[:, mask] = torch.randint(120, 256, (3, 1), dtype=torch.uint8)
            annotations.append(
                {
                    "id": len(annotations) + 1,
                    "image_id": index,
                    "category_id": label,
                    "bbox": [column - radius + 1, row - radius + 1, *[2 * radius - 1] * 2],
                    "segmentation": detops_torch.encode_rle(mask[None])[0],
                    "area": int(mask.sum()),
                    "iscrowd": 0,
                }
            )
        file = f"{name}{index}.png"
        images.append({"id": index, "file_name": file, "height": SIDE, "width": SIDE})
        write_png(image, str(folder / file))
    categories = [{"id": i, "name": name} for i, name in enumerate(CLASSES)]
    dataset = {"info": {}, "images": images, "annotations": annotations, "categories": categories}
    (folder / f"{name}.json").write_text(json.dumps(dataset))


if __name__ == "__main__":
    random.seed(0)
    torch.manual_seed(0)
    Path("shapes").mkdir(exist_ok=True)
    draw(Path("shapes"), "train", 256)
    draw(Path("shapes"), "val", 32)
