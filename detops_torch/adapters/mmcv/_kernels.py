"""Declares every kernel of `mmcv._ext` that detops has."""

from . import (  # noqa: F401
    _carafe,
    _deform_roi_pool,
    _deformable,
    _focal_loss,
    _masked_conv,
    _overlaps,
    _pooling,
    _suppression,
    _sync_norm,
)
