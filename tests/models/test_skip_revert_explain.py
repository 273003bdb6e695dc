import pickle

import pytest
import torch
from detectors import FAMILIES, assert_same_detections, detector, pictures
from support import libraries_run_by
from torch import nn
from torchvision.models.detection import roi_heads
from torchvision.ops import MultiScaleRoIAlign

import detops_torch
from detops_torch import convert, explain, revert


def converted_names(model):
    return {name for name, module in model.named_modules() if "detops" in type(module).__module__}


@pytest.mark.parametrize(
    "skip, left",
    [
        (["roi_heads"], {"roi_heads", "roi_heads.box_roi_pool", "roi_heads.mask_roi_pool"}),
        ("rpn.anchor_generator", {"rpn.anchor_generator"}),
        ((nn.MaxPool2d, "transform"), {"backbone.fine.2", "transform"}),
        (MultiScaleRoIAlign, {"roi_heads.box_roi_pool", "roi_heads.mask_roi_pool"}),
        ([nn.Sequential], {"backbone.fine.2"}),
    ],
)
def test_skip(skip, left):
    stock, model, images = detector("mask_rcnn"), convert(detector("mask_rcnn"), skip), pictures()
    assert converted_names(convert(detector("mask_rcnn"))) - converted_names(model) == left
    assert_same_detections(model(images), stock(images))
    skipped = {line.split()[0] for line in explain(model).splitlines() if "skipped" in line}
    assert skipped == left


def test_skip_covers_every_name_of_a_shared_module():
    pool = nn.MaxPool2d(2)
    assert type(convert(nn.Sequential(pool, pool), skip=["1"])[0]) is nn.MaxPool2d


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
    pool, maps = convert(nn.MaxPool2d(2)), torch.randn(1, 1, 4, 4)
    inner = pool.forward
    pool.forward = lambda x: -inner(x)
    assert torch.equal(revert(pool)(maps), -nn.MaxPool2d(2)(maps))


def test_revert_names_what_has_no_stock_form():
    model = nn.Sequential(
        detops_torch.MultiScaleRoIAlign(["0"], 2, 2, aligned=True),
        detops_torch.MultiScaleRoIAlign(["0"], 2, 2, spatial_scales=[0.3]),
        detops_torch.RoIAlign(2),
        detops_torch.MultiScaleRoIAlign(["0"], 2, 2),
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
        convert(model, skip=[nn.MaxPool2d])
    assert explain(model).splitlines() == [
        "transform (GeneralizedRCNNTransform): runs on detops",
        "backbone.fine.2 (MaxPool2d): not converted: it was skipped, or convert() has not seen it",
        "rpn (RegionProposalNetwork): runs on detops, but",
        "    assign_targets_to_anchors runs as stock, because rpn.box_similarity is your own",
        "rpn.anchor_generator (AnchorGenerator): runs on detops",
        "roi_heads (Heads): not converted: it is your own subclass; "
        "derive it from detops_torch.models.roi_heads.RoIHeads instead",
        "roi_heads.box_roi_pool (MultiScaleRoIAlign): runs on detops",
    ]
    assert explain(nn.Linear(1, 1)) == "Linear has nothing that detops can convert"
