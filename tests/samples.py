"""One small call of every public function. Run as a script, it makes them all, with backward."""

import sys
from collections.abc import Callable
from typing import NamedTuple

import torch
from torch.utils._python_dispatch import TorchDispatchMode

import detops_torch as ops


class Sample(NamedTuple):
    function: Callable
    tensors: list  # the leading arguments
    options: list
    differentiable: int = 0  # how many of the tensors
    module: torch.nn.Module | None = None
    has_onnx: bool = True
    data_dependent: bool = False  # whether the size of its result depends on the values
    box_gradient: bool = False  # whether its second tensor has a first derivative, and no more
    empty_results: list | None = None  # without boxes, unless they merely lose their rows
    takes_bare_empty: bool = True  # whether torch.tensor([]) may stand for no boxes

    def call(self, *tensors):
        return self.function(*(tensors or self.tensors), *self.options)


def all_samples(device, dtype=torch.float32, count=5, side=6):
    generator = torch.Generator().manual_seed(count)

    def random(*shape):
        return torch.rand(shape, generator=generator, dtype=torch.float64).to(device, dtype)

    maps, scores = random(2, 3, side, side + 1) - 0.3, random(2, count)
    nhwc = maps.permute(0, 2, 3, 1).contiguous()
    boxes = random(2, count, 4) * 3
    boxes[..., 2:] += boxes[..., :2] + 1
    images = torch.arange(count, device=device) % 2
    rois = torch.cat([images[:, None], boxes[0]], 1)
    fractions = torch.cat([images[:, None], boxes[0] / 7], 1)
    window, size = [[3, 2], [2, 1], [1, 0, 1, 1]], [2, 3]
    by_class, by_bin = random(2, count, 3), random(2, 12, side, side + 1)
    turned = torch.cat([boxes, random(2, count, 1) * 360], 2)
    turned_rois = torch.cat([images[:, None], turned[0]], 1)

    def pooling(function, module, tensors, *options, **traits):
        return Sample(function, tensors, list(options), 1, module(*options), **traits)

    def selecting(function, tensors, *options, **traits):
        return Sample(function, tensors, list(options), data_dependent=True, **traits)

    def padded(limit, lists):
        indices, counts = torch.full((2, limit), -1), torch.zeros(2, dtype=torch.int64)
        return [indices] * lists + [counts]

    matrix = {"empty_results": [torch.empty(0, 0)], "takes_bare_empty": False}

    samples = [
        pooling(ops.roi_align, ops.RoIAlign, [maps, rois], size, 0.9, 2, True),
        pooling(ops.roi_align, ops.RoIAlign, [maps, rois], size, 0.9, 2, False, "max"),
        pooling(ops.roi_align, ops.RoIAlign, [maps, rois], size, 0.9, 2, False, "onnx_max"),
        pooling(ops.roi_align_normalized, ops.RoIAlignNormalized, [maps, fractions], size),
        pooling(ops.roi_pool, ops.RoIPool, [maps, rois], size, 0.9),
        pooling(ops.roi_pool_nhwc, ops.RoIPoolNHWC, [nhwc, rois], size, 0.9),
        pooling(ops.roi_pool_normalized, ops.RoIPoolNormalized, [maps, fractions], size),
        pooling(
            ops.crop_and_resize,
            ops.CropAndResize,
            [nhwc, boxes[0] / 5, images],
            size,
            box_gradient=True,
        ),
        pooling(
            ops.roi_align_rotated,
            ops.RoIAlignRotated,
            [maps, turned_rois],
            size,
            0.9,
            has_onnx=False,
        ),
        pooling(ops.ps_roi_align, ops.PSRoIAlign, [by_bin, rois], size, 0.9, 2, has_onnx=False),
        pooling(ops.ps_roi_pool, ops.PSRoIPool, [by_bin, rois], size, 0.9, has_onnx=False),
        pooling(ops.max_pool, ops.MaxPool, [maps], *window),
        pooling(ops.spatial_pyramid_pool, ops.SpatialPyramidPool, [maps], [3, 5]),
        Sample(ops.max_pool_with_indices, [maps], window, 1),
        Sample(
            ops.multi_scale_roi_align,
            [[maps, random(2, 3, side // 2, side // 2 + 1)], rois],
            [size, [1.0, 0.5], 2, False, 2.5, 1],
            1,
        ),
        Sample(ops.paste_masks, [random(count, 1, 3, 3), boxes[0]], [[6, 7]], 1),
        Sample(ops.box_iou, [boxes[0], boxes[1]], [], 2, **matrix),
        Sample(ops.match_boxes, [boxes[0], boxes[1]], [0.5, 0.2, True]),
        Sample(ops.heatmaps_to_keypoints, [random(count, 2, 4, 4), boxes[0] * 3], []),
        selecting(ops.nms, [boxes[0], scores[0]], 0.2),
        selecting(ops.batched_nms, [boxes[0], scores[0], images], 0.2),
        Sample(ops.box_iou_rotated, [turned[0], turned[1]], [], has_onnx=False, **matrix),
        selecting(ops.nms_rotated, [turned[0], scores[0]], 0.2, has_onnx=False),
        selecting(ops.soft_nms, [boxes[0], scores[0]], 0.3, 0.5, 0.1, has_onnx=False),
        Sample(ops.nms_padded, [boxes, scores], [0.2, 4, 0.1], empty_results=padded(4, 1)),
        Sample(ops.multiclass_nms, [boxes, by_class], [0.2, 9, 0.3], empty_results=padded(9, 2)),
        Sample(
            ops.non_max_suppression,
            [boxes, by_class.mT.contiguous()],
            [3, 0.2, 0.3],
            module=ops.NonMaxSuppression(3, 0.2, 0.3),
            data_dependent=True,
        ),
    ]

    def name(sample):
        return "-".join(
            [sample.function.__name__, *(o for o in sample.options if isinstance(o, str))]
        )

    return {name(sample): sample for sample in samples}


def names_where(test):
    return [name for name, sample in all_samples("cpu").items() if test(sample)]


NAMES = names_where(lambda sample: True)


def varying_axes(samples, others):
    """The dynamic_shapes of `Calls`: every axis on which two sets of samples differ."""
    pairs = zip(inputs_of(samples), inputs_of(others))
    axes = [[i for i in range(a.dim()) if a.size(i) != b.size(i)] for a, b in pairs]
    return (tuple(dict.fromkeys(varying, torch.export.Dim.DYNAMIC) for varying in axes),)


class Calls(torch.nn.Module):
    """Makes the calls of several samples, on the flat list of all their tensors."""

    def __init__(self, samples):
        super().__init__()
        self.calls = [(sample.function, sample.options) for sample in samples]
        self.structure = torch.utils._pytree.tree_structure([sample.tensors for sample in samples])

    def forward(self, *flat):
        inputs = torch.utils._pytree.tree_unflatten(flat, self.structure)
        calls = zip(self.calls, inputs)
        return tuple(
            leaves([function(*tensors, *options) for (function, options), tensors in calls])
        )


def inputs_of(samples):
    return tuple(tensor.clone() for sample in samples for tensor in leaves(sample.tensors))


def leaves(tree):
    return torch.utils._pytree.tree_leaves(tree)


def with_gradients(sample):
    """The sample's tensors, as fresh leaves where they are differentiable."""
    fresh = torch.utils._pytree.tree_map(
        lambda tensor: tensor.detach().requires_grad_(), sample.tensors[: sample.differentiable]
    )
    return fresh + sample.tensors[sample.differentiable :], leaves(fresh)


def results_and_gradients(sample, function=None):
    tensors, inputs = with_gradients(sample)
    results = leaves((function or sample.call)(*tensors))
    gradients = torch.autograd.grad(results[0].square().sum(), inputs) if inputs else []
    return [result.detach() for result in results] + list(gradients)


class Recorder(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        if func.namespace == "detops":
            self.calls.append((func, args))
        return func(*args, **kwargs or {})


def raw_calls(sample):
    """The operator calls behind a sample and its backward."""
    if sample.box_gradient:
        sample = sample._replace(differentiable=2)
    with Recorder() as recorder:
        results_and_gradients(sample)
    return recorder.calls


if __name__ == "__main__":
    for count in (5, 300):
        for sample in all_samples(sys.argv[1], count=count, side=20).values():
            results_and_gradients(sample)
