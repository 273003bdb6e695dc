"""setuptools' build backend, asking for torch only where the target environment has none."""

from typing import Any

from installed_torch import OLDEST_SUPPORTED, find_torch
from setuptools.build_meta import *  # noqa: F403


def get_requires_for_build_wheel(config_settings: Any = None) -> list[str]:
    return [] if find_torch() else [OLDEST_SUPPORTED]


get_requires_for_build_editable = get_requires_for_build_wheel
