"""A call past a limit, or with a bad argument, is refused before its tensors are copied.

The tensors are huge views of one element, in a process that has no memory for a copy of any.
"""

import resource
import sys

import pytest
import torch
from support import output_of, run_python

import detops_torch as ops

N, SIDE, NAN = 2**29, 2**24 + 1, float("nan")
raw = torch.ops.detops


def huge(*shape, dtype=torch.half):
    return torch.ones(1, dtype=dtype).expand(shape)


def flags(*shape):
    return huge(*shape, dtype=torch.bool)


def whole(*shape):
    return huge(*shape, dtype=torch.int32)


MAPS, WIDE, ROIS = huge(4, 196, 2048, 2048), huge(1, 49, 8, SIDE), huge(N, 5)
BOXES, SCORES, MASKS = huge(N, 4), huge(N), huge(N, 1, 2, 2)


def attend(value, shapes, levels, **options):
    lead = 1, N, value.size(2), levels, 1
    return ops.multi_scale_deformable_attention(
        value, shapes, huge(*lead, 2), huge(*lead), **options
    )


def convolve(maps, kernel=1, **options):
    offset, weight = huge(len(maps), 2 * kernel, *maps.shape[2:]), huge(1, maps.size(1), 1, kernel)
    return ops.deform_conv2d(maps, offset, weight, **options)


