"""mmcv's operators on detops, against records of its CPU kernels, or else against formulae."""

import importlib
import itertools
import math
import pkgutil

import numpy as np
import pytest
import torch
import torchvision
from declarations import declarations_checked
from hosts import as_stock, assert_as_recorded, installed, needs, records_of
from shapely import Polygon
from support import (
    assert_near,
    assert_same,
    assert_values_and_gradients_near,
    events_of,
    libraries_run_by,
    random_boxes,
    random_rois,
    turned,
)

import detops_torch

pytestmark = needs("mmcv")


@pytest.fixture(autouse=True)
def ops():
    with installed("mmcv"):
        yield importlib.import_module("mmcv.ops")


@pytest.fixture
def lite(ops):
    if hasattr(importlib.import_module("mmcv._ext"), "__file__"):
        pytest.skip("this mmcv is compiled")


@pytest.mark.parametrize(("name", "args", "kwargs", "expected"), records_of("mmcv"))
def test_gives_what_compiled_mmcv_gave(device, name, args, kwargs, expected):
    assert_as_recorded("mmcv", name, args, kwargs, expected, device)


def plain_roi_pool(maps, rois, size, scale):
    pooled = maps.new_zeros(len(rois), maps.size(1), *size) + 0 * maps.sum()
    for k, roi in enumerate(rois):
        low, high = roi[1:3].flip(0) * scale, (roi[3:].flip(0) + 1) * scale
        step = (high - low) / torch.tensor(size)
        for place in itertools.product(*map(range, size)):
            top, left = (torch.tensor(place) * step + low).floor().clamp(min=0).int()
            bottom, right = ((torch.tensor(place) + 1) * step + low).ceil().clamp(min=0).int()
            window = maps[int(roi[0]), :, top:bottom, left:right]
            if window.numel() and (high > low).all():
                pooled[k, :, place[0], place[1]] = window.amax((1, 2))
    return pooled


def test_roi_pool_does_not_round_its_boxes(ops, device):
    maps, rois = torch.randn(2, 3, 9, 11, device=device), random_rois(30, 2, 22)
    rois[0, 3], rois[1, 4] = rois[0, 1] - 1, rois[1, 2] - 7
    assert_values_and_gradients_near(
        lambda x: ops.RoIPool((2, 3), 0.5)(x, rois.to(device)),
        lambda x: plain_roi_pool(x, rois, (2, 3), 0.5),
        maps,
    )


@pytest.mark.parametrize("reduction", ["none", "mean", "sum"])
@pytest.mark.parametrize(("alpha", "weighted"), [(0.25, False), (0.6, True), (-1, False)])
def test_focal_loss(ops, device, reduction, alpha, weighted):
    labels = torch.randint(5, (40,)) if weighted else torch.randint(-1, 7, (40,))
    weight = torch.rand(5) if weighted else None

    def plain(logits):
        hot, p = labels[:, None] == torch.arange(5), logits.sigmoid()
        positive, negative = (1 - p) ** 1.5 * p.log(), p**1.5 * (1 - p).log()
        terms = -torch.where(hot, alpha * positive, (1 - alpha) * negative)
        terms = terms * weight[labels, None] if weighted else terms
        return {"none": terms, "sum": terms.sum(), "mean": terms.sum() / 40}[reduction]

    loss = ops.SigmoidFocalLoss(1.5, alpha, weight, reduction).to(device)
    logits = torch.randn(40, 5, device=device) * 2
    assert_values_and_gradients_near(lambda x: loss(x, labels.to(device)), plain, logits)


def test_focal_loss_has_no_weight_for_the_background(ops):
    with pytest.raises(RuntimeError, match="no background among the labels"):
        ops.sigmoid_focal_loss(torch.zeros(1, 2), torch.tensor([2]), 2.0, 0.25, torch.ones(2))


