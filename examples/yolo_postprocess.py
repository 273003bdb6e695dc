"""multiclass_nms as the whole post-processing of a YOLO-shaped head.

Its shapes are static and it never synchronises, so it exports, and a CUDA graph can capture it.
"""

import torch
from torch import Tensor, nn

import detops_torch


class YoloPostprocess(nn.Module):
    """From [B, 4 + classes, anchors] to [B, 300, 6] rows of (x1, y1, x2, y2, score, class)."""

    def forward(self, head: Tensor) -> tuple[Tensor, Tensor]:
        centres, sizes, scores = head.mT.tensor_split([2, 4], -1)
        boxes = torch.cat([centres - sizes / 2, centres + sizes / 2], -1)
        anchors, labels, counts = detops_torch.multiclass_nms(
            boxes, scores, iou_threshold=0.7, max_output=300, score_threshold=0.25
        )
        images = torch.arange(len(head), device=head.device)[:, None]
        found = [boxes[images, anchors], scores[images, anchors, labels, None], labels[..., None]]
        # Padding has the index -1, which picked the last anchor.
        return torch.cat(found, -1).where(anchors[..., None] >= 0, 0), counts


def pretend_head() -> Tensor:
    """Three objects, each seen by ten anchors."""
    torch.manual_seed(0)
    head = torch.rand(1, 84, 8400) * 0.1
    for index, (label, box) in enumerate(
        [(0, (320, 300, 120, 400)), (16, (150, 480, 200, 140)), (32, (500, 560, 60, 60))]
    ):
        anchors = slice(10 * index, 10 * index + 10)
        head[0, :4, anchors] = torch.tensor(box)[:, None] + torch.randn(4, 10)
        head[0, 4 + label, anchors] = 0.5 + 0.5 * torch.rand(10)
    return head


if __name__ == "__main__":
    head = pretend_head()
    rows, counts = torch.export.export(YoloPostprocess(), (head,)).module()(head)
    for *box, score, label in rows[0, : counts[0]].tolist():
        print(f"class {label:2.0f}  score {score:.2f}  box {[round(corner) for corner in box]}")
