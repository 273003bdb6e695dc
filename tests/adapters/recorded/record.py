"""Records what the compiled CPU operators of mmcv or detectron2 give for our inputs.

    micromamba create -p peer -c conda-forge pip "mmcv=2.2.0=cpu*"    # or "detectron2=0.6=cpu*"
    peer/bin/python -m pip install opencv-python-headless
    peer/bin/python tests/adapters/recorded/record.py mmcv        # or detectron2

Each record is a call of a public function: its name, arguments and results, and the gradients of
the arguments that ask for one.
"""

import itertools
import pkgutil
import sys
from pathlib import Path

import torch

HOMES = {"mmcv": "mmcv.ops", "detectron2": "detectron2.layers"}


def outcome(host, name, args, kwargs):
    args = [
        value.detach().clone().requires_grad_(value.requires_grad)
        if torch.is_tensor(value)
        else value
        for value in args
    ]
    results = pkgutil.resolve_name(HOMES[host] + (name if ":" in name else f":{name}"))(
        *args, **kwargs
    )
    inputs = [value for value in args if torch.is_tensor(value) and value.requires_grad]
    if not inputs:
        return results
    grad = (torch.arange(results.numel()) * 7 % 11 - 4).to(results).view(results.shape)
    return results.detach(), *torch.autograd.grad(results, inputs, grad)


def call(name, *args, **kwargs):
    return name, args, kwargs


def learned(*shape, scale=1.0):
    return (torch.randn(shape) * scale).requires_grad_()


def upright(count, extent=40.0):
    corners = torch.rand(count, 2) * extent
    return torch.cat([corners, corners + 2 + torch.rand(count, 2) * extent / 2], 1)


def rotated(count, turn, extent=40.0):
    sides = 0.5 + torch.rand(count, 2) * extent / 2
    return torch.cat([torch.rand(count, 2) * extent, sides, torch.randn(count, 1) * turn], 1)


def in_images(boxes):
    return torch.cat([torch.arange(len(boxes))[:, None] % 2, boxes], 1)


# The second box overlaps the first by exactly 0.3, and the third by exactly 0.5.
TIED = torch.tensor([[0, 0, 10, 10], [0, 0, 10, 3], [0, 5, 10, 10.0]])
TIED_ROTATED = torch.tensor([[5, 5, 10, 10, 0], [5, 7.5, 10, 5, 0], [50, 50, 2, 2, 0]])
TIED_SCORES = torch.tensor([0.9, 0.8, 0.5])


def mmcv_suppression():
    boxes, turned, scores, labels = (
        upright(40),
        rotated(40, 2),
        torch.rand(40),
        torch.arange(40) % 3,
    )
    for offset in (0, 1):
        yield call("nms", boxes, scores, 0.3, offset)
        yield call("nms", boxes, scores, 0.5, offset, score_threshold=0.4, max_num=9)
        for method in ("naive", "linear", "gaussian"):
            yield call("soft_nms", boxes, scores, 0.2, 0.4, 0.15, method, offset)
    yield call("nms", boxes[:0], scores[:0], 0.5)
    yield call("soft_nms", boxes[:0], scores[:0])
    yield call("soft_nms", boxes, scores, min_score=2)
    yield call("soft_nms", TIED, TIED_SCORES, 0.5, min_score=0, method="naive")
    yield call("soft_nms", TIED, TIED_SCORES, 0.5, min_score=0.25)
    yield call("nms_match", torch.cat([boxes, scores[:, None]], 1), 0.2)
    for threshold in (0, 0.3, 0.5):
        yield call("nms", TIED, TIED_SCORES, threshold)
        yield call("nms_match", torch.cat([TIED, TIED_SCORES[:, None]], 1), threshold)
        yield call("nms_rotated", TIED_ROTATED, TIED_SCORES, threshold)
        for method in ("naive", "linear"):
            yield call("soft_nms", TIED, TIED_SCORES, threshold, method=method)
    for clockwise, classes in itertools.product((True, False), (None, labels)):
        yield call("nms_rotated", turned, scores, 0.1, classes, clockwise)

    configs = [
        (boxes, {"iou_threshold": 0.2}),
        (boxes, {"type": "nms", "iou_threshold": 0.2, "offset": 1, "score_threshold": 0.3}),
        (boxes, {"type": "nms", "iou_threshold": 0.2, "max_num": 5}),
        (boxes, {"type": "soft_nms", "iou_threshold": 0.2}),
        (boxes, {"type": "soft_nms", "method": "gaussian", "min_score": 0.6}),
        (turned, {"type": "nms_rotated", "iou_threshold": 0.1}),
        (turned, {"type": "nms_rotated", "iou_threshold": 0.1, "clockwise": False}),
    ]
    for (given, config), split, agnostic in itertools.product(configs, (40, 41), (False, True)):
        yield call("batched_nms", given, scores, labels, {**config, "split_thr": split}, agnostic)
    yield call("batched_nms", boxes, scores, labels, None)
    for ids in (labels > 0, labels.float()):
        yield call("batched_nms", boxes, scores, ids, {"iou_threshold": 0.2})
    cut = {"type": "soft_nms", "split_thr": 9, "max_num": 4}
    yield call("batched_nms", boxes, scores, labels, cut)


