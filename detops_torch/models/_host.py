"""What convert() needs to know of torchvision."""

import functools
import warnings

import torchvision
from torch import nn

from .. import models

_TESTED = ("0.26", "0.27", "0.28", "0.29")


def subclasses() -> list[type[nn.Module]]:
    return [getattr(models, name) for name in models.__all__]


def check_version() -> None:
    _warn_once_if_untested(torchvision.__version__)


@functools.cache
def _warn_once_if_untested(version: str) -> None:
    if ".".join(version.split(".")[:2]) not in _TESTED:
        warnings.warn(
            f"detops is tested with torchvision {_TESTED[0]} to {_TESTED[-1]}, not {version}. "
            "Compare the converted model's results with the stock model's.",
            stacklevel=4,
        )
