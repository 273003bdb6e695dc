"""mmdetection on mmcv-lite and detops, and its converted steps against its own."""

import copy
import importlib
import pickle

import pytest
import torch
from hosts import (
    assert_same_masks,
    assert_same_step,
    converted,
    installed,
    matching_order,
    needs,
    touching_first,
)
from support import (
    assert_same,
    assert_values_and_gradients_near,
    events_of,
    for_each_seed,
    random_boxes,
    random_rois,
    saved_bytes,
)

import detops_torch
from benchmarks.hosts import mmdet as host

pytestmark = needs("mmdet")
SIZE = (224, 256)
CASCADE = "mmdet::cascade_rcnn/cascade-mask-rcnn_r50_fpn_1x_coco.py"


@pytest.fixture(autouse=True)
def models():
    with installed("mmcv"):
        importlib.import_module("mmdet.utils").register_all_modules()
        yield importlib.import_module("mmdet.models")


def twins(module):
    return module, converted(copy.deepcopy(module))


def sample_alike(*heads):
    """Gives every RoI head its proposals in the order in which the first one got its own.

    Rounding may swap two proposals of nearly one score, and the sampler picks them by place.
    """
    seen = []

    def reordering(loss):
        def reordered(maps, proposals, samples):
            (found,) = proposals
            seen.append(getattr(found.bboxes, "tensor", found.bboxes))
            return loss(maps, [found[matching_order(seen[0], seen[-1])]], samples)

        return reordered

    for head in heads:
        head.loss = reordering(head.loss)


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:detops")
@pytest.mark.parametrize(
    ("name", "switch"),
    [(name, "convert") for name in [*host.MODELS, CASCADE]]
    + [(name, "install") for name in ("Mask R-CNN", "RetinaNet")],
)
def test_predicts_and_trains_as_it_does_unconverted(name, switch):
    stock = host.build(name, SIZE)
    ours = copy.deepcopy(stock)
    is_compiled = hasattr(importlib.import_module("mmcv._ext"), "__file__")
    if switch == "convert":
        detops_torch.convert(ours)

    def prepare(is_ours):
        detops_torch.uninstall()
        if is_ours and switch == "install":
            detops_torch.install()
        elif is_ours or not is_compiled:
            detops_torch.adapters.mmcv.install()

    if hasattr(stock, "roi_head"):
        sample_alike(stock.roi_head, ours.roi_head)
    # DINO ranks its queries, so its gradient is not continuous in the backbone's rounding.
    assert_same_step(host, stock, ours, SIZE, prepare, 1e-2 if name == "DINO" else 2e-3)
    assert any(
        event.startswith("detops::") for event in events_of(lambda: host.predict(ours, SIZE))
    )


@pytest.mark.slow
@pytest.mark.parametrize(
    "config, learned",
    [
        ("carafe/mask-rcnn_r50_fpn-carafe_1x_coco.py", "content_encoder.weight"),
        ("dcnv2/faster-rcnn_r50_fpn_mdpool_1x_coco.py", "offset_fc.4.weight"),
        ("guided_anchoring/ga-retinanet_r50_fpn_1x_coco.py", "retina_cls.weight"),
        (
            "strong_baselines/mask-rcnn_r50_fpn_rpn-2conv_4conv1fc_syncbn-all_lsj-100e_coco.py",
            "bbox_head.shared_convs.0.bn.weight",
        ),
    ],
)
def test_models_with_operators_that_mmcv_has_only_for_cuda(config, learned, request, monkeypatch):
    if "syncbn" in config:
        monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
        torch.distributed.init_process_group(
            "gloo", store=torch.distributed.HashStore(), rank=0, world_size=1
        )
        request.addfinalizer(torch.distributed.destroy_process_group)
        # The backbone has torch's own kind, which needs a GPU.
        monkeypatch.setattr(torch.nn.SyncBatchNorm, "forward", torch.nn.BatchNorm2d.forward)
    model = host.build(f"mmdet::{config}", SIZE)
    assert len(host.predict(model, SIZE)["scores"]) > 0 and host.train(model, SIZE).isfinite()
    gradients = [weight.grad for name, weight in model.named_parameters() if name.endswith(learned)]
    assert all(each.isfinite().all() for each in gradients) and any(
        each.any() for each in gradients
    )


