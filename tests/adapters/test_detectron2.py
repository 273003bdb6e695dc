"""detectron2 on detops, against records of its extension and against its own Python."""

import copy
import importlib
import io
import pickle
import sys
from types import ModuleType

import pytest
import torch
from hosts import (
    as_stock,
    assert_as_recorded,
    assert_same_masks,
    assert_same_step,
    converted,
    installed,
    needs,
    records_of,
    touching_first,
)
from support import (
    assert_same,
    assert_values_and_gradients_near,
    events_of,
    for_each_seed,
    libraries_run_by,
    random_boxes,
    turned,
)

import detops_torch
from benchmarks.hosts import detectron2 as host
from benchmarks.hosts.scene import scene

pytestmark = needs("detectron2")
SIZE = (128, 160)
ADAPTER = detops_torch.adapters.detectron2


@pytest.fixture(autouse=True)
def d2():
    with installed("detectron2"):
        importlib.import_module("detectron2.modeling")
        yield importlib.import_module("detectron2")


@pytest.mark.parametrize(("name", "args", "kwargs", "expected"), records_of("detectron2"))
def test_gives_what_the_extension_gave(device, name, args, kwargs, expected):
    assert_as_recorded("detectron2", name, args, kwargs, expected, device)


@pytest.mark.parametrize(
    ("name", "args", "kwargs", "expected"),
    [record for record in records_of("mmcv") if "conv" in record.id][:4],
)
def test_convolutions_give_what_mmcvs_gave(device, name, args, kwargs, expected):
    """detectron2's own kernels need a GPU."""
    name = f".deform_conv:{name.removesuffix('2d')}"
    assert_as_recorded("detectron2", name, args, kwargs, expected, device)


def test_exports_reach_the_extensions_operators(d2):
    rois = torch.cat([torch.zeros(5, 1), turned(random_boxes(5, 9))], 1)
    layer = d2.layers.ROIAlignRotated((2, 3), 0.5, 2)
    home = importlib.import_module("detectron2.layers.roi_align_rotated")
    assert_values_and_gradients_near(
        lambda x: home._ROIAlignRotated.apply(x, rois, (2, 3), 0.5, 2),
        lambda x: layer(x, rois),
        torch.randn(1, 2, 6, 7),
    )
    given = turned(random_boxes(50)), torch.rand(50), torch.arange(50) % 2, torch.tensor(0.1)
    scripted = detops_torch.jit.script(d2.layers.batched_nms_rotated)
    assert_same(scripted(*given), d2.layers.batched_nms_rotated(*given))
    assert_same(
        torch.ops.detectron2.box_iou_rotated(rois[:, 1:], rois[:, 1:]).diag(), torch.ones(5)
    )


def test_its_nms_and_roi_align_are_ours_through_torchvisions_kernels(d2):
    boxes, scores, maps = random_boxes(90), torch.rand(90), torch.ones(1, 8, 9, 9)

    def run():
        d2.layers.batched_nms(boxes, scores, torch.arange(90), 0.5)
        d2.layers.ROIAlign(3, 1.0, 2)(maps, torch.zeros(50, 5))

    assert {"detops::nms", "detops::roi_align"} <= events_of(run)
    ADAPTER.uninstall()
    assert libraries_run_by(run) == {"torchvision"}


@pytest.mark.parametrize("threshold", [0.5, 0.1, 0, -1])
def test_pasting(d2, device, threshold):
    masks, boxes = torch.rand(40, 7, 7, device=device), random_boxes(40, 90, (0.5, 150)).to(device)
    boxes = boxes.clamp(0, 90)
    boxes[0, 2] = boxes[0, 0]
    paste, given = d2.layers.paste_masks_in_image, (masks, d2.structures.Boxes(boxes), (90, 101))
    assert_same_masks(paste(*given, threshold), as_stock(paste)(*given, threshold))


