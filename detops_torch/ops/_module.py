"""The base of the modules that hold an operator's options."""

from torch import nn


class OperatorModule(nn.Module):
    def extra_repr(self) -> str:
        options = {k: v for k, v in vars(self).items() if k != "training" and k[0] != "_"}
        return ", ".join(f"{name}={value!r}" for name, value in options.items())
