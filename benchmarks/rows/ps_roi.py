from functools import partial
from typing import Any

import torchvision
from torch import Tensor

import detops_torch

from ..inputs import features, proposals
from ..measure import Call, Row, forward_or_backward, other_formats


def _row(name: str, backward: bool, device: str) -> Row:
    """R-FCN's class head on PASCAL VOC."""
    maps, rois = features(16, 21 * 7 * 7).to(device), proposals(300, (64, 600)).to(device)
    # Clear of the last row and column, where torchvision's ps_roi_pool has a wrong gradient.
    rois[:, 1:] *= 0.95
    options = [2] if name == "ps_roi_align" else []

    def call(ops: Any, maps: Tensor) -> Call:
        function = getattr(ops, name)
        return forward_or_backward(lambda x: function(x, rois, 7, 1 / 16, *options), maps, backward)

    ours, peers = partial(call, detops_torch), {"torchvision": call(torchvision.ops, maps)}
    return Row(
        ours(maps),
        peers,
        [] if backward else [maps],
        None if backward else 4,
        other_formats(ours, maps),
    )


ROWS = {
    f"{name} r_fcn{' backward' * backward}": partial(_row, name, backward)
    for name in ("ps_roi_align", "ps_roi_pool")
    for backward in (False, True)
}
