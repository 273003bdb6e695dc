from functools import partial
from typing import Any

import torchvision
from torch import Tensor

import detops_torch

from ..inputs import features, proposals
from ..measure import Call, Load, Row, forward_or_backward, other_formats


def _row(name: str, backward: bool, load: Load) -> Row:
    """R-FCN's class head on PASCAL VOC."""
    maps = features(16, 21 * 7 * 7).to(load.device)
    rois = proposals(load.count(300), (64, 600)).to(load.device)
    # Clear of the last row and column, where torchvision's ps_roi_pool has a wrong gradient.
    rois[:, 1:] *= 0.95
    options = [2] if name == "ps_roi_align" else []

    def call(ops: Any, maps: Tensor) -> Call:
        function = getattr(ops, name)
        return forward_or_backward(lambda x: function(x, rois, 7, 1 / 16, *options), maps, backward)

    ours, peers = partial(call, detops_torch), {"torchvision": call(torchvision.ops, maps)}
    return Row(ours(maps), peers, [] if backward else [maps], other_formats(ours, maps))


ROWS = {
    f"{name}{' backward' * backward}, 300 to 7 x 7, on 1,029 x 50 x 68": partial(
        _row, name, backward
    )
    for name in ("ps_roi_align", "ps_roi_pool")
    for backward in (False, True)
}
