import copy
import pickle
import threading

import pytest
import torch
from detectors import FAMILIES, assert_same_detections, detector, pictures
from support import libraries_run_by, saved_bytes
from torch import nn
from torchvision.models.detection import roi_heads
from torchvision.models.detection.anchor_utils import AnchorGenerator
from torchvision.ops import MultiScaleRoIAlign, RoIPool

import detops_torch
from detops_torch import convert, explain, revert

FUSED_HEADS = "roi_heads.box_head", "roi_heads.mask_head.0", "roi_heads.mask_predictor"


def converted_names(model):
    return {name for name, module in model.named_modules() if "detops" in type(module).__module__}


@pytest.mark.parametrize(
    "skip, left",
    [
        (
            ["roi_heads"],
            {"roi_heads", "roi_heads.box_roi_pool", "roi_heads.mask_roi_pool", *FUSED_HEADS},
        ),
        ("rpn.anchor_generator", {"rpn.anchor_generator"}),
        ((AnchorGenerator, "transform"), {"rpn.anchor_generator", "transform"}),
        (MultiScaleRoIAlign, {"roi_heads.box_roi_pool", "roi_heads.mask_roi_pool"}),
        ((nn.MaxPool2d,), set()),
    ],
)
def test_skip(skip, left):
    stock, model, images = detector("mask_rcnn"), convert(detector("mask_rcnn"), skip), pictures()
    assert converted_names(convert(detector("mask_rcnn"))) - converted_names(model) == left
    assert_same_detections(model(images), stock(images))
    skipped = {line.split()[0] for line in explain(model).splitlines() if "skipped" in line}
    assert skipped == left


def test_skip_covers_every_name_of_a_shared_module():
    pool = RoIPool(2, 1)
    assert type(convert(nn.Sequential(pool, pool), skip=["1"])[0]) is RoIPool


def test_a_wrong_skip_changes_nothing():
    model = detector("ssd")
    with pytest.raises(ValueError, match="'backbon'"):
        convert(model, skip=["backbon"])
    with pytest.raises(TypeError, match="names and classes, got a Backbone"):
        convert(model, skip=[model.backbone])
    assert converted_names(model) == set()


@pytest.mark.parametrize("family", FAMILIES)
def test_revert(family):
    stock, model, images = detector(family), convert(detector(family)), pictures()
    model(images)
    assert revert(model) is model and b"detops" not in pickle.dumps(model)
    for ours, theirs in zip(model.modules(), stock.modules()):
        assert type(ours) is type(theirs) and vars(ours).keys() == vars(theirs).keys()
    torch.testing.assert_close(model(images), stock(images), rtol=0, atol=0)
    assert libraries_run_by(lambda: convert(model)(images)) == {"detops"}


def test_a_wrapper_survives_revert():
    pool, inputs = convert(RoIPool(2, 1)), (torch.randn(1, 1, 4, 4), torch.zeros(1, 5))
    inner = pool.forward
    pool.forward = lambda *inputs: -inner(*inputs)
    assert torch.equal(revert(pool)(*inputs), -RoIPool(2, 1)(*inputs))


def test_revert_names_what_has_no_stock_form():
    model = nn.Sequential(
        detops_torch.MultiScaleRoIAlign(["0"], 2, 2, aligned=True),
        detops_torch.MultiScaleRoIAlign(["0"], 2, 2, spatial_scales=[0.3]),
        detops_torch.RoIAlign(2),
        detops_torch.MaxPool2d(2),
    )
    with pytest.warns(UserWarning, match=r"need detops: 0 \(Multi\w+\), 1 \S+, 2 \(RoIAlign\)$"):
        revert(model)
    assert converted_names(model) == {"0", "1", "2"}


def test_explain():
    class Heads(roi_heads.RoIHeads):
        pass

    model = detector("faster_rcnn")
    model.roi_heads.__class__, model.rpn.box_similarity = Heads, torch.cdist
    with pytest.warns(UserWarning, match=r"rpn.box_similarity, roi_heads \(Heads\)"):
        convert(model, skip=["rpn.anchor_generator"])
    fused = "(Conv2dNormActivation)", "(FeaturePyramidNetwork)", "(RPNHead)", "(TwoMLPHead)"
    lines = explain(model).splitlines()
    assert all(line.endswith("runs on detops") for line in lines if any(k in line for k in fused))
    assert [line for line in lines if not any(kind in line for kind in fused)] == [
        "transform (GeneralizedRCNNTransform): runs on detops",
        "rpn (RegionProposalNetwork): runs on detops, but",
        "    assign_targets_to_anchors runs as stock, because rpn.box_similarity is your own",
        "rpn.anchor_generator (AnchorGenerator): not converted: it was skipped, or convert() has "
        "not seen it",
        "roi_heads (Heads): not converted: it is your own subclass; "
        "derive it from detops_torch.models.roi_heads.RoIHeads instead",
        "roi_heads.box_roi_pool (MultiScaleRoIAlign): runs on detops",
    ]
    assert explain(nn.Linear(1, 1)) == "Linear has nothing that detops can convert"


@pytest.mark.parametrize("family", FAMILIES)
def test_a_converted_model_pickles_as_stock_and_copies_as_converted(family):
    stock, model, images = detector(family), convert(detector(family)), pictures()
    model(images)
    saved = pickle.dumps(model)
    assert saved_bytes(convert(detector(family))) == saved_bytes(stock)
    torch.testing.assert_close(pickle.loads(saved)(images), stock(images), rtol=0, atol=0)
    for twin in (copy.deepcopy(model), copy.copy(model)):
        assert converted_names(twin) == converted_names(model) != set()
    assert next(copy.deepcopy(model).parameters()) is not next(model.parameters())


def test_torchs_own_layers_keep_their_class():
    assert all(
        type(ours) is type(theirs) or type(theirs).__module__.startswith("torchvision")
        for ours, theirs in zip(convert(detector("ssd")).modules(), detector("ssd").modules())
    )


@pytest.mark.parametrize("switch", ["convert", "install"])
@torch.no_grad()
def test_switching_while_another_thread_predicts(switch):
    model, images, found = detector("mask_rcnn"), pictures(), []
    expected = model(images)
    thread = threading.Thread(target=lambda: found.extend(model(images) for _ in range(20)))
    thread.start()
    while thread.is_alive():
        if switch == "convert":
            revert(convert(model))
        else:
            detops_torch.install()
            detops_torch.uninstall()
    assert len(found) == 20
    for detections in found:
        assert_same_detections(detections, expected)
