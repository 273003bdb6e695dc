"""torch.export, torch.compile, AOTInductor and torch.func, against eager results."""

import io

import pytest
import torch
from detectors import (
    EXPORTED_FAMILIES,
    assert_same_detections,
    detector,
    limit_detections,
    pictures,
)
from samples import (
    NAMES,
    Calls,
    all_samples,
    inputs_of,
    leaves,
    names_where,
    results_and_gradients,
    varying_axes,
)
from support import extended, random_boxes
from torch.testing import assert_close
from torch.utils._pytree import tree_map

from detops_torch import convert, nms, roi_align

DIFFERENTIABLE = names_where(lambda sample: sample.differentiable)


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def reloaded(program):
    archive = io.BytesIO()
    torch.export.save(program, archive)
    return torch.export.load(archive).module()


@pytest.mark.parametrize("name", NAMES)
def test_operator_exports_with_dynamic_sizes(name):
    first, second = ([all_samples("cpu", count=n, side=s)[name]] for n, s in ((7, 10), (11, 16)))
    dynamic = varying_axes(first, second)
    program = torch.export.export(Calls(first), inputs_of(first), dynamic_shapes=dynamic)
    assert_close(reloaded(program)(*inputs_of(second)), Calls(second)(*inputs_of(second)))


@pytest.mark.parametrize("name, axes", [("nms", [0, 0]), ("ps_roi_pool", [1, 0])])
def test_sizes_that_must_agree_may_have_names_of_their_own(name, axes):
    samples = [all_samples("cpu")[name]]
    sizes = [tensor.size(axis) for tensor, axis in zip(inputs_of(samples), axes)]
    dynamic = tuple({axes[i]: torch.export.Dim(f"n{i}", min=sizes[i])} for i in range(2))
    program = torch.export.export(Calls(samples), inputs_of(samples), dynamic_shapes=(dynamic,))
    assert_close(program.module()(*inputs_of(samples)), Calls(samples)(*inputs_of(samples)))


@pytest.mark.parametrize("most", [0, 1, 12])
@pytest.mark.parametrize("family", EXPORTED_FAMILIES)
@torch.no_grad()
def test_detector_exports(family, most):
    model = limit_detections(convert(detector(family)), most)
    exported, images = reloaded(torch.export.export(model, (pictures(),))), pictures()
    assert len(model(images)[0]["boxes"]) == most
    assert_same_detections(exported(images), model(images))


@pytest.mark.parametrize("family", EXPORTED_FAMILIES)
@torch.no_grad()
def test_detector_exports_with_dynamic_image_size(family):
    model, dynamic = convert(detector(family)), dict.fromkeys((1, 2), torch.export.Dim.DYNAMIC)
    program = torch.export.export(model, (pictures((100, 140)),), dynamic_shapes=([dynamic],))
    exported = reloaded(program)
    for size in ((100, 140), (150, 101), (64, 200)):
        images = pictures(size)
        assert_same_detections(exported(images), model(images))


@pytest.mark.parametrize("most", [0, 1, 12])
@pytest.mark.parametrize("family", EXPORTED_FAMILIES)
@torch.no_grad()
def test_detector_compiles_to_one_graph(family, most):
    model, images = limit_detections(convert(detector(family)), most), pictures((96, 128))
    compiled = torch.compile(model, fullgraph=True, backend="aot_eager")
    assert_same_detections(compiled(images), model(images))


@pytest.mark.slow
@pytest.mark.extended
@pytest.mark.parametrize("family", ["mask_rcnn", "retinanet"])
@torch.no_grad()
def test_detector_under_inductor(family):
    model, images = convert(detector(family)), pictures((96, 128))
    assert_same_detections(torch.compile(model, fullgraph=True)(images), model(images))


@pytest.mark.slow
@pytest.mark.parametrize("name", NAMES)
def test_operator_under_inductor(device, name):
    sample = all_samples(device)[name]
    compiled = torch.compile(sample.call, fullgraph=True)
    assert_close(results_and_gradients(sample, compiled), results_and_gradients(sample))


@pytest.mark.slow
@pytest.mark.extended
def test_aot_inductor(tmp_path):
    samples = [all_samples("cpu")[name] for name in ("roi_align", "max_pool", "batched_nms")]
    program = torch.export.export(Calls(samples), inputs_of(samples))
    package = torch._inductor.aoti_compile_and_package(
        program, package_path=str(tmp_path / "m.pt2")
    )
    results = torch._inductor.aoti_load_package(package)(*inputs_of(samples))
    assert_close(results, Calls(samples)(*inputs_of(samples)))


@pytest.mark.slow
@pytest.mark.parametrize("route", ["compile", extended("ahead of time")])
@torch.no_grad()
def test_inductor_convolves_the_boxes_that_nms_keeps(route, tmp_path):
    class Head(torch.nn.Conv2d):
        def forward(self, maps, boxes, scores):
            return super().forward(roi_align(maps, [boxes[nms(boxes, scores, 0.5)]], 7))

    model, inputs = Head(8, 8, 3), (torch.randn(1, 8, 32, 32), random_boxes(20, 32), torch.rand(20))
    if route == "compile":
        compiled = torch.compile(model, fullgraph=True)
    else:
        program, path = torch.export.export(model, inputs), str(tmp_path / "head.pt2")
        package = torch._inductor.aoti_compile_and_package(program, package_path=path)
        compiled = torch._inductor.aoti_load_package(package)
    assert_close(compiled(*inputs), model(*inputs))


@pytest.mark.parametrize("name", DIFFERENTIABLE)
def test_grad_and_vmap(device, name):
    sample = all_samples(device)[name]

    def loss(first):
        return leaves(sample.call(first, *sample.tensors[1:]))[0].square().sum()

    inputs = [sample.tensors[0], tree_map(lambda tensor: tensor * 0.9, sample.tensors[0])]
    batch = tree_map(lambda *tensors: torch.stack(tensors, -1), *inputs)
    gradients = torch.func.vmap(torch.func.grad(loss), in_dims=-1)(batch)
    assert_close(torch.func.vmap(loss, in_dims=-1)(batch), torch.stack([*map(loss, inputs)]))
    for i, first in enumerate(inputs):
        first = tree_map(lambda tensor: tensor.clone().requires_grad_(), first)
        expected = torch.autograd.grad(loss(first), leaves(first))
        assert_close(leaves(torch.func.grad(loss)(first)), expected)
        assert_close([gradient[i] for gradient in leaves(gradients)], expected)


@pytest.mark.parametrize("name", [name for name in NAMES if name not in DIFFERENTIABLE])
def test_no_gradient_and_vmap_where_shapes_are_static(name):
    sample = all_samples("cpu")[name]
    first, *rest = sample.tensors
    first.requires_grad_(first.is_floating_point())
    assert not any(r.requires_grad for r in leaves(sample.call(first, *rest)))
    inputs = first.detach(), first.detach() * 0.9 if first.is_floating_point() else ~first
    mapped = torch.func.vmap(lambda x: sample.call(x, *rest))
    if sample.data_dependent:
        # Of equal boxes one is kept, and of boxes without area all are.
        inputs = first.detach()[..., :1, :].expand_as(first), torch.zeros_like(first)
        with pytest.raises(RuntimeError):
            mapped(torch.stack([inputs[0], inputs[0] * 0]))
        return
    expected = tree_map(lambda *parts: torch.stack(parts), *(sample.call(x, *rest) for x in inputs))
    assert_close(mapped(torch.stack(inputs)), expected)
