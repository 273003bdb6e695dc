from collections.abc import Callable
from functools import partial

import torchvision
from torch import Tensor

import detops_torch

from ..inputs import features, proposals
from ..measure import Call, Row, forward_or_backward, other_formats
from ..peers import openvino_roi_pool


def _row(backward: bool, target: float | None, device: str) -> Row:
    maps, rois = features(16, 512).to(device), proposals(300, (64, 600)).to(device)

    def call(function: Callable[..., Tensor], maps: Tensor) -> Call:
        return forward_or_backward(lambda x: function(x, rois, 7, 1 / 16), maps, backward)

    ours = partial(call, detops_torch.roi_pool)
    peers: dict[str, Call | None] = {"torchvision": call(torchvision.ops.roi_pool, maps)}
    if not backward:
        peers["OpenVINO"] = openvino_roi_pool(maps, rois, 7, 1 / 16)
    return Row(ours(maps), peers, [maps], target, other_formats(ours, maps, backward))


ROWS = {
    "roi_pool c4_head": partial(_row, False, 22),
    "roi_pool c4_head backward": partial(_row, True, None),
}