@pytest.mark.parametrize("kind", ["ROIAlign", "ROIAlignV2"])
@pytest.mark.parametrize("levels", [1, 4])
def test_pooler(d2, device, kind, levels):
    scales = [2.0**-i for i in range(2, 2 + levels)]
    stock = d2.modeling.poolers.ROIPooler(3, scales, 0, kind, canonical_box_size=64)
    ours = converted(copy.deepcopy(stock))
    boundaries = torch.tensor([32, 64, 128.0]).outer(1 - torch.arange(40) * 6e-8).view(-1, 1)
    lists = (
        random_boxes(99, 200, (1, 300)),
        boundaries * torch.tensor([0, 0, 1, 1]),
        torch.ones(0, 4),
    )
    ADAPTER.uninstall()

    def pooling(module):
        return lambda maps: module(
            [maps[..., :: 2**i, :: 2**i] for i in range(levels)],
            [d2.structures.Boxes(boxes.to(maps)) for boxes in lists],
        )

    maps = torch.randn(3, 2, 48, 50, device=device)
    assert_values_and_gradients_near(pooling(ours), pooling(stock), maps)
    assert libraries_run_by(lambda: pooling(ours)(maps)) == {"detops"}


@pytest.mark.parametrize("low_quality", [True, False])
@pytest.mark.parametrize(("edges", "labels"), [([0.5], [0, 1]), ([0.25, 0.5, 0.5], [-1, 0, -1, 1])])
def test_matching(d2, device, edges, labels, low_quality):
    ours = importlib.import_module("detops_torch.adapters.detectron2.models")
    matcher = d2.modeling.matcher.Matcher(edges, labels, low_quality)

    def check():
        counts = int(torch.randint(9, ())), 300
        targets, anchors = (random_boxes(n, 12, (0.3, 9)).round().to(device) for n in counts)
        anchors[:9] = anchors[:9, [2, 1, 0, 3]]
        targets, touching = touching_first(targets, anchors)
        if len(targets) > 7:  # which sends them all to the stock code
            targets[7], touching = torch.nan, 8
        pairs = ours._Pairs(*map(d2.structures.Boxes, (targets, anchors)))
        expected = matcher(d2.structures.pairwise_iou(*pairs)[:touching])
        torch.testing.assert_close(ours._match(matcher, pairs), expected)

    for_each_seed(check)


@pytest.mark.slow
@pytest.mark.parametrize("name", host.MODELS)
@pytest.mark.parametrize("switch", ["convert", "install", "both"])
def test_predicts_and_trains_as_stock(name, switch):
    stock = host.build(name, SIZE)
    ours = copy.deepcopy(stock) if switch == "install" else converted(copy.deepcopy(stock))

    def prepare(is_ours):
        (detops_torch.install if is_ours and switch != "convert" else detops_torch.uninstall)()

    assert_same_step(host, stock, ours, SIZE, prepare)
    events = events_of(lambda: (host.predict(ours, SIZE), host.train(ours, SIZE)))
    fused = ["conv2d", "_assign_boxes", "multi_scale_roi_align", "_paste_aligned_masks"]
    assert {f"detops::{op}" for op in fused[: 4 if "Mask" in name else 2]} <= events
    assert "aten::conv_transpose2d" not in events
    assert b"detops" not in pickle.dumps(ours)


ROTATED = {
    "PROPOSAL_GENERATOR.NAME": "RRPN",
    "ANCHOR_GENERATOR.NAME": "RotatedAnchorGenerator",
    "RPN.BBOX_REG_WEIGHTS": (1, 1, 1, 1, 1),
    "ROI_HEADS.NAME": "RROIHeads",
    "ROI_BOX_HEAD.POOLER_TYPE": "ROIAlignRotated",
    "ROI_BOX_HEAD.BBOX_REG_WEIGHTS": (10, 10, 5, 5, 1),
}
DEFORMABLE = {"RESNETS.DEFORM_ON_PER_STAGE": [False, False, True, True]}


@pytest.mark.slow
@pytest.mark.parametrize(
    "changes", [ROTATED, DEFORMABLE, {**DEFORMABLE, "RESNETS.DEFORM_MODULATED": True}]
)
def test_models_that_need_the_extension(changes):
    options = [part for key, value in changes.items() for part in (f"MODEL.{key}", value)]
    model = host.build("COCO-Detection/faster_rcnn_R_50_FPN_1x.yaml", SIZE, *options)
    assert len(host.predict(model, SIZE)["scores"]) > 5 and host.train(model, SIZE).isfinite()
    gradients = [weight.grad for weight in model.parameters() if weight.requires_grad]
    assert all(gradient.isfinite().all() and gradient.any() for gradient in gradients[:40])


