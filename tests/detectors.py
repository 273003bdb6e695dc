"""Tiny detectors of each torchvision family, with weights that spread their scores."""

import torch
from support import extended, random_boxes
from torch import nn
from torchvision.models import detection
from torchvision.models.detection import anchor_utils, faster_rcnn, keypoint_rcnn, mask_rcnn
from torchvision.ops import FeaturePyramidNetwork, MultiScaleRoIAlign

FAMILIES = ["faster_rcnn", "mask_rcnn", "keypoint_rcnn", "retinanet", "fcos", "ssd"]
# Exporting and compiling are slow, so `make test` does them for one detector of each kind.
EXPORTED_FAMILIES = [f if f in ("mask_rcnn", "ssd") else extended(f) for f in FAMILIES]
WIDTH = 32


class Backbone(nn.Module):
    def __init__(self):
        super().__init__()
        self.fine = nn.Sequential(nn.Conv2d(3, 8, 5, 4, 2), nn.Tanh(), nn.MaxPool2d(3, 2, 1))
        self.coarse = nn.Sequential(nn.Conv2d(8, 8, 3, 2, 1), nn.Tanh())
        self.pyramid = FeaturePyramidNetwork([8, 8], WIDTH)
        self.out_channels = WIDTH

    def forward(self, images):
        fine = self.fine(images)
        return self.pyramid({"0": fine, "1": self.coarse(fine)})


def _pooler(size):
    return MultiScaleRoIAlign(["0", "1", "absent"], size, 2, canonical_scale=32)


def _rcnn_parts():
    return {
        "rpn_anchor_generator": anchor_utils.AnchorGenerator(((16,), (40,)), ((0.5, 2.0),) * 2),
        "rpn_pre_nms_top_n_test": 100,
        "rpn_post_nms_top_n_test": 40,
        "rpn_post_nms_top_n_train": 40,
        "box_roi_pool": _pooler(3),
        "box_head": faster_rcnn.TwoMLPHead(WIDTH * 9, 16),
        "box_predictor": faster_rcnn.FastRCNNPredictor(16, 4),
        "box_batch_size_per_image": 16,
        "box_detections_per_img": 12,
    }


def _build(family):
    sizes = {"min_size": 96, "max_size": 160}
    limits = {"topk_candidates": 30, "detections_per_img": 12}
    if family == "faster_rcnn":
        return detection.FasterRCNN(Backbone(), **sizes, **_rcnn_parts())
    if family == "mask_rcnn":
        head = mask_rcnn.MaskRCNNHeads(WIDTH, [8], 1)
        predictor = mask_rcnn.MaskRCNNPredictor(8, 8, 4)
        parts = {"mask_roi_pool": _pooler(4), "mask_head": head, "mask_predictor": predictor}
        return detection.MaskRCNN(Backbone(), **sizes, **_rcnn_parts(), **parts)
    if family == "keypoint_rcnn":
        parts = {
            "keypoint_roi_pool": _pooler(4),
            "keypoint_head": keypoint_rcnn.KeypointRCNNHeads(WIDTH, [8]),
            "keypoint_predictor": keypoint_rcnn.KeypointRCNNPredictor(8, 2),
        }
        return detection.KeypointRCNN(Backbone(), **sizes, **_rcnn_parts(), **parts)
    if family == "ssd":
        backbone = Backbone()
        backbone.out_channels = [WIDTH] * 2
        return detection.ssd.SSD(
            backbone, anchor_utils.DefaultBoxGenerator([[2]] * 2), (96, 96), 4, **limits
        )
    anchors = anchor_utils.AnchorGenerator(((8,), (16,)), ((1.0,),) * 2)
    kind = detection.RetinaNet if family == "retinanet" else detection.FCOS
    return kind(Backbone(), 4, anchor_generator=anchors, **sizes, **limits)


def detector(family):
    torch.manual_seed(0)
    model = _build(family).eval()
    for parameter in model.parameters():
        if parameter.dim() > 1:
            nn.init.normal_(parameter, std=parameter[0].numel() ** -0.5)
    for name, parameter in model.named_parameters():
        if name.endswith("cls_logits.bias"):
            nn.init.constant_(parameter, -1)
    return model


def limit_detections(model, most):
    """Through the score threshold for none, so that the empty path runs."""
    owner = getattr(model, "roi_heads", model)
    owner.detections_per_img, owner.score_thresh = most or 1, 0.05 if most else 1.0
    return model


def pictures(*sizes):
    return [torch.rand(3, *size) for size in sizes or [(96, 128), (110, 90)]]


def targets_for(images, counts):
    targets = []
    for image, count in zip(images, counts):
        boxes = random_boxes(count, 40, (14, 40)) + 22
        points = torch.cat(
            [boxes.view(-1, 2, 2) * 0.5 + boxes[:, None, :2] * 0.5, torch.ones(count, 2, 1)], 2
        )
        masks = torch.randint(2, (count, *image.shape[1:]), dtype=torch.uint8)
        labels = torch.randint(1, 4, (count,))
        targets.append({"boxes": boxes, "labels": labels, "masks": masks, "keypoints": points})
    return targets


def training_step(model, images, targets):
    torch.manual_seed(1)
    losses = model.train()(images, targets)
    losses = losses[0] if isinstance(losses, tuple) else losses
    sum(losses.values()).backward()
    gradients = {name: parameter.grad for name, parameter in model.named_parameters()}
    return losses, gradients, torch.rand(3)  # the last shows where the random stream stands


class Flattened(nn.Module):
    """From images to a tuple, as a trace and ONNX want."""

    def __init__(self, model):
        super().__init__()
        self.model = model

    def forward(self, *images):
        found = self.model(list(images))
        return tuple(image[key] for image in found for key in sorted(image))


class Resizing(nn.Module):
    def __init__(self):
        super().__init__()
        self.transform = detection.transform.GeneralizedRCNNTransform(800, 1333, [0.0], [1.0])
        self.eval()

    def forward(self, image):
        return self.transform.resize(image, None)[0]


# In float64, some of these come to 799 or 1,332 pixels, and in float32 others do.
AWKWARD_SIZES = [size for n in range(20, 147) for size in ((n, n + n // 2), (3 * n, n))]


def assert_same_detections(actual, expected):
    assert len(actual) == len(expected)
    for ours, theirs in zip(actual, expected):
        torch.testing.assert_close(dict(ours), dict(theirs), rtol=1e-3, atol=1e-3)
