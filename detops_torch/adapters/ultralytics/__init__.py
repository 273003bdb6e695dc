"""Runs the masks and the pyramid pooling of Ultralytics' models on detops."""

from ..._switch.install import switches_of

install, uninstall = switches_of("ultralytics")
