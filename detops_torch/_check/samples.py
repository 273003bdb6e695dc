"""One call of every operator: at a model's sizes for the check, and small for the tests."""

import dataclasses
from typing import Any

import torch
from torch import Tensor

import detops_torch as ops
from detops_torch.ops.box_iou import _assign_boxes
from detops_torch.ops.paste_masks import _paste_aligned_masks
from detops_torch.ops.roi_pool import _roi_pool_argmax, _roi_pool_continuous

from .sample import Sample


@dataclasses.dataclass(frozen=True)
class Sizes:
    count: int = 5  # of boxes to pool
    side: int = 6  # of the maps
    channels: int = 3
    bins: tuple[int, int] = (2, 3)
    zoom: float = 1  # boxes lie within 7 times this
    candidates: int | None = None  # for NMS; by default `count`
    classes: int = 3
    limit: int = 4  # on what NMS keeps
    instances: int | None = None  # masks and heatmaps; by default `count`
    mask: int = 3
    batch: int | None = None  # of a convolution; by default `count`
    image: tuple[int, int] = (6, 7)
    unfriendly: bool = False  # whether boxes are inverted or off the map, and outlines cross


MODEL = Sizes(
    count=512,
    side=56,
    channels=256,
    bins=(7, 7),
    zoom=8,
    candidates=6000,
    classes=80,
    limit=1000,
    instances=16,
    mask=28,
    batch=2,
    image=(800, 1088),
)


def encode_and_decode_rle(masks: Tensor) -> Tensor:
    return ops.decode_rle(ops.encode_rle(masks), masks.device)


def paste_masks_rle(masks: Tensor, boxes: Tensor, image_size: list[int]) -> Tensor:
    return ops.decode_rle(ops.paste_masks_rle(masks, boxes, image_size), masks.device)