@pytest.mark.slow
def test_scripts_and_traces_hold_the_stock_code(d2, monkeypatch):
    monkeypatch.setitem(sys.modules, "detectron2.export.api", ModuleType("api"))  # needs Caffe2
    from detectron2.export import TracingAdapter, scripting_with_instances

    model, inputs = host.build("Mask R-CNN", SIZE), [{"image": scene(SIZE).image.float()}]
    converted(model)
    with torch.no_grad():
        expected = model.inference(inputs, do_postprocess=False)[0].scores
        names = "objectness_logits", "scores", "pred_classes", "pred_masks"
        fields = dict.fromkeys(names, torch.Tensor)
        fields |= dict.fromkeys(["proposal_boxes", "pred_boxes"], d2.structures.Boxes)
        scripted = scripting_with_instances(model, fields)
        adapter = TracingAdapter(model, inputs, lambda m, x: m.inference(x, do_postprocess=False))
        traced = detops_torch.jit.trace(adapter, adapter.flattened_inputs)
        for run in (
            lambda: scripted.inference(inputs, do_postprocess=False),
            lambda: adapter.outputs_schema(traced(*adapter.flattened_inputs)),
        ):
            torch.testing.assert_close(run()[0].scores, expected, rtol=1e-3, atol=1e-3)
        for graph in (scripted.roi_heads.inlined_graph, traced.inlined_graph):
            assert "torchvision::roi_align" in str(graph) and "detops::" not in str(graph)


def test_replaced_functions_pickle_and_give_way_to_patches(d2, monkeypatch):
    home = importlib.import_module("detectron2.layers.deform_conv")
    functions = [d2.layers.nms_rotated, d2.layers.paste_masks_in_image, home.deform_conv]
    assert pickle.loads(pickle.dumps(functions)) == functions
    monkeypatch.setattr(home._DeformConv, "forward", staticmethod(lambda _, x, *rest: x + 1))
    assert d2.layers.DeformConv(1, 1, 1)(torch.ones(1, 1, 1, 1), torch.ones(1, 2, 1, 1)) == 2


@pytest.mark.slow
def test_a_hook_keeps_the_small_masks():
    model, seen = converted(host.build("Mask R-CNN", SIZE)), []
    model.roi_heads.register_forward_hook(lambda _, __, output: seen.extend(output[0]))
    host.predict(model, SIZE)
    assert seen[0].pred_masks.shape[1:] == (1, 28, 28)


def test_evaluation_and_logs_need_no_extension(d2):
    from detectron2.evaluation.coco_evaluation import _evaluate_predictions_on_coco
    from detectron2.utils.collect_env import collect_env_info
    from pycocotools.coco import COCO

    found = {"image_id": 0, "category_id": 1, "bbox": [1, 1, 5, 5]}
    truth = COCO()
    truth.dataset = {"info": {}, "images": [{"id": 0}], "categories": [{"id": 1}]}
    truth.dataset["annotations"] = [{**found, "id": 1, "area": 25, "iscrowd": 0}]
    truth.createIndex()
    scored = _evaluate_predictions_on_coco(truth, [{**found, "score": 1}], "bbox")
    assert scored.stats[0] == pytest.approx(1) and "Compiler" in collect_env_info()


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_of_the_deformable_convolutions_saves(d2):
    from detectron2.layers import DeformConv, ModulatedDeformConv

    def inputs(side):
        return [torch.randn(1, channels, side, side) for channels in (4, 18, 9)]

    for count, layer in enumerate(
        [DeformConv(4, 4, 3, padding=1), ModulatedDeformConv(4, 4, 3, padding=1)], 2
    ):
        archive = detops_torch.jit.trace(layer, inputs(6)[:count]).save_to_buffer()
        others = inputs(9)[:count]
        torch.testing.assert_close(
            detops_torch.jit.load(io.BytesIO(archive))(*others), layer(*others)
        )
