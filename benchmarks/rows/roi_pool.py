from collections.abc import Callable
from functools import partial

import torchvision
from torch import Tensor

import detops_torch

from ..inputs import HEIGHT, WIDTH, features, proposals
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


def _variant(nhwc: bool, device: str) -> Row:
    """Against our own roi_pool. NNAPI's models hold uint8 codes."""
    maps, rois = features(16, 512).to(device), proposals(300, (64, 600)).to(device)
    plain = partial(detops_torch.roi_pool, maps, rois, 7, 1 / 16)
    if nhwc:
        maps = (maps.sigmoid() * 255).byte().movedim(1, 3).contiguous()
        ours = partial(detops_torch.roi_pool_nhwc, maps, rois, 7, 1 / 16)
    else:
        fractions = rois / rois.new_tensor([1, WIDTH, HEIGHT, WIDTH, HEIGHT])
        ours = partial(detops_torch.roi_pool_normalized, maps, fractions, 7)
    return Row(ours, {}, [maps], None, yardsticks={"our roi_pool": plain})


ROWS = {
    "roi_pool c4_head": partial(_row, False, 22),
    "roi_pool c4_head backward": partial(_row, True, None),
    "roi_pool_nhwc c4_head uint8": partial(_variant, True),
    "roi_pool_normalized c4_head": partial(_variant, False),
}
