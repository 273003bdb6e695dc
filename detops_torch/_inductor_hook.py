"""Keeps Inductor from misreading a convolution whose batch size depends on the data.

Inductor moves such a convolution to channels_last, but then assumes that its result is contiguous.
torch.compile then raises, and AOTInductor silently gives wrong values. A head that follows NMS is
just that case, so those graphs keep the layouts that they have.
"""

import contextlib
from typing import Any

import torch

from ._after_import import after_import


def _convolves_a_batch_of_unknown_size(module: Any) -> bool:
    from torch.fx.experimental.symbolic_shapes import free_unbacked_symbols

    convolution = torch.ops.aten.convolution.default
    nodes = [node for node in module.graph.nodes if node.target is convolution]
    return any(free_unbacked_symbols(node.args[0].meta["val"]) for node in nodes)


def _mend(home: Any) -> None:
    # If torch has changed, Inductor must still import.
    with contextlib.suppress(AttributeError):
        lowering = home.GraphLowering
        stock = lowering.decide_layout_opt

        def decide_layout_opt(gm: Any, *args: Any, **kwargs: Any) -> bool:
            return stock(gm, *args, **kwargs) and not _convolves_a_batch_of_unknown_size(gm)

        lowering.decide_layout_opt = staticmethod(decide_layout_opt)


def install() -> None:
    after_import("torch._inductor.graph", _mend)