@pytest.mark.slow
def test_mask_rcnn_runs_every_step_and_pickles_as_stock():
    model = copy.deepcopy(converted(host.build("Mask R-CNN", SIZE)))
    fused = {
        f"detops::{name}"
        for name in ("multi_scale_roi_align", "_assign_boxes", "_paste_aligned_masks")
    }

    def run():
        return host.predict(model, SIZE), host.train(model, SIZE)

    events = events_of(run)
    assert {*fused, "detops::conv2d"} <= events and "aten::conv_transpose2d" not in events
    assert "rpn_head.assigner (MaxIoUAssigner): runs on detops" in detops_torch.explain(model)
    assert b"detops" not in pickle.dumps(model)
    detops_torch.revert(model)
    assert not fused & events_of(run)
    saved = saved_bytes(model)
    with detops_torch.install():
        assert {*fused, "detops::conv2d"} <= events_of(run) and saved_bytes(model) == saved
    report = detops_torch.explain(
        detops_torch.convert(model, skip=["rpn_head", "roi_head.bbox_assigner"])
    )
    assert report.count("(MaxIoUAssigner): not converted") == 2


@pytest.mark.parametrize("is_reverted", [False, True])
@pytest.mark.parametrize("training", [False, True])
def test_a_conv_module_fuses_with_a_synchronised_norm(is_reverted, training):
    from mmcv.cnn import ConvModule
    from mmengine.model import revert_sync_batchnorm

    module = ConvModule(8, 16, 3, norm_cfg={"type": "SyncBN"}, act_cfg={"type": "SiLU"})
    for values in module.norm.running_mean, module.norm.running_var, module.norm.bias.data:
        values.uniform_(0.5, 2)
    # mmdet does this to a model that runs in a single process.
    stock, ours = twins((revert_sync_batchnorm(module) if is_reverted else module).train(training))
    maps = torch.randn(2, 8, 12, 14)
    torch.testing.assert_close(ours(maps), stock(maps), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(ours.state_dict(), stock.state_dict())
    events = events_of(lambda: ours(maps))
    assert "detops::conv2d" in events and ("aten::batch_norm" in events) == training


def extractor(models, strides=(4, 8, 16, 32), **options):
    layer = {"type": "RoIAlign", "output_size": (2, 3), **options}
    return models.SingleRoIExtractor(layer, 3, list(strides), finest_scale=16)


@pytest.mark.parametrize("levels", [1, 3, 4])
@pytest.mark.parametrize("factor", [None, 1.3])
@pytest.mark.parametrize("aligned", [True, False])
def test_roi_extractor(models, device, levels, factor, aligned):
    rois = random_rois(400, 2, 200)
    # Boxes within rounding of the boundaries between levels, and one that has no level.
    sides = torch.tensor([32, 64, 128.0]).outer(1 - torch.arange(40) * 6e-8).flatten()
    rois[:120, 1:3], rois[:120, 3:] = 0, sides[:, None]
    rois[-1, 3] = rois[-1, 1] - 9 * (levels > 1)

    def pooling(module):
        return lambda maps: module(
            [maps[..., :: 2**i, :: 2**i].contiguous() for i in range(levels)], rois.to(maps), factor
        )

    stock, ours = map(pooling, twins(extractor(models, aligned=aligned)))
    assert_values_and_gradients_near(ours, stock, torch.randn(2, 3, 48, 50, device=device))


def test_roi_extractor_gives_every_level_a_gradient_without_boxes(models):
    features = [torch.ones(1, 3, 4, 4, requires_grad=True) for _ in range(4)]
    converted(extractor(models))(features, torch.zeros(0, 5)).sum().backward()
    assert all((maps.grad == 0).all() for maps in features)


@pytest.mark.parametrize("change", ["hook", "max", "pool", "function", "size"])
def test_roi_extractor_leaves_other_layers_alone(models, monkeypatch, change):
    module = converted(extractor(models))
    layer, home = module.roi_layers[1], importlib.import_module("mmcv.ops.roi_align")
    if change == "hook":
        layer.register_forward_hook(lambda *_: None)
    elif change == "max":
        layer.pool_mode = "max"
    elif change == "pool":
        module.roi_layers[1] = importlib.import_module("mmcv.ops").RoIPool((2, 3))
    elif change == "function":
        monkeypatch.setattr(home, "roi_align", lambda *args: home.RoIAlignFunction.apply(*args))
    else:
        layer.sampling_ratio = 3
    events = events_of(lambda: module([torch.ones(1, 3, 9, 9)] * 4, random_rois(30, 1, 99)))
    assert "detops::multi_scale_roi_align" not in events
    assert "forward runs as stock, because" in detops_torch.explain(module)


@pytest.mark.parametrize(
    "options",
    [
        {"pos_iou_thr": 0.7, "neg_iou_thr": 0.3, "min_pos_iou": 0.3},
        {"pos_iou_thr": 0.5, "neg_iou_thr": 0.4, "min_pos_iou": 0},
        {"pos_iou_thr": 0.5, "neg_iou_thr": (0.1, 0.6), "match_low_quality": False},
        {"pos_iou_thr": 0.5, "neg_iou_thr": 1},
        {"pos_iou_thr": 0.5, "neg_iou_thr": 0.5, "ignore_iof_thr": 0.5},
    ],
)
def test_assigner(models, device, options):
    from mmengine.structures import InstanceData

    holder = torch.nn.Module()
    holder.assigners = [models.task_modules.MaxIoUAssigner(**options)]
    stock, ours = (module.assigners[0] for module in twins(holder))
    assert type(ours) is not type(stock)

    def check():
        # Whole numbers tie often. Some boxes are empty, inverted or far from all others.
        count = int(torch.randint(9, ()))
        targets, priors = (random_boxes(n, 12, (0.3, 9)).round().to(device) for n in (count, 300))
        targets[4:5] += 900
        priors[:9] = priors[:9, [2, 1, 0, 3]]
        targets, touching = touching_first(targets, priors)
        wanted = InstanceData(
            bboxes=targets, labels=torch.randint(5, (len(targets),), device=device)
        )
        found, ignored = InstanceData(priors=priors), InstanceData(bboxes=priors[20:22])
        actual = ours.assign(found, wanted, ignored)
        runs_as_stock = "ignore_iof_thr" in options
        expected = stock.assign(found, wanted if runs_as_stock else wanted[:touching], ignored)
        assert actual.num_gts == len(targets)
        for field in ("gt_inds", "max_overlaps", "labels"):
            assert_same(getattr(actual, field), getattr(expected, field))

    for_each_seed(check)


@pytest.mark.parametrize("threshold", [0.5, 0.1, 0, -1])
@pytest.mark.parametrize("rescale", [True, False])
@pytest.mark.parametrize("kind", ["FCNMaskHead", "HTCMaskHead"])
def test_pasting(models, device, threshold, rescale, kind):
    from mmengine import ConfigDict

    head = getattr(models.roi_heads, kind)(num_convs=0, num_classes=3, class_agnostic=not rescale)
    logits, labels = torch.randn(40, 3 if rescale else 1, 7, 7) * 3, torch.randint(3, (40,))
    boxes = random_boxes(40, 90, (0.5, 150)).clamp(0, 100)
    boxes[0, 2], boxes[1, 1], boxes[1, 3] = boxes[0, 0], 20.5, 20.5
    meta = {"scale_factor": (1.1, 1.25), "ori_shape": (90, 101)}
    outcomes = []
    for module in twins(head):
        given = [tensor.to(device, copy=True) for tensor in (logits, boxes, labels)]
        config = ConfigDict(mask_thr_binary=threshold)
        outcomes.append((module._predict_by_feat_single(*given, meta, config, rescale), given[1]))
    assert_same_masks(outcomes[1][0], outcomes[0][0])
    assert_same(outcomes[1][1], outcomes[0][1])


@pytest.mark.parametrize("weight", [None, (30,), (30, 4), (120,)])
@pytest.mark.parametrize("options", [{}, {"avg_factor": 7}, {"reduction_override": "none"}])
def test_focal_loss(models, weight, options):
    labels, weights = torch.randint(5, (30,)), weight and torch.rand(weight)
    stock, ours = (
        lambda logits, loss=loss: loss(logits, labels, weights, **options)
        for loss in twins(models.losses.FocalLoss(gamma=1.5, alpha=0.4, loss_weight=2))
    )
    assert_values_and_gradients_near(ours, stock, torch.randn(30, 4) * 3)


def test_explain_takes_a_head_that_has_dropped_layers_of_its_base(models):
    with detops_torch.install():
        assert "forward is overridden" in detops_torch.explain(models.CoarseMaskHead())