def all_samples(
    device: str,
    dtype: torch.dtype = torch.float32,
    sizes: Sizes | None = None,
    with_rle: bool = False,
    **changes: Any,
) -> dict[str, Sample]:
    """The RLE functions are left out unless asked for, since no compiler or exporter takes them."""
    sizes = dataclasses.replace(sizes or Sizes(), **changes)
    count, side, channels, zoom = sizes.count, sizes.side, sizes.channels, sizes.zoom
    candidates, instances = sizes.candidates or count, sizes.instances or count
    generator = torch.Generator().manual_seed(count)

    # Everything is made on the CPU in float64, so that each device gets the same values.
    def random(*shape: int) -> Tensor:
        return torch.rand(shape, generator=generator, dtype=torch.float64)

    def random_boxes(count: int) -> Tensor:
        boxes = random(2, count, 4) * 3
        boxes[..., 2:] += boxes[..., :2] + 1
        if sizes.unfriendly:  # only in the first set, since two inverted boxes may have no hull
            boxes[0] = random(count, 4) * 12 - 2.5
        return boxes

    def turned(boxes: Tensor) -> Tensor:
        return torch.cat([boxes, random(*boxes.shape[:2], 1) * 360], 2)

    maps = random(2, channels, side, side + 1) - 0.3
    nhwc = maps.permute(0, 2, 3, 1).contiguous()
    boxes, images = random_boxes(count), torch.arange(count) % 2
    rois = torch.cat([images[:, None], boxes[0] * zoom], 1)
    fractions = torch.cat([images[:, None], boxes[0] / 7], 1)
    window, size = [[3, 2], [2, 1], [1, 0, 1, 1]], list(sizes.bins)
    by_bin = random(2, (2 + channels // 32) * size[0] * size[1], side, side + 1)
    rotated = turned(boxes * zoom)
    rotated_rois = torch.cat([images[:, None], rotated[0]], 1)

    found = random_boxes(candidates) + (random(2, candidates, 2) * 8 * (zoom - 1)).repeat(1, 1, 2)
    scores, by_class = random(2, candidates), random(2, candidates, sizes.classes)
    found_rotated = turned(torch.cat([found[..., :2], found[..., 2:] - found[..., :2]], 2))
    on_image = random_boxes(instances)[0] * sizes.image[0] / 6
    heatmaps = random(instances, 2, sizes.mask + 1, sizes.mask + 1)
    few = sizes.limit // 10 + 9

    heads, width = (2, channels) if channels < 32 else (channels // 32, 32)
    shapes = [(int(6 * zoom), int(7 * zoom)), (int(3 * zoom), 4)]
    value = random(2, sum(h * w for h, w in shapes), heads, width) - 0.3
    places, shares = random(2, count, heads, 2, 3, 2) * 1.2 - 0.1, random(2, count, heads, 2, 3)
    attention: dict[str, Any] = {
        "empty_results": [torch.empty(2, 0, heads * width)],
        "first_opset": 16,
        "takes_bare_empty": False,
    }
    # With two groups of each kind.
    batch, half = sizes.batch or count, min(channels, 128)
    convolved = [
        random(batch, 2 * half, side, side) - 0.3,
        random(batch, 24, side, side) * 6 - 3,
        (random(2 * half, half, 3, 2) - 0.5) / half**0.5,
        random(2 * half),
        random(batch, 12, side, side),
    ]

    filters = torch.cat([convolved[2], -convolved[2].flip(0)], 1)[..., [0, 1, 0]]
    fused = [convolved[0], filters, convolved[3], convolved[3].flip(0), convolved[0].flip(3)]

    def pooling(function: Any, module: Any, tensors: Any, *options: Any, **traits: Any) -> Sample:
        return Sample(function, tensors, list(options), 1, module(*options), **traits)

    def selecting(function: Any, tensors: Any, *options: Any, **traits: Any) -> Sample:
        return Sample(function, tensors, list(options), data_dependent=True, **traits)

    def padded(
        function: Any, tensors: Any, limit: int, floor: float, lists: int, *more: Any, **traits: Any
    ) -> Sample:
        indices, counts = torch.full((2, limit), -1), torch.zeros(2, dtype=torch.int64)
        empty = [indices] * lists + [counts]
        return Sample(function, tensors, [0.2, limit, floor, *more], empty_results=empty, **traits)

    matrix: dict[str, Any] = {"empty_results": [torch.empty(0, 0)], "takes_bare_empty": False}

    samples = [
        pooling(ops.roi_align, ops.RoIAlign, [maps, rois], size, 0.9, 2, True),
        selecting(ops.nms, [found[0], scores[0]], 0.2),
        Sample(
            ops.multi_scale_roi_align,
            [[maps, random(2, channels, side // 2, side // 2 + 1)], rois],
            [size, [1.0, 0.5], 2, False, 2.5 * zoom, 1],
            1,
        ),
        selecting(ops.batched_nms, [found[0], scores[0], torch.arange(candidates) % 2], 0.2),
        Sample(
            ops.paste_masks,
            [random(instances, 1, sizes.mask, sizes.mask), on_image],
            [list(sizes.image)],
            1,
        ),
        Sample(
            ops.multi_scale_deformable_attention,
            [value, places, shares],
            [shapes],
            3,
            order=(0, 3, 1, 2),
            **attention,
        ),
        Sample(
            ops.multi_scale_deformable_attention,
            [value, places.flatten(3, 4), shares.flatten(3)],
            [shapes, [4, 2], "discrete"],
            1,
            order=(0, 3, 1, 2, 4, 5),
            **attention,
        ),
        Sample(
            ops.deform_conv2d,
            convolved,
            [(1, 1), (1, 1), (1, 2)],
            5,
            takes_bare_empty=False,
            first_opset=19,
            order=(0, 1, 2, 3, 5, 6, 7, 4),
        ),
        Sample(
            ops.conv2d,
            fused,
            [(1, 1), (1, 1), (1, 1), 1, "silu"],
            5,
            takes_bare_empty=False,
            order=(0, 1, 2, 5, 6, 7, 8, 3, 4, 9),
        ),
        Sample(ops.match_boxes, [boxes[0], found[1]], [0.5, 0.2, True]),
        pooling(ops.roi_align, ops.RoIAlign, [maps, rois], size, 0.9, 2, False, "max", exact=True),
        pooling(
            ops.roi_align, ops.RoIAlign, [maps, rois], size, 0.9, 2, False, "onnx_max", exact=True
        ),
        pooling(ops.roi_align_normalized, ops.RoIAlignNormalized, [maps, fractions], size),
        pooling(ops.roi_pool, ops.RoIPool, [maps, rois], size, 0.9, exact=True),
        pooling(ops.roi_pool_nhwc, ops.RoIPoolNHWC, [nhwc, rois], size, 0.9, exact=True, nhwc=True),
        pooling(
            ops.roi_pool_normalized, ops.RoIPoolNormalized, [maps, fractions], size, exact=True
        ),
        pooling(
            ops.crop_and_resize,
            ops.CropAndResize,
            [nhwc, boxes[0] / 5, images],
            size,
            box_gradient=True,
            nhwc=True,
        ),
        pooling(
            ops.roi_align_rotated,
            ops.RoIAlignRotated,
            [maps, rotated_rois],
            size,
            0.9,
            has_onnx=False,
        ),
        pooling(ops.ps_roi_align, ops.PSRoIAlign, [by_bin, rois], size, 0.9, 2, has_onnx=False),
        pooling(ops.ps_roi_pool, ops.PSRoIPool, [by_bin, rois], size, 0.9, has_onnx=False),
        pooling(ops.max_pool, ops.MaxPool, [maps], *window, exact=True),
        pooling(ops.spatial_pyramid_pool, ops.SpatialPyramidPool, [maps], [3, 5], exact=True),
        Sample(ops.max_pool_with_indices, [maps], window, 1, exact=True),
        Sample(ops.box_iou, [boxes[0], found[1]], [], 2, **matrix),
        Sample(ops.heatmaps_to_keypoints, [heatmaps, on_image * 3 / zoom], []),
        Sample(ops.box_iou_rotated, [rotated[0], rotated[1]], [], has_onnx=False, **matrix),
        selecting(ops.nms_rotated, [found_rotated[0], scores[0]], 0.2, has_onnx=False),
        selecting(ops.soft_nms, [found[0], scores[0]], 0.3, 0.5, 0.1, has_onnx=False),
        padded(ops.nms_padded, [found, scores], sizes.limit, 0.1, 1),
        padded(ops.multiclass_nms, [found, by_class], few, 0.3, 2),
        Sample(
            ops.non_max_suppression,
            [found, by_class.mT.contiguous()],
            [few // 3, 0.2, 0.3],
            module=ops.NonMaxSuppression(few // 3, 0.2, 0.3),
            data_dependent=True,
        ),
    ]

    pairs = [found[0], found[0] + random(candidates, 4) - 0.5]
    depths = random(2, candidates, 2, 1).cumsum(2) + torch.tensor([[0], [zoom]])
    cuboids = torch.cat([found.unflatten(-1, (2, 2)), depths], -1).flatten(-2)
    skew = 15 if sizes.unfriendly else 0.3
    quads = (boxes * zoom)[..., [0, 1, 2, 1, 2, 3, 0, 3]] + random(2, count, 8) * skew
    logits = random(candidates, sizes.classes) * 12 - 8
    labels = (random(candidates) * (sizes.classes + 1)).long()
    shapes_on_image = random(2, instances, 2, 2) > 0.5
    blocks = [torch.arange(length) * 2 // length for length in sizes.image]
    masks = shapes_on_image[:, :, blocks[0][:, None], blocks[1]]
    mixed = [random(min(channels, 32), side, side) - 0.5, random(instances, min(channels, 32))]
    paired: dict[str, Any] = {"takes_bare_empty": False}
    summed: dict[str, Any] = {"empty_results": [torch.zeros(())], **paired}
    turning: dict[str, Any] = {"has_onnx": False, "derivatives": 1, **matrix}
    samples += [
        Sample(ops.box_overlap, [boxes[0], found[1]], ["ios"], 2, **matrix),
        Sample(ops.box_overlap, list(cuboids), ["giou", True, "xyzxyz"], 2, **paired),
        Sample(ops.box_overlap, list(rotated), ["iou", False, "cxcywhr"], 2, **turning),
        Sample(ops.box_overlap, list(quads), ["iof", False, "xyxyxyxy"], 2, **turning),
        Sample(ops.generalized_box_iou, [boxes[0], found[1]], [], 2, **matrix),
        Sample(ops.distance_box_iou, [boxes[0], found[1]], [], 2, **matrix),
        Sample(ops.complete_box_iou, [boxes[0], found[1]], [], 2, derivatives=0, **matrix),
        Sample(ops.generalized_box_iou_loss, pairs, ["mean"], 2, **summed),
        Sample(ops.distance_box_iou_loss, pairs, [], 2, **paired),
        Sample(ops.complete_box_iou_loss, pairs, ["sum"], 2, derivatives=0, **summed),
        Sample(ops.sigmoid_focal_loss, [logits, by_class[0]], [0.3, 1.5], 2, **paired),
        Sample(ops.sigmoid_focal_loss, [logits, labels], [0.25, 2.0, "sum", 1], 1, **summed),
        selecting(ops.nms_3d, [cuboids[0], scores[0]], 0.1, has_onnx=False),
        selecting(ops.group_boxes, [found[0], scores[0]], 0.2, "diou", has_onnx=False),
        selecting(
            ops.merge_boxes, [found[0], scores[0]], 0.4, "ios", None, "weighted", has_onnx=False
        ),
        padded(ops.multiclass_nms, [found, by_class], few, 0.3, 2, True, variant="best_class"),
        padded(
            ops.nms_padded,
            [found_rotated, scores],
            sizes.limit,
            0.1,
            1,
            variant="rotated",
            has_onnx=False,
        ),
        Sample(ops.masks_to_boxes, [masks[0]], [], exact=True),
        Sample(ops.mask_overlap, list(masks), [], exact=True, **matrix),
        selecting(ops.mask_nms, [masks[0], random(instances)], 0.4, has_onnx=False),
        Sample(ops.assemble_masks, [*mixed, on_image], [list(sizes.image)]),
    ]

    pasted = [random(instances, 1, sizes.mask, sizes.mask), on_image]
    pyramid = [maps, random(2, channels, side // 2, side // 2 + 1)]
    for_adapters: dict[str, Any] = {"has_onnx": False, "exact": True}
    samples += [
        Sample(
            ops.multi_scale_roi_align,
            [pyramid, rois, torch.arange(count) % 3 - 1],
            [size, [1.0, 0.5], 2, False, 224.0, 4],
            1,
            order=(0, 1, 3, 4, 5, 6, 7, 8, 2),
            variant="levels",
        ),
        Sample(_assign_boxes, [boxes[0], found[1]], [1e-6, 0.2], **for_adapters),
        Sample(_paste_aligned_masks, pasted, [list(sizes.image), 0.4, False], **for_adapters),
        Sample(_roi_pool_continuous, [maps, rois], [size, 0.9], **for_adapters),
        Sample(_roi_pool_argmax, [maps, rois], [size, 0.9, "continuous"], **for_adapters),
    ]
    if with_rle:
        samples += [
            selecting(encode_and_decode_rle, [masks[0]]),
            selecting(paste_masks_rle, pasted, list(sizes.image)),
        ]

    def name(sample: Sample) -> str:
        words = [option for option in (*sample.options, sample.variant) if isinstance(option, str)]
        return "-".join([sample.function.__name__, *words])

    moved: dict[Tensor, Tensor] = {}

    def move(tensor: Tensor) -> Tensor:
        if tensor not in moved:
            moved[tensor] = (tensor.to(dtype) if tensor.is_floating_point() else tensor).to(device)
        return moved[tensor]

    return {name(sample): sample.mapped(move) for sample in samples}
