from collections.abc import Callable
from functools import partial

import torchvision
from torch import Tensor

import detops_torch

from ..inputs import HEIGHT, WIDTH, features, proposals
from ..measure import Call, Load, Row, forward_or_backward, other_formats
from ..peers import openvino_roi_pool


def _inputs(load: Load) -> tuple[Tensor, Tensor]:
    return features(16, 512).to(load.device), proposals(load.count(300), (64, 600)).to(load.device)


def _row(backward: bool, load: Load) -> Row:
    maps, rois = _inputs(load)

    def call(function: Callable[..., Tensor], maps: Tensor) -> Call:
        return forward_or_backward(lambda x: function(x, rois, 7, 1 / 16), maps, backward)

    ours = partial(call, detops_torch.roi_pool)
    peers: dict[str, Call | None] = {"torchvision": call(torchvision.ops.roi_pool, maps)}
    if not backward:
        peers["OpenVINO"] = openvino_roi_pool(maps, rois, 7, 1 / 16)
    return Row(ours(maps), peers, [maps], other_formats(ours, maps, backward))


def _variant(nhwc: bool, load: Load) -> Row:
    """Against our own roi_pool. NNAPI's models hold uint8 codes."""
    maps, rois = _inputs(load)
    plain = partial(detops_torch.roi_pool, maps, rois, 7, 1 / 16)
    if nhwc:
        maps = (maps.sigmoid() * 255).byte().movedim(1, 3).contiguous()
        ours = partial(detops_torch.roi_pool_nhwc, maps, rois, 7, 1 / 16)
    else:
        fractions = rois / rois.new_tensor([1, WIDTH, HEIGHT, WIDTH, HEIGHT])
        ours = partial(detops_torch.roi_pool_normalized, maps, fractions, 7)
    return Row(ours, {}, [maps], yardsticks={"our roi_pool": plain})


ROWS = {
    "roi_pool, 300 to 7 x 7, on 512 x 50 x 68": partial(_row, False),
    "roi_pool backward, 300 to 7 x 7, on 512 x 50 x 68": partial(_row, True),
    "roi_pool_nhwc, 300 to 7 x 7, in uint8": partial(_variant, True),
    "roi_pool_normalized, 300 to 7 x 7": partial(_variant, False),
}
