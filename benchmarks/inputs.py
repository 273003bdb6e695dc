"""Seeded inputs with the statistics of real detectors.

Boxes cluster around objects: uniform ones hardly overlap, which flatters some algorithms.
"""

import torch
from torch import Tensor

HEIGHT, WIDTH = 800, 1088


def generator(seed: int = 0) -> torch.Generator:
    return torch.Generator().manual_seed(seed)


def uniform(*shape: int) -> Tensor:
    return torch.rand(shape, generator=generator())


def features(stride: int, channels: int = 256, seed: int = 0) -> Tensor:
    return torch.randn(1, channels, HEIGHT // stride, WIDTH // stride, generator=generator(seed))


def detections(
    count: int,
    objects: int,
    sides: tuple[float, float] = (24, 400),
    jitter: float = 0.15,
    image: tuple[int, int] = (WIDTH, HEIGHT),
) -> tuple[Tensor, Tensor]:
    """Noisy xyxy guesses at objects whose sides are log-uniform, and distinct scores."""
    random = generator()

    def noise(rows: int, spread: float) -> Tensor:
        return spread * torch.randn(rows, 2, generator=random)

    limit = torch.tensor(image, dtype=torch.float32)
    smallest, largest = sides
    positions = limit * torch.rand(objects, 2, generator=random)
    scales = smallest * (largest / smallest) ** torch.rand(objects, 1, generator=random)
    shapes = scales * noise(objects, 0.3).exp()

    target = torch.randint(objects, (count,), generator=random)
    extent = shapes[target] * noise(count, jitter).exp()
    middle = positions[target] + extent * noise(count, jitter)
    top_left = torch.minimum((middle - extent / 2).relu(), limit - 2)
    bottom_right = torch.maximum(torch.minimum(middle + extent / 2, limit), top_left + 1)
    ranks = torch.randperm(count, generator=random)
    return torch.hstack([top_left, bottom_right]), (ranks + 1) / (count + 1)


def proposals(count: int, sides: tuple[float, float] = (24, 400)) -> Tensor:
    """[count, 5] rows on image 0, about ten to an object."""
    boxes, _ = detections(count, max(count // 10, 1), sides, jitter=0.25)
    return torch.nn.functional.pad(boxes, (1, 0))


def aerial_detections(count: int = 100_000) -> tuple[Tensor, Tensor]:
    side = int(32 * count**0.5)
    return detections(count, max(count // 10, 1), (12, 60), image=(side, side))


def ellipses(count: int, height: int = 480, width: int = 640) -> Tensor:
    """Instance masks, about seven to an object."""
    sides = height / 20, height * 5 / 8
    boxes = detections(count, max(count * 15 // 100, 1), sides, image=(width, height))[0]
    low, high = boxes.view(-1, 2, 2).unbind(1)
    across, down = (
        (2 * torch.arange(size) - (low + high)[:, [i]]) / (high - low)[:, [i]]
        for i, size in enumerate((width, height))
    )
    return across.square()[:, None] < 1 - down.square()[..., None]


def at_random_angles(boxes: Tensor) -> Tensor:
    """Replaces the last four columns, xyxy, with cxcywhr."""
    lead, low, high = boxes.tensor_split([-4, -2], 1)
    degrees = 180 * torch.rand(len(boxes), 1, generator=generator(1)) - 90
    return torch.hstack([lead, (low + high) / 2, high - low, degrees])