def test_attention_in_both_forms(ops, device):
    home = importlib.import_module("mmcv.ops.multi_scale_deform_attn")
    shapes, starts = torch.tensor([[[4, 5], [2, 3]], [[0, 20]] * 2], device=device)
    sizes = (2, 26, 2, 8), (2, 7, 2, 2, 3, 2), (2, 7, 2, 2, 3)
    value, *samples = inputs = [torch.rand(size, device=device).requires_grad_() for size in sizes]
    plain = home.multi_scale_deformable_attn_pytorch
    results = [
        as_stock(plain)(value, shapes, *samples),
        plain(value, shapes, *samples),
        home.MultiScaleDeformableAttnFunction.apply(value, shapes, starts[0], *samples, 64),
    ]
    expected, *actual = ([out, *torch.autograd.grad(out.square().sum(), inputs)] for out in results)
    torch.testing.assert_close(actual, [expected] * 2, rtol=1e-4, atol=1e-4)

    module = ops.MultiScaleDeformableAttention(16, 2, 2, 3, batch_first=True).to(device)
    query, points = torch.rand(1, 26, 16, device=device), torch.rand(1, 26, 2, 2, device=device)
    levels = {"spatial_shapes": shapes, "level_start_index": starts[0]}
    events = events_of(lambda: module(query, reference_points=points, **levels))
    assert "detops::multi_scale_deformable_attention" in events
    assert "aten::grid_sampler" not in events


def test_attention_refuses_levels_that_do_not_follow_each_other(lite):
    function = importlib.import_module("mmcv._ext").ms_deform_attn_forward
    shapes, starts = torch.tensor([[1, 2], [1, 1]]), torch.tensor([1, 0])
    samples = torch.rand(1, 1, 1, 2, 1, 2), torch.rand(1, 1, 1, 2, 1)
    with pytest.raises(NotImplementedError, match="for other arguments"):
        function(torch.rand(1, 3, 1, 4), shapes, starts, *samples, im2col_step=64)


def test_differentiable_rotated_iou(ops, device):
    home = importlib.import_module("mmcv.ops.diff_iou_rotated")
    scales = torch.tensor([9, 9, 8, 8, 6], dtype=torch.float64)
    first, second = (torch.rand(2, 2, 60, 5, dtype=torch.float64) * scales + 1).to(device)
    second[0, 0], second[0, 1, :4] = first[0, 0], first[0, 1, :4]
    outlines = [map(Polygon, home.box2corners(b).flatten(0, 1).tolist()) for b in (first, second)]
    expected = torch.tensor([(a & b).area / (a | b).area for a, b in zip(*outlines)]).view(2, 60)

    def standing(boxes):
        return torch.cat([boxes, torch.ones_like(boxes[..., :1])], -1)[..., [0, 1, 5, 2, 3, 5, 4]]

    # The first runs on our kernel, and the second on mmcv's geometry and our order of vertices.
    flat = ops.diff_iou_rotated_2d(first.requires_grad_(), second)
    solid = as_stock(ops.diff_iou_rotated_3d)(standing(first), standing(second))
    assert_near(flat.float(), expected)
    assert_near(solid.float(), expected)
    slopes = [torch.autograd.grad(ious[:, 1:].sum(), first)[0].float() for ious in (flat, solid)]
    assert_near(*slopes)


def test_rotated_iou_in_three_dimensions(ops, device):
    first, second = (torch.rand(2, 1, 200, 7, dtype=torch.float64) * 4 + 1).to(device)
    assert_values_and_gradients_near(
        lambda boxes: ops.diff_iou_rotated_3d(boxes, second.float()),
        lambda boxes: as_stock(ops.diff_iou_rotated_3d)(boxes.double(), second.cpu()),
        first.float(),
    )
    first[..., :2] *= 20
    first[0, 0] = torch.tensor([-38.7, 28.9, 0.1, 4.3, 1.7, 1.5, 0.4])
    assert_near(ops.diff_iou_rotated_3d(first.float(), first.float()), torch.ones(1, 200))


@pytest.mark.parametrize("odd", [math.nan, math.inf])
def test_a_deformable_sample_that_is_not_finite_is_zero(ops, device, odd):
    maps, weight = torch.rand(1, 2, 3, 3, device=device), torch.rand(2, 2, 1, 1, device=device)
    offset = torch.zeros_like(maps)
    offset[0, 0, 1, 1] = odd
    output = ops.deform_conv2d(maps, offset, weight)
    assert output.isfinite().all() and not output[..., 1, 1].any()