# What the error must name, and the call.
CALLS = [
    *(
        case
        for pool in (
            ops.roi_align,
            ops.roi_align_normalized,
            ops.roi_pool,
            ops.roi_pool_normalized,
            ops.ps_roi_align,
            ops.ps_roi_pool,
        )
        for case in [
            ("sides of at most", lambda pool=pool: pool(WIDE, ROIS, 7)),
            ("output_size", lambda pool=pool: pool(MAPS, ROIS, SIDE)),
            ("spatial_scale", lambda pool=pool: pool(MAPS, ROIS, 7, NAN)),
        ]
    ),
    ("sampling_ratio", lambda: ops.roi_align(MAPS, ROIS, 7, 1, 1025)),
    ("sampling_ratio", lambda: ops.roi_align(MAPS, ROIS, 7, 1, 1025, mode="max")),
    ("mode", lambda: ops.roi_align(MAPS, ROIS, 7, mode="sum")),
    ("sampling_ratio", lambda: ops.ps_roi_align(MAPS, ROIS, 7, 1, 1025)),
    ("sampling_ratio", lambda: ops.roi_align_rotated(MAPS, huge(N, 6), 7, 1, 1025)),
    ("output_size", lambda: ops.roi_align_rotated(MAPS, huge(N, 6), SIDE)),
    ("output_size", lambda: ops.roi_pool_nhwc(MAPS, BOXES, SIDE)),
    ("feature maps", lambda: ops.multi_scale_roi_align([MAPS] * 9, ROIS, 7, [1.0] * 9)),
    ("sampling_ratio", lambda: ops.multi_scale_roi_align([MAPS], ROIS, 7, [1.0], 1025)),
    ("from 1 to", lambda: ops.crop_and_resize(MAPS, BOXES, whole(N), SIDE)),
    ("method", lambda: ops.crop_and_resize(MAPS, BOXES, whole(N), 7, "cubic")),
    ("candidates", lambda: ops.nms(huge(4 * N, 4), huge(4 * N), 0.5)),
    ("candidates", lambda: ops.batched_nms(huge(4 * N, 4), huge(4 * N), whole(4 * N), 0.5)),
    ("candidates", lambda: ops.nms_rotated(huge(4 * N, 5), huge(4 * N), 0.5)),
    ("candidates", lambda: ops.nms_3d(huge(4 * N, 6), huge(4 * N), 0.5)),
    ("candidates", lambda: ops.soft_nms(huge(4 * N, 4), huge(4 * N))),
    ("candidates", lambda: ops.group_boxes(huge(4 * N, 4), huge(4 * N), 0.5)),
    ("candidates", lambda: ops.merge_boxes(huge(4 * N, 4), huge(4 * N), 0.5)),
    ("candidates", lambda: ops.mask_nms(flags(4 * N, 2, 2), huge(4 * N), 0.5)),
    ("candidates", lambda: ops.nms_padded(huge(1, 4 * N, 4), huge(1, 4 * N), 0.5, 9)),
    ("candidates", lambda: ops.multiclass_nms(BOXES[None], huge(1, N, 4), 0.5, 9)),
    ("candidates", lambda: ops.non_max_suppression(huge(1, 4 * N, 4), huge(1, 1, 4 * N), 9)),
    ("classes", lambda: ops.multiclass_nms(huge(1, 99, 4), huge(1, 99, SIDE), 0.5, 9, 0.1, True)),
    (
        "candidates",
        lambda: ops.multiclass_nms(huge(1, 4 * N, 4), huge(1, 4 * N, 2), 0.5, 9, 0.1, True),
    ),
    ("max_output", lambda: ops.nms_padded(BOXES[None], SCORES[None], 0.5, -1)),
    ("max_output", lambda: ops.multiclass_nms(BOXES[None], huge(1, N, 1), 0.5, -1)),
    ("score_threshold", lambda: ops.nms_padded(BOXES[None], SCORES[None], 0.5, 9, NAN)),
    ("threshold", lambda: ops.mask_nms(flags(N, 2, 2), SCORES, NAN)),
    ("sigma", lambda: ops.soft_nms(BOXES, SCORES, 0.5, -1)),
    ("method", lambda: ops.merge_boxes(BOXES, SCORES, 0.5, method="vote")),
    ("targets", lambda: ops.match_boxes(BOXES, BOXES, 0.5, 0.4)),
    ("metric", lambda: ops.box_overlap(BOXES, BOXES, "dice")),
    ("reduction", lambda: raw.complete_box_iou_loss(BOXES, BOXES, "max")),
    ("reduction", lambda: raw.sigmoid_focal_loss(BOXES, BOXES, 0.25, 2, "max")),
    ("metric", lambda: ops.mask_overlap(flags(N, 2, 2), flags(N, 2, 2), "giou")),
    ("sides of at most", lambda: ops.masks_to_boxes(huge(99, 99, SIDE))),
    ("pixels", lambda: ops.encode_rle(flags(2, 2**16, 2**16))),
    ("pixels", lambda: ops.paste_masks_rle(MASKS, BOXES, 2**16)),
    ("64 GiB", lambda: ops.decode_rle([{"size": [2**15] * 2, "counts": [2**30]}] * 65)),
    ("image_size", lambda: ops.paste_masks(MASKS, BOXES, SIDE)),
    ("padding", lambda: ops.paste_masks(MASKS, BOXES, 9, SIDE)),
    ("image_size", lambda: ops.assemble_masks(MAPS[0], huge(N, 196), BOXES, SIDE)),
    ("sides", lambda: ops.heatmaps_to_keypoints(huge(N, 1, 1, SIDE), BOXES)),
    ("kernel_sizes", lambda: ops.spatial_pyramid_pool(MAPS, [3] * 8)),
    ("odd", lambda: ops.spatial_pyramid_pool(MAPS, [3, 4])),
    ("kernel_shape", lambda: ops.max_pool(MAPS, [0, 2])),
    ("storage_order", lambda: ops.max_pool_with_indices(MAPS, [2, 2], storage_order=2)),
    ("pixels", lambda: attend(huge(1, 2**32, 1, 3), [(2**16, 2**16)], 1)),
    ("levels", lambda: attend(huge(1, 33 * 2**24, 1, 3), [(2**12, 2**12)] * 33, 33)),
    ("spatial_shapes", lambda: attend(huge(1, N, 1, 3), [(9, 9)], 1)),
    ("pixels", lambda: convolve(huge(1, 3, 2**16, 2**16))),
    ("channels", lambda: convolve(huge(1, 2**24, 32, 32))),
    ("kernel", lambda: convolve(huge(99, 3, 2**10, 2**13), 4097)),
    ("stride", lambda: convolve(MAPS, stride=SIDE)),
]


@pytest.mark.slow
@pytest.mark.skipif(sys.platform != "linux", reason="Linux only")
def test_refusals_come_before_copies():
    assert output_of(run_python(__file__)) == f"{len(CALLS)} refused\n"


if __name__ == "__main__":
    torch.set_num_threads(1)
    with open("/proc/self/statm") as sizes:
        mapped = int(sizes.read().split()[0]) * resource.getpagesize()
    resource.setrlimit(resource.RLIMIT_AS, (mapped + (200 << 20), resource.RLIM_INFINITY))
    for cause, call in CALLS:
        with pytest.raises((RuntimeError, ValueError)) as refusal:
            call()
        if not (str(refusal.value).startswith("detops::") and cause in str(refusal.value)):
            print(f"line {call.__code__.co_firstlineno}, {call.__defaults__}: {refusal.value}")
    print(len(CALLS), "refused")
