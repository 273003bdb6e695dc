"""Declares every kernel of `mmcv._ext` that detops has."""

from . import _deformable, _focal_loss, _overlaps, _pooling, _suppression  # noqa: F401
