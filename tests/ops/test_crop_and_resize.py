import pytest
import references
import torch
from support import FLOATS, NAN, assert_near, assert_same, assert_values_and_gradients_near

from detops_torch import crop_and_resize


def random_crops(count, batch):
    """Some flipped, and some across the border."""
    return torch.rand(count, 4, dtype=torch.float64) * 1.4 - 0.2, torch.randint(batch, (count,))


@pytest.mark.parametrize("channels, size", [(1, (1, 4)), (3, (19, 17)), (36, (5, 1))])
@pytest.mark.parametrize("method", ["bilinear", "nearest"])
@pytest.mark.parametrize("planar", [False, True])
@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_matches_the_contract(device, dtype, planar, method, channels, size):
    image = torch.randn(2, channels, 11, 13).to(device, dtype).permute(0, 2, 3, 1)
    boxes, indices = random_crops(11, 2)
    assert_values_and_gradients_near(
        lambda x: crop_and_resize(x, boxes.to(device), indices.to(device), size, method, -7.0),
        lambda x: references.crop_and_resize(x, boxes, indices, size, method, -7.0),
        image if planar else image.contiguous(),
    )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int8, torch.int32], ids=str)
def test_integer_photographs(device, dtype):
    image = torch.randint(128, (2, 30, 40, 3), dtype=dtype)
    boxes, indices = random_crops(9, 2)
    crops = crop_and_resize(image.to(device), boxes.to(device), indices.to(device), 21)
    assert crops.dtype == torch.float32 and crops.is_contiguous()
    assert_near(crops, references.crop_and_resize(image, boxes, indices, (21, 21), "bilinear", 0.0))


@pytest.mark.parametrize("size", [(4, 3), (1, 2)])
@pytest.mark.parametrize("method", ["bilinear", "nearest"])
def test_box_gradient(device, method, size):
    image, (boxes, indices) = torch.randn(2, 6, 7, 3, dtype=torch.float64), random_crops(9, 2)
    assert_values_and_gradients_near(
        lambda b: crop_and_resize(image.to(device), b, indices.to(device), size, method),
        lambda b: references.crop_and_resize(image, b, indices, size, method, 0.0),
        boxes.to(device),
    )


def test_whole_image_keeps_its_edge(device):
    whole, first = torch.tensor([[0.0, 0, 1, 1]], device=device), torch.tensor([0], device=device)
    assert (crop_and_resize(torch.ones(1, 8, 8, 1, device=device), whole, first, 14) == 1).all()


def test_odd_boxes_get_no_gradient(device):
    image = torch.randn(1, 4, 4, 1, device=device, requires_grad=True)
    boxes = [[0, 0, NAN, 1], [0, 0, 1, 1], [0, 0, 1, 1], [2, 2, 1e30, 1e30]]
    boxes = torch.tensor(boxes, device=device, requires_grad=True)
    crops = crop_and_resize(
        image, boxes, torch.tensor([0, 1, -1, 0], device=device), 2, "bilinear", 5
    )
    assert_same(crops.flatten(1), torch.tensor([NAN, 0, 0, 5])[:, None].expand(4, 4))
    crops.backward(torch.ones_like(crops))
    assert not image.grad.any() and not boxes.grad.any()


@pytest.mark.parametrize(
    "change, words",
    [
        ({"image": torch.ones(4, 4, 1)}, r"image of shape \[N, H, W, C\]"),
        ({"box_indices": torch.zeros(1)}, "box_indices of an integer dtype"),
        ({"box_indices": torch.tensor([0, 0])}, r"box_indices of shape \[1\]"),
        ({"crop_size": (2, 0)}, "crop_size from 1"),
        ({"method": "cubic"}, "'bilinear', 'nearest', got 'cubic'"),
    ],
)
def test_bad_arguments(change, words):
    arguments = {"image": torch.ones(1, 4, 4, 1), "boxes": torch.zeros(1, 4), "crop_size": 2}
    with pytest.raises(RuntimeError, match=words):
        crop_and_resize(**arguments | {"box_indices": torch.tensor([0])} | change)


def test_gradient_of_no_boxes_without_columns():
    boxes = torch.tensor([], requires_grad=True)
    crop_and_resize(torch.ones(1, 3, 3, 1), boxes, torch.tensor([]).long(), 2).sum().backward()
    assert boxes.grad.shape == (0,)
