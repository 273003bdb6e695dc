"""Draws docs/images/sampling.png: the pixels that each convention reads for one box."""

from collections.abc import Callable
from pathlib import Path

import torch
from matplotlib import patches, pyplot
from torch import Tensor

import detops_torch as ops

SIDE = 8
BOX = torch.tensor([[0, 1.4, 1.4, 6.4, 6.4]])
FRACTIONS = BOX / SIDE
COLOURS = torch.tensor([[0.0, 0.45, 0.7], [0.9, 0.6, 0.0], [0.0, 0.6, 0.45], [0.8, 0.2, 0.5]])


def crop(maps: Tensor) -> Tensor:
    return ops.crop_and_resize(maps.movedim(1, 3), FRACTIONS[:, 1:], BOX[:, 0].int(), 2).movedim(
        3, 1
    )


CONVENTIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "roi_align\naligned=True": lambda maps: ops.roi_align(maps, BOX, 2, 1.0, 2, True),
    "roi_align\naligned=False": lambda maps: ops.roi_align(maps, BOX, 2, 1.0, 2),
    "roi_align_normalized": lambda maps: ops.roi_align_normalized(maps, FRACTIONS, 2, 1.0, 2),
    "crop_and_resize": crop,
    "roi_pool,\nroi_pool_nhwc": lambda maps: ops.roi_pool(maps, BOX, 2),
    "roi_pool_normalized": lambda maps: ops.roi_pool_normalized(maps, FRACTIONS, 2),
}


def main() -> None:
    # With a channel for each pixel, a bin's channels are its weights.
    probes = torch.eye(SIDE * SIDE).view(1, -1, SIDE, SIDE)
    figure, panels = pyplot.subplots(1, len(CONVENTIONS), figsize=(12, 2.6), layout="constrained")
    _, left, top, right, bottom = BOX[0].tolist()
    for panel, (title, pool) in zip(panels, CONVENTIONS.items()):
        weights = pool(probes).reshape(SIDE, SIDE, 4)
        ink = 0.8 * weights / weights.max()
        panel.imshow((1 - ink[..., None] * (1 - COLOURS)).prod(2), extent=(0, SIDE, SIDE, 0))
        panel.add_patch(
            patches.Rectangle((left, top), right - left, bottom - top, fill=False, lw=2)
        )
        panel.set(title=title, xticks=range(SIDE + 1), yticks=range(SIDE + 1))
        panel.grid(color="grey", linewidth=0.4)
    figure.savefig(Path(__file__).parents[1] / "docs" / "images" / "sampling.png", dpi=90)


if __name__ == "__main__":
    main()
