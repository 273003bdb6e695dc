"""torch.onnx.export with no extra argument, checked in onnxruntime."""

import contextlib
import random

import pytest
import torch
from onnx_support import (
    MAPPED,
    UNMAPPED,
    check_samples,
    exported,
    onnx,
    proto_of,
    quantized_result,
    runner,
    sizes_of_inputs,
)
from samples import Calls, Sample, all_samples, inputs_of, names_where, varying_axes
from support import INF, NAN, random_boxes, random_masks, random_rois

import detops_torch as ops

both_exporters = pytest.mark.parametrize("dynamo", [True, False], ids=["default", "older"])


@pytest.mark.parametrize("name", MAPPED)
def test_operator_with_dynamic_sizes(name):
    first, *others = ([all_samples("cpu", count=n, side=10 + 2 * n)[name]] for n in (7, 40, 1, 0))
    check = exported(Calls(first), inputs_of(first), dynamic_shapes=varying_axes(first, others[0]))
    for samples in (first, *others):
        check(*inputs_of(samples))


def mapped_in(opset):
    return names_where(lambda sample: sample.has_onnx and sample.first_opset <= opset)


@pytest.mark.parametrize("opset", [18, 21])
def test_opsets(opset):
    check_samples([all_samples("cpu")[name] for name in mapped_in(opset)], opset_version=opset)


@both_exporters
def test_pooling_of_odd_boxes(dynamo):
    maps, rois = torch.randn(2, 3, 9, 11), random_rois(40, 2, 11)
    rois[:3] = torch.tensor([[-1, 0, 0, 4, 4], [0, 0, NAN, 4, 4], [1, 8, 1, 2, 6]])
    fractions = rois / torch.tensor([1, 11, 11, 11, 11])
    fractions[3, 0] = 7
    codes = (maps.permute(0, 2, 3, 1) * 30).to(torch.int8).contiguous()
    crops = [codes, fractions[:, 1:].round(decimals=1), fractions[:, 0].int()]
    check_samples(
        [
            Sample(ops.roi_align, [maps, rois], [3, 1.0, -1, True]),
            Sample(ops.roi_align, [maps, rois], [3, 1.0, 2, True, "onnx_max"]),
            Sample(ops.roi_align_normalized, [maps, fractions], [3]),
            Sample(ops.roi_pool, [maps, rois.round()], [7, 0.5]),
            Sample(ops.roi_pool_nhwc, [codes, rois.round()[:, 1:]], [7, 0.5, -3]),
            Sample(ops.roi_pool_normalized, [maps, fractions], [3]),
            Sample(ops.crop_and_resize, crops, [(5, 1), "nearest", -7.0]),
            Sample(ops.crop_and_resize, crops, [(1, 4), "bilinear", 2.0]),
            Sample(ops.paste_masks, [torch.rand(40, 1, 5, 4), rois[:, 1:]], [9, 2]),
        ],
        dynamo=dynamo,
    )


@both_exporters
def test_options_of_overlaps_losses_and_masks(dynamo):
    boxes, masks = random_boxes(9, 9), random_masks(5, 6, 7)
    boxes[0], boxes[1, 0], masks[0] = 3, NAN, False
    logits, labels = 40 * torch.randn(2, 5, 3), torch.randint(4, (2, 5))
    by_class, pair = random_boxes(30, 9).view(2, 5, 3, 4), [boxes, boxes.flip(0)]
    metrics = "iou", "iof", "ios", "giou", "diou", "ciou"
    check_samples(
        [
            *(Sample(ops.box_overlap, pair, [metric]) for metric in metrics),
            Sample(ops.box_overlap, pair, ["iof", True, "cxcywh"]),
            Sample(ops.complete_box_iou_loss, pair, ["none", 0.1]),
            Sample(ops.sigmoid_focal_loss, [logits, labels], [-1, 0.0, "mean"]),
            Sample(ops.masks_to_boxes, [masks.byte() * 9], []),
            *(Sample(ops.mask_overlap, [masks, masks[:3]], [metric]) for metric in metrics[:3]),
            Sample(ops.multiclass_nms, [by_class, logits], [0.1, 7, None, True]),
        ],
        dynamo=dynamo,
    )