def mmcv_overlaps():
    first, second, turned, others = upright(7), upright(7), rotated(7, 2, 9), rotated(7, 2, 9)
    first[0, 2], second[0, 3], turned[0, 2] = first[0, 0], second[0, 1], 0
    for mode, aligned, flag in itertools.product(("iou", "iof"), (False, True), (0, 1)):
        count = 7 if aligned else 5
        yield call("bbox_overlaps", first, second[:count], mode, aligned, offset=flag)
        yield call("box_iou_rotated", turned, others[:count], mode, aligned, clockwise=bool(flag))
    yield call("box_iou_rotated", turned, others[:0])
    signs = torch.tensor([[1, 1, -1, -1, 1], [1, 1, -1, 1, 1]])
    yield call("box_iou_rotated", turned[1] * signs, turned)
    yield call("nms_rotated", turned[1] * signs[[0, 0, 1, 1]], torch.rand(4), 0.5)


def mmcv_pooling():
    maps = learned(2, 2, 7, 8)
    rois, turned = in_images(upright(5, 12) - 3), in_images(rotated(5, 2, 14))
    rois[0, 3:] = rois[0, 1:3] + 0.3
    for ratio, aligned in itertools.product((0, 2), (True, False)):
        for mode in ("avg", "max"):
            yield call("roi_align", maps, rois, (2, 3), 0.5, ratio, mode, aligned)
        for clockwise in (True, False):
            yield call("roi_align_rotated", maps, turned, (2, 3), 0.5, ratio, aligned, clockwise)
    yield call("roi_align", maps, rois[:0], 2)


def mmcv_convolutions():
    maps, weight, bias = learned(2, 4, 5, 6), learned(4, 2, 3, 3), learned(4)
    window = (2, 1), (1, 2), (1, 2), 2, 2
    for scale in (2, 0):  # zero offsets land on row and column -1
        offset, mask = learned(2, 36, 3, 6, scale=scale), learned(2, 18, 3, 6)
        yield call("deform_conv2d", maps, offset, weight, *window)
        yield call("modulated_deform_conv2d", maps, offset, mask, weight, bias, *window)
    # As mmdet's DyHead passes them: those of a larger map.
    offset, mask = learned(2, 18, 4, 5), learned(2, 9, 4, 5)
    yield call("modulated_deform_conv2d", maps, offset, mask, weight, None, 2, 1, 1, 2, 1)


def mmcv_quadrilaterals():
    """Rectangles, since mmcv's overlaps are wrong for any other shape."""
    angles = 3 * torch.rand(30, 1) + torch.tensor([0, 1, torch.pi, 1 + torch.pi])
    corners = torch.stack([angles.cos(), angles.sin()], 2) * (3 + 6 * torch.rand(30, 1, 1))
    quads, scores = (corners + 20 * torch.rand(30, 1, 2)).flatten(1), torch.rand(30)
    for mode, aligned in itertools.product(("iou", "iof"), (False, True)):
        yield call("box_iou_quadri", quads[:15], quads[15:], mode, aligned)
    yield call("box_iou_quadri", quads, quads[:0])
    for labels in (None, torch.arange(30) % 3):
        yield call("nms_quadri", quads, scores, 0.1, labels)


def mmcv_calls():
    families = mmcv_suppression, mmcv_overlaps, mmcv_pooling, mmcv_convolutions, mmcv_quadrilaterals
    return [each for family in families for each in family()]


def detectron2_calls():
    turned, scores, labels = rotated(40, 120), torch.rand(40), torch.arange(40) % 3
    maps, rois = learned(2, 2, 7, 8), in_images(rotated(5, 120, 14))
    return [
        call("nms_rotated", turned, scores, 0.1),
        *(call("nms_rotated", TIED_ROTATED, TIED_SCORES, iou) for iou in (0, 0.5, 0.6)),
        call("batched_nms_rotated", turned, scores, labels, 0.1),
        call(".rotated_boxes:pairwise_iou_rotated", turned[:9], turned[9:20]),
        *(call("roi_align_rotated", maps, rois, (2, 3), 0.5, ratio) for ratio in (0, 2)),
    ]


if __name__ == "__main__":
    host = sys.argv[1]
    torch.manual_seed(0)
    calls = mmcv_calls() if host == "mmcv" else detectron2_calls()
    records = [(*given, outcome(host, *given)) for given in calls]
    torch.save(records, Path(__file__).with_name(f"{host}.pt"))
