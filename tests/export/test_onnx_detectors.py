"""Whole detectors in ONNX, by the recipe in docs/export.md and by the older exporter."""

import pytest
import torch
from detectors import (
    AWKWARD_SIZES,
    FAMILIES,
    Flattened,
    Resizing,
    detector,
    limit_detections,
    pictures,
)
from onnx_support import exported, proto_of, runner
from support import extended

from detops_torch import convert, jit

pytestmark = pytest.mark.slow
ANY_SIZE = dict.fromkeys((1, 2), torch.export.Dim.DYNAMIC)


@pytest.mark.parametrize(
    "family, most",
    [
        *((f, 12) if f in ("mask_rcnn", "fcos", "ssd") else extended(f, 12) for f in FAMILIES),
        extended("mask_rcnn", 0),
    ],
)
def test_any_image_size(family, most):
    model, images = (
        Flattened(limit_detections(convert(detector(family)), most)),
        pictures((100, 140)),
    )
    names = sorted(model.model(images)[0])
    options = {"input_names": ["image"], "output_names": names, "dynamic_shapes": ((ANY_SIZE,),)}
    check = exported(model, tuple(images), **options)
    assert [output.name for output in check.proto.graph.output] == names
    for size in ((100, 140), (150, 101), (64, 200), (49, 49)):
        check(*pictures(size))


@pytest.mark.extended
def test_a_batch_is_a_fixed_number_of_images_of_any_sizes():
    model, images = Flattened(convert(detector("fcos"))), pictures((100, 140), (120, 90))
    check = exported(model, tuple(images), dynamic_shapes=((ANY_SIZE, ANY_SIZE),))
    check(*pictures((150, 101), (64, 200)))
    check(*pictures((70, 70), (70, 70)))


def test_resizing_rounds_as_eager_mode_does():
    model = convert(Resizing())
    run = runner(proto_of(model, (torch.empty(1, 50, 70),), dynamic_shapes=(ANY_SIZE,)))
    images = [torch.zeros(1, *size) for size in AWKWARD_SIZES]
    expected = [Resizing()(image).shape for image in images]
    assert any(799 in shape for shape in expected)
    assert [run(image)[0].shape for image in images] == expected


@pytest.mark.parametrize("family", FAMILIES)
def test_older_exporter_writes_the_stock_graph(family):
    images = tuple(pictures((100, 140)))
    options = {"opset_version": 11, "input_names": ["image"], "dynamic_axes": {"image": [1, 2]}}
    stock = proto_of(Flattened(detector(family)), images, dynamo=False, **options)
    check = exported(Flattened(convert(detector(family))), images, dynamo=False, **options)
    check(*pictures((96, 128)))
    kinds = [[node.op_type for node in proto.graph.node] for proto in (check.proto, stock)]
    assert kinds[0] == kinds[1]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("opset", [11, 17])
def test_older_exporter_takes_a_traced_detector(opset):
    model, images = Flattened(convert(detector("mask_rcnn"))).eval(), tuple(pictures((100, 140)))
    exported(jit.trace(model, images), images, dynamo=False, opset_version=opset)(*images)
