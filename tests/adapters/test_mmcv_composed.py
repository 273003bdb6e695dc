"""mmcv's operators that have no CPU kernel there, against plain versions of their definitions."""

import importlib
import io

import pytest
import torch
from declarations import declarations_checked
from hosts import installed, needs
from shapely import Point, Polygon
from support import assert_same, output_of, random_rois, run_python
from torch.nn import functional
from torch.testing import assert_close

import detops_torch
from benchmarks import fallbacks

pytestmark = needs("mmcv")


@pytest.fixture(autouse=True)
def ops():
    with installed("mmcv"):
        yield importlib.import_module("mmcv.ops")


def assert_both_ways(device, ours, plain, *inputs):
    outcomes = []
    for function, kind in (ours, {"device": device}), (plain, {"dtype": torch.float64}):
        leaves = [tensor.detach().to(**kind).requires_grad_() for tensor in inputs]
        output = function(*leaves)
        grad = (torch.arange(output.numel()) % 7 - 2).to(output).view(output.shape)
        outcomes.append(
            [each.cpu().double() for each in (output, *torch.autograd.grad(output, leaves, grad))]
        )
    assert_close(*outcomes, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("options", [(5, 1, 2), (3, 2, 3), (1, 3, 1)], ids=str)
def test_carafe(ops, device, options):
    side, groups, scale = options
    maps, masks = torch.randn(2, 6, 4, 7), torch.randn(2, groups * side**2, 4 * scale, 7 * scale)
    with declarations_checked():
        assert_both_ways(
            device,
            ops.CARAFE(*options),
            lambda *both: fallbacks.carafe(*both, *options),
            maps,
            masks,
        )
    assert_close(ops.CARAFENaive(*options)(maps, masks), fallbacks.carafe(maps, masks, *options))


@pytest.mark.parametrize("ratio", [0, 2])
@pytest.mark.parametrize("has_offset", [False, True])
def test_deformable_roi_pooling(ops, device, ratio, has_offset):
    maps, rois = torch.randn(3, 4, 9, 11), random_rois(12, 2, 22)
    rois[0, 1:] = torch.tensor([-9, -7, 31, 25])
    layer, offset = (
        ops.DeformRoIPool((2, 3), 0.5, ratio, 0.2),
        torch.randn(12, 2, 2, 3) * has_offset,
    )
    with declarations_checked():
        assert_both_ways(
            device,
            lambda x, *shift: layer(x, rois.to(device), *shift),
            lambda x, shift=offset: fallbacks.deform_roi_pool(
                x, rois.double(), shift.double(), 0.5, ratio, 0.2
            ),
            *[maps, offset][: 1 + has_offset],
        )


def test_deformable_roi_pooling_of_no_boxes_and_of_bad_ones(ops):
    maps, offset = torch.randn(1, 4, 9, 11, requires_grad=True), torch.zeros(1, 2, 2, 2)
    layer = ops.DeformRoIPool(2)
    layer(maps, torch.zeros(0, 5), offset[:0]).sum().backward()
    assert not maps.grad.any() and not layer(maps, torch.tensor([[0.0, 3, 3, 3, 3]]), offset).any()
    for row, message in (
        ([1, 0, 0, 4, 4], "batch indices below 1, or -1, got 1"),
        ([0, 0, 0, 4, torch.nan], "finite"),
        ([0, 0, 0, 1e6, 1e6], "at most"),
    ):
        with pytest.raises(RuntimeError, match=message):
            layer(maps, torch.tensor([row]).float(), offset)


@pytest.mark.parametrize("width", range(8, 60, 3))
def test_deformable_roi_pooling_on_pixels_centres_takes_the_slope_after_them(ops, width):
    maps, offset = torch.randn(1, 1, 1, width), torch.zeros(2, 2, 1, width, requires_grad=True)
    rois = torch.tensor([[0.0, 0, 0, width, 1], [-1, 0, 0, 9, 9]])
    pooled = ops.deform_roi_pool(maps, rois, offset, (1, width), 1.0, 1, 1 / width)
    pooled.sum().backward()
    assert_close(
        offset.grad[0, 0, 0], functional.pad(maps.flatten().diff(), (0, 1)), rtol=0, atol=1e-4
    )
    assert not offset.grad[0, 1].any() and not pooled[1].any()


def test_masked_convolution_under_autocast_and_of_bad_input(ops):
    layer, maps, mask = (
        ops.MaskedConv2d(4, 3, 3, padding=1),
        torch.randn(1, 4, 5, 6),
        torch.ones(1, 5, 6),
    )
    with torch.autocast("cpu"):
        assert_close(layer(maps, mask), layer(maps).float(), rtol=0.03, atol=0.03)
    with pytest.raises(RuntimeError, match="input of 4 channels, got 2"):
        layer(maps[:, :2], mask)
    with pytest.raises(RuntimeError, match="mask within its output of 3 x 4"):
        ops.MaskedConv2d(4, 3, 3)(maps, mask)


@pytest.mark.parametrize("kernel", [(1, 1), (3, 3), (3, 5)])
@pytest.mark.parametrize("share", [0, 0.3, 1])
@torch.no_grad()
def test_masked_convolution(ops, device, kernel, share):
    layer = ops.MaskedConv2d(4, 5, kernel, padding=(kernel[0] // 2, kernel[1] // 2)).to(device)
    maps, mask = torch.randn(1, 4, 6, 7, device=device), torch.rand(1, 6, 7, device=device) < share
    assert_close(layer(maps, mask), layer(maps) * mask, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("gamma", [0.0, 0.5, 2.0])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_softmax_focal_loss(ops, device, gamma, is_weighted):
    labels, weight = (
        torch.randint(-1 if gamma >= 1 else 0, 5, (40,)),
        torch.rand(5) if is_weighted else torch.ones(5),
    )
    loss = ops.SoftmaxFocalLoss(gamma, 0.3, weight if is_weighted else None).to(device)
    assert_both_ways(
        device,
        lambda x: loss(x, labels.to(device)),
        lambda x: (fallbacks.softmax_focal_loss(x, labels, gamma, 0.3) * weight[labels]).mean(),
        3 * torch.randn(40, 5),
    )


def test_softmax_focal_loss_of_a_certain_row_and_of_a_bad_label(ops):
    logits = torch.tensor([[99.0, 0]], requires_grad=True)
    ops.softmax_focal_loss(logits, torch.tensor([0]), 0.5).backward()
    assert not logits.grad.any()
    with pytest.raises(RuntimeError, match="labels below the 2 classes, got 2"):
        ops.softmax_focal_loss(logits, torch.tensor([2]))


SYNCHRONISED = """
import torch
from mmcv.ops import SyncBatchNorm
torch.distributed.init_process_group("gloo")
torch.manual_seed(0)
rank = torch.distributed.get_rank()
maps, grad = torch.randn(4, 3, 5, 6) + 2, torch.randn(4, 3, 5, 6)
ours, whole = SyncBatchNorm(3), torch.nn.BatchNorm2d(3)
whole.load_state_dict(ours.state_dict())
own = slice(2 * rank, 2 * rank + 2)
output, expected = ours(maps.requires_grad_()[own]), whole(maps)
found = torch.autograd.grad(output, [maps, *ours.parameters()], grad[own])
wanted = torch.autograd.grad(expected, [maps, *whole.parameters()], grad)
torch.testing.assert_close(
    [output, found[0][own], 2 * found[1], 2 * found[2], ours.state_dict()],
    [expected[own], wanted[0][own], *wanted[1:], whole.state_dict()],
    rtol=1e-4,
    atol=1e-4,
)
print("agrees")
del ours, output
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow
def test_sync_batch_norm_of_two_processes_is_batch_norm_of_their_whole_batch(tmp_path):
    (tmp_path / "norm.py").write_text(SYNCHRONISED)
    launch = "-m detops_torch run -m torch.distributed.run --standalone --local-addr=127.0.0.1"
    process = run_python(
        *launch.split(), "--nproc-per-node=2", tmp_path / "norm.py", GLOO_SOCKET_IFNAME="lo"
    )
    assert output_of(process).count("agrees") == 2


def cuboids(count):
    return torch.cat(
        [6 * torch.rand(count, 3), 1 + 3 * torch.rand(count, 3), 3 * torch.randn(count, 1)], 1
    )


def outline(box, turns=True):
    x, y, _, width, length, _, angle = box.tolist()
    turn = torch.polar(torch.tensor(1.0), torch.tensor(angle * turns)).item()
    corners = (
        complex(x, y) + turn * complex(i * width, j * length) / 2
        for i, j in ((1, 1), (-1, 1), (-1, -1), (1, -1))
    )
    return Polygon([(corner.real, corner.imag) for corner in corners])


def test_overlaps_of_boxes_that_turn_about_z(ops, device):
    first, second = cuboids(9), cuboids(7)
    areas = torch.tensor([[(outline(a) & outline(b)).area for b in second] for a in first])
    assert_close(
        ops.boxes_overlap_bev(first.to(device), second.to(device)).cpu(),
        areas,
        rtol=1e-4,
        atol=1e-4,
    )
    assert_close(ops.boxes_iou3d(first, first).diagonal(), torch.ones(9))
    assert ops.boxes_iou3d(first[:0], second).shape == (0, 7)


@pytest.mark.parametrize("name", ["nms3d", "nms3d_normal"])
@pytest.mark.parametrize("count", [0, 40])
def test_suppression_of_those(ops, device, name, count):
    boxes, scores, kept = cuboids(count), torch.rand(count), []
    shapes = [outline(box, name == "nms3d") for box in boxes]
    for i in scores.argsort(descending=True).tolist():
        kept += [i] * all(
            (shapes[i] & shapes[k]).area <= 0.2 * (shapes[i] | shapes[k]).area for k in kept
        )
    assert getattr(ops, name)(boxes.to(device), scores.to(device), 0.2).tolist() == kept


def test_the_overlap_of_quadrilaterals_that_are_no_rectangles(ops):
    if hasattr(importlib.import_module("mmcv._ext"), "__file__"):
        pytest.skip("this mmcv is compiled")
    quads = torch.tensor([[0.0, 0, 9, 1, 6, 5, 1, 3], [2, 2, 8, 0, 9, 9, 3, 4]])
    first, second = (Polygon(quad.view(4, 2).tolist()) for quad in quads)
    expected = (first & second).area / (first | second).area
    assert ops.box_iou_quadri(quads, quads)[0, 1] == pytest.approx(expected)


def test_points_in_polygons(ops, device):
    shapes, points = (
        [outline(box) for box in cuboids(6)] + [Polygon([(0, 0), (6, 0), (2, 2), (0, 6)])],
        6 * torch.rand(200, 2),
    )
    corners = torch.tensor([shape.exterior.coords[:4] for shape in shapes]).flatten(1)
    expected = torch.tensor(
        [[shape.contains(Point(point.tolist())) for shape in shapes] for point in points]
    )
    assert_same(
        ops.points_in_polygons(points.to(device), corners.to(device)).cpu(), expected.float()
    )


@pytest.mark.filterwarnings("ignore::torch.jit.TracerWarning")
def test_a_trace_saves_and_takes_other_sizes(ops):
    if hasattr(importlib.import_module("mmcv._ext"), "__file__"):
        pytest.skip("this mmcv is compiled")

    class Head(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.pool = ops.RoIAlign(2, 0.5)

        def forward(self, maps, boxes, scores):
            kept = functional.pad(ops.nms(boxes, scores, 0.3)[0][:, :4], (1, 0))
            return self.pool(maps, kept)

    def inputs(count, side):
        return (
            torch.randn(1, 4, side, side + 1),
            random_rois(count, 1, 2 * side)[:, 1:],
            torch.rand(count),
        )

    head, others = Head(), inputs(30, 12)
    archive = detops_torch.jit.trace(head, inputs(9, 8)).save_to_buffer()
    assert_close(detops_torch.jit.load(io.BytesIO(archive))(*others), head(*others))
