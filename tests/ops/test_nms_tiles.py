"""Scenes large enough for the CPU to cut them into tiles. See Note [Tiles]."""

import random

import pytest
import torch
import torchvision.ops as tv
from support import (
    NAN,
    assert_same,
    for_each_seed,
    not_emulated,
    random_boxes,
    routes_of,
    threads,
    turned,
)

from detops_torch import nms, nms_rotated

pytestmark = not_emulated


def scene(name, count):
    side = int(count**0.5)
    boxes = random_boxes(count, side * random.choice([4, 12, 30]), (8, 40))
    if name == "on a lattice":  # so that edges lie on the borders of tiles
        return (boxes / 8).round()
    if name == "chains":  # along which an open verdict travels far from its border
        index = torch.arange(count)
        corners = torch.stack([index % 1000 * 2.0, index // 1000 * 20.0], 1)
        return torch.cat([corners, corners + 10], 1)
    if name == "a pile on the borders":
        boxes[::12] = random_boxes(len(boxes[::12]), 3, (8, 40)) + boxes.median()
    if name == "giants":
        boxes[::6] = random_boxes(len(boxes[::6]), side, (1e5, 1e7))
    if name == "odd boxes":
        boxes[::50] *= 1e-22
        boxes[1::50] *= 1e16
        boxes[2::50, 1] = NAN
        boxes[3::50] = boxes[3::50].flip(1)
    return boxes


SCENES = ["scattered", "on a lattice", "chains", "a pile on the borders", "giants", "odd boxes"]


def scores_of(name, count):
    return -torch.arange(float(count)) if name == "chains" else torch.rand(count).round(decimals=3)


@pytest.mark.parametrize("name", SCENES[:-1])
def test_matches_torchvision(name):
    random.seed(0)
    boxes, scores = scene(name, 17_000), scores_of(name, 17_000)
    with threads(3):
        assert_same(nms(boxes, scores, 0.3), tv.nms(boxes, scores, 0.3))
        assert routes_of(lambda: nms(boxes, scores, 0.3)) == {"tiles"}


def check_against_one_thread(name, count):
    """On one thread, only still larger scenes are tiled."""
    boxes, scores = scene(name, count), scores_of(name, count)
    boxes = boxes.to(random.choice([torch.float32, torch.float64]))
    function, boxes = (nms_rotated, turned(boxes)) if random.random() < 0.2 else (nms, boxes)
    threshold, limit = random.choice([0, 0.3, 0.5, 0.9]), random.choice([None, count // 3])
    with threads(1):
        expected = function(boxes, scores, threshold)[:limit]
    with threads(random.randint(2, 5)):
        assert_same(function(boxes, scores, threshold, max_output=limit), expected)


def test_tiled_properties():
    for_each_seed(lambda: check_against_one_thread(random.choice(SCENES), 17_000))


@pytest.mark.parametrize("name", SCENES)
def test_many_tiles(name):
    random.seed(1)
    check_against_one_thread(name, 100_000)


@pytest.mark.parametrize("name", SCENES)
def test_the_scenes_do_reach_the_tiles(name):
    random.seed(1)
    boxes, scores = scene(name, 100_000), scores_of(name, 100_000)
    for count, expected in ((1, set()), (2, set() if name == "giants" else {"tiles"})):
        with threads(count):
            assert routes_of(lambda: nms(boxes, scores, 0.3)) == expected


def test_one_thread_tiles_a_larger_scene():
    boxes, scores = random_boxes(140_000, 9000, (8, 40)), torch.rand(140_000)
    with threads(1):  # a limit under a quarter of the boxes keeps tiles away
        assert_same(nms(boxes, scores, 0.3)[:34_000], nms(boxes, scores, 0.3, 34_000))
        assert routes_of(lambda: nms(boxes, scores, 0.3)) == {"tiles"}
        assert routes_of(lambda: nms(boxes, scores, 0.3, 34_000)) == set()


@pytest.mark.parametrize("threshold", [0.5, -0.1])
def test_scenes_that_tiles_must_decline(threshold):
    boxes, scores = random_boxes(120_000, 20_000, (8, 40)), torch.rand(120_000)
    boxes[1000:] = boxes[torch.randint(1000, (119_000,))]
    if threshold > 0:
        boxes[::7] = torch.tensor([-1e6, -1e6, 1e6, 1e6])  # in every tile
    with threads(2):
        assert_same(nms(boxes, scores, threshold), tv.nms(boxes, scores, threshold))
        assert routes_of(lambda: nms(boxes, scores, threshold)) == set()
