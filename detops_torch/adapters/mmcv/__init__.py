"""Gives mmcv-lite the compiled operators that detectors need, or speeds up those of mmcv.

Without a compiled mmcv, install before anything imports `mmcv.ops`.
"""

from ..._switch.install import switches_of

install, uninstall = switches_of("mmcv", "mmengine")