@both_exporters
def test_suppression_of_odd_boxes(dynamo):
    boxes, scores = random_boxes(90, 12, (2, 9)).round(), torch.rand(90).round(decimals=1)
    boxes[:2], boxes[2, 0] = boxes[3, [2, 3, 0, 1]], NAN
    labels = torch.randint(-2, 2, (90,)) * 10**12
    check_samples(
        [
            Sample(ops.nms, [boxes, scores], [1 / 3]),
            Sample(ops.batched_nms, [boxes, scores, labels], [0.2, 30]),
            Sample(
                lambda b, s, c: ops.nms_padded(b, s, 0.3, 70, 0.3, c),
                [boxes[None], scores[None], labels[None]],
                [],
            ),
            Sample(ops.multiclass_nms, [boxes.view(2, 15, 3, 4), scores.view(2, 15, 3)], [0.1, 20]),
            Sample(ops.non_max_suppression, [boxes[None, 3:], torch.rand(1, 2, 87)], []),
        ],
        dynamo=dynamo,
    )


@both_exporters
def test_window_placement(dynamo):
    maps = torch.randn(2, 2, 7, 5)
    windows = [
        [[2, 2], [2, 2], [1] * 4, None, "NOTSET", True],
        [[2, 3], [2, 2], None, None, "VALID", True],
        [[2, 2], None, None, [2, 2], "SAME_UPPER", False],
        [[2, 1], [2, 3], None, None, "SAME_LOWER", False],
        [[2, 2], None, [2] * 4, [3, 3], "NOTSET", False],
    ]
    samples = [Sample(ops.max_pool, [maps], window) for window in windows]
    samples += [Sample(ops.max_pool_with_indices, [(maps > 1).byte()], [*w, 1]) for w in windows]
    check_samples(samples, dynamo=dynamo)


@pytest.mark.parametrize(
    "sample, words",
    [
        (
            Sample(
                ops.roi_align, [torch.ones(1, 1, 4, 4), torch.zeros(1, 5)], [2, 1.0, 0, True, "max"]
            ),
            "adaptive",
        ),
        (Sample(ops.nms, [torch.ones(3, 4), torch.ones(3)], [-0.5]), "negative iou_threshold"),
        (Sample(ops.nms, [torch.ones(3, 4).double(), torch.ones(3)], [0.5]), "float64"),
        (Sample(ops.max_pool, [torch.ones(1, 1, 4).long()], [[2]]), "INT64"),
        (Sample(ops.box_iou, [torch.ones(1, 5), torch.ones(1, 5)], ["cxcywhr"]), "rotated"),
        *((all_samples("cpu")[name], name.split("-")[0]) for name in UNMAPPED),
    ],
)
@both_exporters
def test_unfaithful_options_are_refused(sample, words, dynamo):
    error = torch.onnx.OnnxExporterError if dynamo else NotImplementedError
    with pytest.raises(error, match=f"detops cannot export .*{words}"):
        check_samples([sample], dynamo=dynamo)


@pytest.mark.parametrize("opset", [11, 13, 17, 20])
def test_older_exporter_with_dynamic_sizes(opset):
    names = mapped_in(opset)
    first, *others = (
        [all_samples("cpu", count=n, side=10 + 2 * n)[name] for name in names] for n in (7, 40, 1)
    )
    axes = {f"x{i}": list(found) for i, found in enumerate(varying_axes(first, others[0])[0])}
    options = {"input_names": list(axes), "dynamic_axes": axes, "opset_version": opset}
    check = exported(Calls(first), inputs_of(first), dynamo=False, **options)
    for samples in (first, *others):
        check(*inputs_of(samples))


