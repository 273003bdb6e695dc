"""Runs detectron2's operators on detops, with or without its compiled extension.

Without that, install before importing any of detectron2's modules.
"""

from ..._switch.install import switches_of

install, uninstall = switches_of("detectron2")
