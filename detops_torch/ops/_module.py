"""The bases of the modules that hold an operator's options."""

from torch import nn

from ._regions import BroadcastingList2, pair


class OperatorModule(nn.Module):
    def extra_repr(self) -> str:
        options = {k: v for k, v in vars(self).items() if k != "training" and k[0] != "_"}
        return ", ".join(f"{name}={value!r}" for name, value in options.items())


class PoolingModule(OperatorModule):
    def __init__(self, output_size: BroadcastingList2[int], spatial_scale: float = 1.0) -> None:
        super().__init__()
        self.output_size = pair(output_size)
        self.spatial_scale = float(spatial_scale)


class SamplingModule(PoolingModule):
    def __init__(
        self,
        output_size: BroadcastingList2[int],
        spatial_scale: float = 1.0,
        sampling_ratio: int = -1,
    ) -> None:
        super().__init__(output_size, spatial_scale)
        self.sampling_ratio = sampling_ratio
