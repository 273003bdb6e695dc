"""Against MONAI and SAHI, where they are installed. docs/porting.md says how they differ."""

import pytest
import torch
from support import assert_near, assert_same, random_boxes, random_cuboids

from detops_torch import box_overlap, group_boxes, nms_3d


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
