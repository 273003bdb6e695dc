"""mmcv's overlaps of upright and rotated boxes, and of quadrilaterals."""

import math

import torch
from torch import Tensor

from ... import ops
from ...ops._fake import acc_dtype
from .._conventions import unfolded
from ._extension import composed, corrected, kernel

_METRICS = "iou", "iof"


def with_offset(boxes: Tensor, offset: int) -> Tensor:
    """With an offset of 1, a box includes the pixel of its far corner."""
    return (
        torch.cat([boxes[:, :2], boxes[:, 2:].to(acc_dtype(boxes)) + offset], 1)
        if offset
        else boxes
    )


def in_degrees(boxes: Tensor, clockwise: bool) -> Tensor:
    """From boxes that end in radians, to those of detops: degrees, counter-clockwise."""
    angles = boxes[..., -1:].to(acc_dtype(boxes)) * math.degrees(-1 if clockwise else 1)
    return torch.cat([boxes[..., :-1], angles], -1)


def rectangles(boxes: Tensor) -> Tensor:
    return unfolded(in_degrees(boxes, clockwise=True))


@kernel("box_iou", "box_overlap")
def bbox_overlaps(
    bboxes1: Tensor, bboxes2: Tensor, ious: Tensor, mode: int, aligned: bool, offset: int
) -> None:
    first, second = with_offset(bboxes1, offset), with_offset(bboxes2, offset)
    if ious.is_cuda:  # where mmcv runs a kernel; on the CPU it runs torch, which has a gradient
        first, second = first.detach(), second.detach()
    divides_by_zero = not (ious.is_cuda and offset)
    if _METRICS[mode] == "iou" and not aligned and divides_by_zero:
        ious.copy_(ops.box_iou(first, second))
        return
    ious.copy_(ops.box_overlap(first, second, _METRICS[mode], aligned))
    if divides_by_zero:
        area, other = ((boxes[:, 2:] - boxes[:, :2]).prod(1) for boxes in (first, second))
        empty = area == 0 if _METRICS[mode] == "iof" else (area == 0) & (other == 0)
        ious.masked_fill_(empty if aligned else empty[:, None], math.nan)


@kernel("box_overlap")
def box_iou_rotated(
    boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool
) -> None:
    if ious.numel() > 0:
        first, second = (rectangles(boxes[:, :5].detach()) for boxes in (boxes1, boxes2))
        overlaps = ops.box_overlap(first, second, _METRICS[mode_flag], aligned, "cxcywhr")
        ious.copy_(overlaps.view_as(ious))


@corrected("box_overlap")
def box_iou_quadri(
    boxes1: Tensor, boxes2: Tensor, ious: Tensor, mode_flag: int, aligned: bool
) -> None:
    """mmcv's kernel takes each quadrilateral for a rectangle."""
    if ious.numel() > 0:
        first, second = (boxes[:, :8].detach() for boxes in (boxes1, boxes2))
        ious.copy_(
            ops.box_overlap(first, second, _METRICS[mode_flag], aligned, "xyxyxyxy").view_as(ious)
        )


def from_above(boxes: Tensor) -> Tensor:
    """The rectangles of rows of (x, y, z, width, length, height, angle about z)."""
    return rectangles(boxes[..., [0, 1, 3, 4, 6]])


@kernel("box_overlap")
def iou3d_boxes_overlap_bev_forward(boxes_a: Tensor, boxes_b: Tensor, ans_iou: Tensor) -> None:
    """Writes the area that each pair of boxes shares, seen from above."""
    first, second = from_above(boxes_a.detach()), from_above(boxes_b.detach())
    shares = ops.box_overlap(first, second, "iof", fmt="cxcywhr")
    ans_iou.copy_(shares.mul_(first[:, 2:3] * first[:, 3:4]))


@composed()
def points_in_polygons_forward(points: Tensor, polygons: Tensor, output: Tensor) -> None:
    """A point is inside if a ray from it to the right crosses an odd number of edges.

    As in mmcv, the count ends at an edge that the point lies on.
    """
    x, y = points.detach().float().T[:, :, None]
    corners = polygons.detach().float().T.unflatten(0, (4, 2))
    inside, is_on_edge = torch.zeros(2, *output.shape, dtype=torch.bool, device=output.device)
    for (x1, y1), (x2, y2) in zip(corners, corners.roll(1, 0)):
        spans = (y1 < y) != (y2 < y)
        crossing = (y - y1).mul_(x2 - x1).div_(y2 - y1).add_(x1)
        is_on_edge |= (spans & (crossing == x)) | ((x1 == x) & (y1 == y)) | ((x2 == x) & (y2 == y))
        inside ^= spans & (crossing > x) & ~is_on_edge
    output.copy_(inside)


@kernel()
def diff_iou_rotated_sort_vertices_forward(
    vertices: Tensor, mask: Tensor, num_valid: Tensor
) -> Tensor:
    """Nine indices that walk once around each polygon, and then stay on a vertex at the origin.

    `vertices` are [B, N, 24, 2] around their mean: 8 corners, then 16 crossings of edges, of which
    the caller has zeroed those that do not exist. Only the 3-D and the raw functions come here.
    """
    angles = torch.atan2(vertices[..., 1], vertices[..., 0]).remainder(math.tau)
    order = angles.masked_fill(~mask, math.inf).argsort(dim=-1, stable=True)[..., :9]
    count, places = num_valid[..., None].clamp(max=8), torch.arange(9, device=mask.device)
    origin = 8 + mask[..., 8:].byte().argmin(-1, keepdim=True)
    closed = order.where(places < count, order[..., :1])
    return closed.where((places <= count) & (count >= 3), origin).int()
