"""Segments a large image in overlapping tiles, and scores the result with pycocotools.

It first trains a small Mask R-CNN on generated scenes, so it downloads nothing.
"""

import argparse
import itertools
import json
from pathlib import Path
from typing import Any

import torch
from discs import SCENE_SIDE, scene, small_mask_rcnn, train
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from torch import Tensor
from torchvision.ops import box_convert

import detops_torch

TILE, STRIDE = SCENE_SIDE, 88  # they overlap by more than a disc, so some tile has each whole


@torch.no_grad()
def detect_in_tiles(model: Any, image: Tensor) -> list[Tensor]:
    """Boxes in the whole image, scores, labels, and masks as small as the head makes them."""
    tops, lefts = ([*range(0, side - TILE, STRIDE), side - TILE] for side in image.shape[1:])
    pieces = []
    for top, left in itertools.product(tops, lefts):
        tile, _ = model.transform([image[:, top : top + TILE, left : left + TILE]])
        features = {"0": model.backbone(tile.tensors)}
        [found], _ = model.roi_heads(features, model.rpn(tile, features)[0], tile.image_sizes)
        boxes = found["boxes"] + torch.tensor([left, top, left, top])
        pieces.append((boxes, found["scores"], found["labels"], found["masks"]))
    return [torch.cat(column) for column in zip(*pieces)]


def coco_rows(boxes: Tensor, labels: Tensor, rles: list[Any], **more: Tensor) -> list[Any]:
    columns = {"bbox": box_convert(boxes, "xyxy", "xywh"), "category_id": labels, **more}
    return [
        {"image_id": 1, "segmentation": rle} | {key: v[i].tolist() for key, v in columns.items()}
        for i, rle in enumerate(rles)
    ]


def evaluate(results: Path, masks: Tensor) -> None:
    ids, ones = torch.arange(1, len(masks) + 1), torch.ones(len(masks), dtype=torch.int64)
    boxes, rles = detops_torch.masks_to_boxes(masks), detops_torch.encode_rle(masks)
    truth = COCO()
    truth.dataset = {
        "images": [{"id": 1, "height": masks.size(1), "width": masks.size(2)}],
        "categories": [{"id": 1, "name": "disc"}],
        "annotations": coco_rows(
            boxes, ones, rles, id=ids, iscrowd=ones * 0, area=masks.sum((1, 2))
        ),
    }
    truth.createIndex()
    evaluation = COCOeval(truth, truth.loadRes(str(results)), "segm")
    evaluation.evaluate()
    evaluation.accumulate()
    evaluation.summarize()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, default=Path("out/results.json"))
    output = parser.parse_args().output
    torch.manual_seed(0)
    model = detops_torch.convert(small_mask_rcnn())
    model.roi_heads.score_thresh = 0.8
    train(model, 300)
    image, target = scene(640)
    true_masks = target["masks"]

    boxes, scores, labels, masks = detect_in_tiles(model.eval(), image)
    # A piece that a tile cut off lies within the whole one. Ranking by area keeps the whole one.
    areas = (boxes[:, 2:] - boxes[:, :2]).prod(1)
    merged, kept = detops_torch.merge_boxes(boxes, areas, 0.5, metric="ios", idxs=labels)
    rles = detops_torch.paste_masks_rle(masks[kept], boxes[kept], image.shape[1:])
    output.parent.mkdir(parents=True, exist_ok=True)
    output.write_text(json.dumps(coco_rows(merged, labels[kept], rles, score=scores[kept])))

    evaluate(output, true_masks)
    print(f"{len(boxes)} pieces became {len(merged)} objects, of {len(true_masks)}; see {output}")


if __name__ == "__main__":
    main()
