"""Against optional libraries, where they are installed.

Other tests use the plain versions in references.py, which are held to Shapely and pycocotools here.
docs/porting.md says how MONAI and SAHI differ.
"""

import pytest
import references
import torch
from support import (
    assert_near,
    assert_same,
    random_boxes,
    random_cuboids,
    random_masks,
    random_quads,
)

from detops_torch import box_overlap, group_boxes, mask_overlap, nms_3d


def test_3d_boxes_match_monai(device):
    monai = pytest.importorskip("monai.data.box_utils")
    boxes, scores = random_cuboids(400, 40, (4, 20)), torch.rand(400)
    ours = boxes.to(device)
    assert_same(
        nms_3d(ours, scores.to(device), 0.22), monai.non_max_suppression(boxes, scores, 0.22)
    )
    assert_near(box_overlap(ours, ours, "giou", fmt="xyzxyz"), monai.box_giou(boxes, boxes))


@pytest.mark.parametrize("metric", ["iou", "ios"])
def test_groups_match_sahi(device, metric):
    sahi = pytest.importorskip("sahi.postprocess.combine")
    boxes, scores = random_boxes(400), torch.rand(400)
    rows = torch.column_stack([boxes, scores, torch.zeros(400)]).numpy()
    groups = sahi.greedy_nmm(rows, metric.upper(), 0.4)
    kept, owners = group_boxes(boxes.to(device), scores.to(device), 0.4, metric)
    assert kept.tolist() == list(groups)
    assert all((owners[[owner, *members]] == owner).all() for owner, members in groups.items())


def test_plain_polygon_clipping_is_shapelys():
    shapely = pytest.importorskip("shapely")
    outlines = random_quads(60, 30, (2, 40), torch.float64).view(-1, 4, 2)
    outlines[:20, 0] = outlines[:20, 1:].mean(1)  # concave
    outlines[20:40] = random_boxes(20, 6, (2, 6)).round()[:, [[0, 1], [2, 1], [2, 3], [0, 3]]]
    polygons = shapely.polygons(outlines.numpy())
    shared = shapely.area(shapely.intersection(polygons[:, None], polygons))
    for actual, expected in zip(references.polygon_areas(outlines), (shared.diagonal(), shared)):
        assert_near(actual.squeeze(), torch.tensor(expected))


@pytest.mark.parametrize("size", [(1, 1), (70, 1), (130, 300)])
def test_plain_rle_is_pycocotools(size):
    coco = pytest.importorskip("pycocotools.mask")
    masks = random_masks(9, *size)
    masks[0], masks[1] = False, True
    expected = coco.encode(masks.byte().mT.contiguous().numpy().T)
    assert references.encode_rle(masks) == [r | {"counts": r["counts"].decode()} for r in expected]


@pytest.mark.parametrize("metric, crowd", [("iou", 0), ("iof", 1)])
def test_mask_overlaps_are_pycocotools(device, metric, crowd):
    coco = pytest.importorskip("pycocotools.mask")
    masks = random_masks(12, 40, 90)
    masks[0], masks[1] = False, True
    rles = references.encode_rle(masks)
    expected = torch.tensor(coco.iou(rles, rles, [crowd] * 12)).float()
    assert_same(mask_overlap(masks.to(device), masks.to(device), metric), expected)