@pytest.mark.parametrize("opset", [11, 20])
def test_older_exporter_takes_what_it_takes_of_torchvision(opset):
    class Head(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.pyramid = ops.MultiScaleRoIAlign(["0"], 3, 2, aligned=True)
            self.align, self.pool = ops.RoIAlign(2, 1, -1), ops.RoIPool(2, 0.5)

        def forward(self, maps, boxes, scores):
            kept = [boxes[ops.nms(boxes, scores, 0.5)]]
            return (
                self.pyramid({"0": maps}, kept, [maps.shape[2:]]),
                self.align(maps, kept),
                self.pool(maps, kept),
                ops.roi_align(maps, kept, maps.size(1)),
                ops.paste_masks(self.align(maps, kept)[:, :1], kept[0], maps.shape[2:]),
            )

    def inputs(count, side):
        return torch.randn(1, 2, side, side), random_boxes(count, side, (2, 9)), torch.rand(count)

    axes = {"maps": [2, 3], "boxes": [0], "scores": [0]}
    options = {"input_names": [*axes], "dynamic_axes": axes, "opset_version": opset}
    check = exported(Head(), inputs(9, 12), dynamo=False, **options)
    check(*inputs(30, 20))
    check(*inputs(0, 20))


@both_exporters
def test_matching_of_boxes_without_area(dynamo):
    targets = torch.tensor([[0, 0, 9, 9], [4, 4, 4, 4.0]])
    anchors = torch.tensor([[0, 0, 9, 9], [2, 2, 2, 2], [50, 50, 60, 60.0]])
    crowd = [random_boxes(count, 6, (0.3, 5)).round() for count in (9, 200)]
    crowd[1][5, 0] = NAN
    samples = [
        Sample(ops.match_boxes, boxes, [0.5, 0.3, lenient])
        for boxes in ([targets, anchors], [targets.flip(0), anchors], crowd)
        for lenient in (False, True)
    ]
    check_samples([*samples, Sample(ops.box_iou, crowd, [])], dynamo=dynamo)


@both_exporters
def test_graphs_load_with_every_dtype(dynamo):
    boxes, scores = random_boxes(30, 20, (2, 9)).round().abs(), torch.rand(30) * 99
    maps, ids = torch.randint(99, (2, 3, 9, 9)), torch.arange(30) % 2
    rois = torch.cat([ids[:, None], boxes], 1)
    scores[:3] = torch.tensor([INF, NAN, INF])
    samples = [Sample(ops.nms, [boxes, scores], [0.3])]
    for dtype in (torch.uint8, torch.int8, torch.int16, torch.int32, torch.float16):
        samples += [
            Sample(ops.batched_nms, [boxes.to(dtype), scores, ids.to(dtype)], [0.3]),
            Sample(ops.roi_align, [maps.float(), rois.to(dtype)], [2]),
            Sample(ops.match_boxes, [boxes[:4].to(dtype), boxes.to(dtype)], [0.5, 0.3]),
        ]
        if not dtype.is_floating_point:
            samples.append(
                Sample(ops.crop_and_resize, [maps.float(), boxes / 20, ids.to(dtype)], [2])
            )
        if dtype != torch.int32:
            by_class = torch.arange(60).view(1, 30, 2).to(dtype)
            samples += [
                Sample(ops.multiclass_nms, [boxes[None], by_class], [0.3, 9, 20.0]),
                Sample(ops.max_pool, [maps.to(dtype)], [[2, 2]]),
                Sample(ops.roi_pool, [maps.to(dtype), rois], [2]),
            ]
    check_samples(samples, dynamo=dynamo)


@both_exporters
def test_random_windows(dynamo):
    pick, samples = random.Random(0), []
    while len(samples) < 40:
        kernel, strides, dilations = ([pick.randint(1, 3) for _ in range(2)] for _ in range(3))
        auto_pad = pick.choice(["NOTSET"] * 4 + ["VALID", "SAME_UPPER", "SAME_LOWER"])
        pads = [pick.randint(0, k) for k in kernel * 2] if auto_pad == "NOTSET" else None
        window = [kernel, strides, pads, dilations, auto_pad, pick.random() < 0.5]
        sample = Sample(ops.max_pool, [torch.randn(1, 2, pick.randint(1, 9), 8)], window)
        with contextlib.suppress(RuntimeError):  # of a window that does not fit
            sample.call()
            samples.append(sample)
    check_samples(samples, dynamo=dynamo)


@pytest.mark.parametrize("indices", [False, True])
def test_windows_at_sizes_unknown_to_the_export(indices):
    # On a side of 1 or 2, these dilated windows straddle the map and hold no pixel.
    pool = ops.max_pool_with_indices if indices else ops.max_pool
    samples = [Sample(pool, [torch.randn(1, 2, 9, 9)], [[2, 2], None, [2] * 4, [3, 3]])]
    axes = {"input_names": ["x"], "dynamic_axes": {"x": [2, 3]}}
    check = exported(Calls(samples), inputs_of(samples), dynamo=False, **axes)
    for side in (1, 2, 12):
        check(torch.randn(1, 2, side, side))


@pytest.mark.parametrize("opset", [11, 13, 17])
def test_older_exporter_when_no_score_passes(opset):
    boxes, scores = random_boxes(20)[None], torch.rand(1, 20, 3)
    samples = [Sample(ops.multiclass_nms, [boxes, scores], [0.5, 10, 0.25])]
    check = exported(Calls(samples), inputs_of(samples), dynamo=False, opset_version=opset)
    check(boxes, scores * 0)


def test_older_exporter_takes_a_scripted_max_pool():
    maps = torch.randn(1, 8, 99, 99)
    exported(ops.jit.script(ops.MaxPool2d(3, 2)), (maps,), dynamo=False)(maps)


def test_multiclass_nms_sorts_only_what_passes():
    boxes, scores = random_boxes(2000).expand(2, -1, -1), torch.rand(2, 2000, 20) / 10
    scores.view(-1)[torch.randperm(scores.numel())[:30]] += 0.6
    samples = [Sample(ops.multiclass_nms, [boxes, scores], [0.5, 100, 0.25])]
    check = exported(Calls(samples), inputs_of(samples))
    check(*inputs_of(samples))
    check(boxes.contiguous(), scores * 0)
    sizes = sizes_of_inputs(check.proto, "TopK", inputs_of(samples))
    assert len(sizes) == 1 and sizes[0] <= 2 * 31 * 20  # the first box always stays


def test_graphs_avoid_what_tensorrt_lacks():
    samples = [all_samples("cpu")[name] for name in MAPPED]
    proto = exported(Calls(samples), inputs_of(samples), dynamo=False).proto
    assert "NonMaxSuppression" in (kinds := {node.op_type for node in proto.graph.node})
    assert not kinds & {"Compress", "Unique"}


BOXES = torch.tensor([[0, 1, 1, 9, 9], [0, 4, 2, 12, 11.0]])
QUANTIZED = {
    "MaxPool2d": ops.MaxPool2d(3, 2, ceil_mode=True),
    "ceil_mode": ops.MaxPool([3, 3], [2, 2], ceil_mode=True),
    "a window dropped": ops.MaxPool([2, 2], [2, 2], [1] * 4, ceil_mode=True),
    "with indices": lambda x: ops.max_pool_with_indices(x, [3, 3], [2, 2], ceil_mode=True)[0],
    "SAME": ops.MaxPool([3, 3], [2, 2], auto_pad="SAME_UPPER"),
    "dilated": ops.MaxPool([3, 3], None, [1] * 4, [2, 2]),
    "roi_align": lambda x: ops.roi_align(x, BOXES, 3),
    "roi_pool": lambda x: ops.roi_pool(x, BOXES, 3),
}


@pytest.mark.parametrize("name", QUANTIZED)
def test_static_quantization_keeps_the_result(name, tmp_path):
    class Model(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.last = torch.nn.Conv2d(3, 8, 1), torch.nn.Conv2d(8, 8, 1)

        def forward(self, x):
            return self.last(QUANTIZED[name](self.first(x)))

    model, image = Model().eval(), torch.randn(1, 3, 14, 14)
    torch.onnx.export(model, (image,), tmp_path / "float.onnx", verbose=False)
    expected = model(image)
    error = (quantized_result(tmp_path / "float.onnx", image) - expected).abs().max()
    assert error < 0.1 * expected.std()


class Deformable(torch.nn.Module):
    """Its levels and their sizes come from its inputs."""

    def __init__(self):
        super().__init__()
        self.convolution = ops.DeformConv2d(4, 6, (3, 2), (2, 1), 1, groups=2, bias=False)

    def forward(self, fine, offset, locations, weights, shapes):
        coarse = self.convolution(fine, offset)
        value = (
            torch.cat([fine.flatten(2), coarse[:, :4].flatten(2)], 2)
            .transpose(1, 2)
            .reshape(1, -1, 2, 2)
        )
        listed = [(maps.size(2), maps.size(3)) for maps in (fine, coarse)]
        attend = ops.multi_scale_deformable_attention
        return attend(value, listed, locations, weights), attend(value, shapes, locations, weights)

    @staticmethod
    def inputs(height, width):
        coarse = (height + 1) // 2, width + 1
        maps = torch.randn(1, 4, height, width), 3 * torch.randn(1, 24, *coarse)
        samples = torch.rand(1, 5, 2, 2, 3, 2) * 1.4 - 0.2, torch.rand(1, 5, 2, 2, 3)
        return *maps, *samples, torch.tensor([(height, width), coarse])


@pytest.mark.parametrize("route", ["default", "older", "export", "trace", "script"])
@torch.no_grad()
def test_deformable_operators_with_variable_levels(route):
    model, first, second = Deformable(), Deformable.inputs(7, 9), Deformable.inputs(12, 5)
    sizes = [dict.fromkeys((2, 3), torch.export.Dim.DYNAMIC)] * 2 + [None] * 3
    if route == "default":
        return exported(model, first, dynamic_shapes=sizes)(*second)
    if route == "older":
        axes = {"fine": [2, 3], "offset": [2, 3]}
        return exported(model, first, dynamo=False, input_names=list(axes), dynamic_axes=axes)(
            *second
        )
    converted = {
        "export": lambda: torch.export.export(model, first, dynamic_shapes=sizes).module(),
        "trace": lambda: ops.jit.trace(model, first),
        "script": lambda: ops.jit.script(model),
    }[route]()
    torch.testing.assert_close(converted(*second), model(*second))


@both_exporters
def test_deform_conv2d_needs_opset_19(dynamo):
    error = RuntimeError if dynamo else NotImplementedError  # the default exporter wraps ours
    with pytest.raises(error, match="needs opset 19 or later, got 18"):
        check_samples([all_samples("cpu")["deform_conv2d"]], dynamo=dynamo, opset_version=18)


@pytest.mark.parametrize("opset", [11, 15])
@pytest.mark.parametrize(
    "ratio, mode", [(-1, "avg"), (2, "avg"), (2, "max"), (-1, "onnx_max"), (2, "onnx_max")]
)
def test_aligned_boxes_under_a_pixel_before_opset_16(opset, ratio, mode):
    maps, rois = torch.randn(2, 3, 9, 11), random_rois(60, 2, 11)
    rois[:3] = torch.tensor([[0, 3, 3, 3, 3], [1, 8, 1, 2, 6], [1, 1, 2, 9, 2.3]])
    samples = [Sample(ops.roi_align, [maps, rois], [(2, 3), 0.7, ratio, True, mode])]
    check = exported(Calls(samples), inputs_of(samples), dynamo=False, opset_version=opset)
    check(maps, rois)
    check(maps, torch.tensor([0, 1, 1, 8, 8.0]).repeat(60, 1))


def test_pyramid_levels_survive_a_conversion_to_float16():
    from onnxruntime.transformers.float16 import convert_float_to_float16

    levels = [torch.full((1, 1, 256 >> i, 256 >> i), i + 2.0) for i in range(4)]
    rois = torch.tensor([[0, 0, 0, side, side] for side in (100, 200, 440, 460.0)])
    samples = [
        Sample(ops.multi_scale_roi_align, [levels, rois], [1, [2.0**-i for i in range(2, 6)]])
    ]
    proto = convert_float_to_float16(
        proto_of(Calls(samples), inputs_of(samples)), keep_io_types=True
    )
    assert runner(proto)(*inputs_of(samples))[0].flatten().tolist() == [2, 3, 4, 5]


def test_no_constant_overflows_float16_unless_it_stands_for_infinity():
    samples = [all_samples("cpu")[name] for name in MAPPED]
    samples.append(samples[2]._replace(options=[2, [1 / 16, 1 / 32]]))
    nodes = proto_of(Calls(samples), inputs_of(samples), dynamo=False).graph.node
    constants = [
        onnx.numpy_helper.to_array(n.attribute[0].t) for n in nodes if n.op_type == "Constant"
    ]
    sizes = [abs(x) for array in constants if array.dtype.kind == "f" for x in array.flat]
    assert sizes and not [size for size in sizes if 1e4 < size < 1e29]


@both_exporters
@pytest.mark.parametrize("index", [-2, 4])
@pytest.mark.parametrize("name", ["multi_scale_roi_align-levels", "sigmoid_focal_loss-sum"])
def test_a_runtime_refuses_a_level_or_a_label_out_of_range(dynamo, name, index):
    samples = [all_samples("cpu")[name]]
    *others, indices = inputs_of(samples)
    run = runner(proto_of(Calls(samples), inputs_of(samples), dynamo))
    with pytest.raises(Exception, match="out of data bounds"):
        run(*others, indices.fill_(index))


@both_exporters
def test_keypoints_of_a_tall_box_and_class_ids_of_bool(dynamo):
    heatmaps = [torch.randn(1, 2, 9, 9), torch.tensor([[0, 0, 3, 2100.0]])]
    heatmaps[0][:, :, 0] += 9
    candidates = [random_boxes(30, 20), torch.rand(30), torch.rand(30) < 0.5]
    samples = [
        Sample(ops.heatmaps_to_keypoints, heatmaps, []),
        Sample(ops.batched_nms, candidates, [0.2]),
    ]
    check_samples(samples, dynamo=dynamo)