class Calling(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, *inputs):
        return self.function(*inputs)


def test_suppression_exports(ops):
    boxes, scores = random_boxes(30, 20), torch.rand(30)
    for call, given in (
        (lambda *inputs: ops.nms(*inputs, 0.3), boxes),
        (lambda *inputs: ops.soft_nms(*inputs), boxes),
        (lambda *inputs: ops.nms_rotated(*inputs, 0.3), turned(boxes)),
    ):
        program = torch.export.export(Calling(call), (given, scores)).module()
        for ranks in (scores, 1 - scores, scores * 1e-4):
            torch.testing.assert_close(program(given, ranks), call(given, ranks))


@pytest.mark.parametrize("kind", ["DeformConv2dPack", "ModulatedDeformConv2dPack"])
def test_convolutions_export_as_mmcvs_own_nodes(ops, kind):
    from onnx_support import proto_of

    proto = proto_of(getattr(ops, kind)(4, 6, 3), (torch.rand(1, 4, 7, 8),), dynamo=False)
    assert f"MMCV{kind.removesuffix('Pack')}" in [node.op_type for node in proto.graph.node]


def test_patches_declare_their_operators():
    with declarations_checked():
        for record in records_of("mmcv"):
            assert_as_recorded("mmcv", *record.values, "cpu")


def test_batched_nms_is_one_call_and_exact_far_from_the_origin(ops):
    boxes, scores = random_boxes(12000, 300) - 100, torch.randperm(12000) / 12000
    labels, config = torch.randint(1200, (12000,)), {"type": ops.nms, "iou_threshold": 0.25}
    expected = torchvision.ops.boxes._batched_nms_vanilla(boxes, scores, labels, 0.25)
    assert_same(ops.batched_nms(boxes, scores, labels, config)[1], expected)
    events = events_of(lambda: ops.batched_nms(boxes, scores, labels, config))
    assert "detops::batched_nms" in events and "NMSop" not in events


def test_batched_nms_runs_a_function_of_the_users(ops, monkeypatch):
    def first_only(boxes, scores, **options):
        return torch.cat([boxes, scores[:, None]], 1)[:1], torch.tensor([0])

    given = random_boxes(9), torch.rand(9), torch.arange(9)
    assert ops.batched_nms(*given, {"type": first_only})[1].tolist() == [0]
    monkeypatch.setattr(importlib.import_module("mmcv.ops.nms"), "nms", first_only)
    assert ops.batched_nms(*given, {"iou_threshold": 0.5})[1].tolist() == [0]


@pytest.mark.parametrize("place", ["mmcv._ext:softnms", "mmcv.ops.nms:SoftNMSop.forward"])
def test_batched_nms_reaches_what_the_user_has_patched_below_it(ops, monkeypatch, place):
    def patch(*args, **kwargs):
        raise LookupError

    owner, name = place.replace(":", ":.").rsplit(".", 1)
    monkeypatch.setattr(pkgutil.resolve_name(owner.replace(":.", ":")), name, patch)
    with pytest.raises(LookupError):
        ops.batched_nms(random_boxes(9), torch.ones(9), torch.arange(9), {"type": "soft_nms"})


def test_rotated_iou_and_attention_give_no_gradient_where_mmcv_gives_none(ops):
    boxes = torch.rand(3, 5, requires_grad=True)
    assert not ops.box_iou_rotated(boxes, boxes).requires_grad
    home = importlib.import_module("mmcv.ops.multi_scale_deform_attn")
    places = torch.tensor([[-0.125, 0.375], [-0.12, 0.375]], requires_grad=True)
    levels = torch.tensor([[4, 4]]), torch.tensor([0])
    samples = places.view(1, 1, 1, 1, 2, 2), torch.ones(1, 1, 1, 1, 2)
    attend = home.MultiScaleDeformableAttnFunction.apply
    attend(torch.ones(1, 16, 1, 1), *levels, *samples, 64).backward()
    assert places.grad.tolist() == [[0, 0], [4, 0]]


def test_numpy_and_gradients_pass_through(ops):
    boxes, scores = random_boxes(9), torch.rand(9)
    assert isinstance(ops.nms(boxes.numpy(), scores.numpy(), 0.5)[1], np.ndarray)
    labels, config = torch.arange(9), {"iou_threshold": 0.5}
    ops.batched_nms(boxes.requires_grad_(), scores, labels, config)[0].sum().backward()
    assert_same(boxes.grad, torch.ones(9, 4))


@pytest.mark.parametrize("kind", ["DeformConv2dPack", "ModulatedDeformConv2dPack"])
def test_convolutions_in_channels_last_and_under_autocast(ops, device, kind):
    layer, maps = getattr(ops, kind)(4, 6, 3, padding=1).to(device), torch.randn(2, 4, 7, 8)
    torch.nn.init.normal_(layer.conv_offset.weight, std=0.1)
    assert_values_and_gradients_near(
        lambda x: layer(x.contiguous(memory_format=torch.channels_last)),
        lambda x: layer(x.to(device)),
        maps.to(device),
    )
    with torch.autocast(device, torch.bfloat16):
        narrow = layer(maps.to(device))
    narrow.float().sum().backward()
    assert narrow.dtype == torch.bfloat16 and layer.weight.grad.isfinite().all()
    torch.testing.assert_close(narrow.float(), layer(maps.to(device)), rtol=0.1, atol=0.1)


@pytest.mark.parametrize(("channels", "side"), [(18, 4), (36, 4), (18, 5)])
def test_offsets_that_are_too_small_are_refused(ops, channels, side):
    maps, weight = torch.ones(1, 4, 5, 5), torch.ones(4, 4, 3, 3)
    offset, mask = torch.ones(1, channels, side, side), torch.ones(1, channels // 2, side, side)
    with pytest.raises(RuntimeError, match="expected offset"):
        ops.modulated_deform_conv2d(maps, offset, mask, weight, None, 1, 1, 1, 1, 2)
    with pytest.raises(RuntimeError, match="expected offset"):
        ops.deform_conv2d(maps, offset, weight, 1, 1, 1, 1, 2)


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "expected"), [r for r in records_of("mmcv") if "conv" in r.id][:2]
)
def test_the_kernels_options_may_be_listed(monkeypatch, name, args, kwargs, expected):
    extension = importlib.import_module("mmcv._ext")
    for key, kernel in [*vars(extension).items()]:
        if "deform_conv" in key:
            monkeypatch.setattr(extension, key, lambda *a, f=kernel, **k: f(*a, *k.values()))
    assert_as_recorded("mmcv", name, args, kwargs, expected, "cpu")


def test_other_kernels_say_that_they_are_lacking(ops, lite):
    with pytest.raises(NotImplementedError, match=r"detops lacks mmcv\._ext\.psamask_forward;"):
        ops.PSAMask("collect", (3, 3))(torch.ones(1, 9, 3, 3))


def test_the_libraries_find_the_extension(ops):
    from mmcv.utils import collect_env, ext_loader
    from mmengine.utils.dl_utils import mmcv_full_available

    assert ext_loader.check_ops_exist() and mmcv_full_available()
    assert isinstance(collect_env()["MMCV Compiler"], str)


def test_uninstalling_and_installing_again(ops, lite):
    adapter, ours = detops_torch.adapters.mmcv, ops.batched_nms
    assert adapter.install() and ops.batched_nms is ours

    def suppress():
        return ops.nms(random_boxes(3), torch.rand(3), math.sqrt(0.5))

    adapter.uninstall()
    adapter.uninstall()
    assert ops.batched_nms is ours and "_detops_hooks" not in ours.__code__.co_varnames
    with pytest.raises(NotImplementedError, match="was uninstalled"):
        suppress()
    with pytest.raises(ModuleNotFoundError):
        importlib.import_module("mmcv._ext")
    assert adapter.install() and libraries_run_by(suppress) == {"detops"}
