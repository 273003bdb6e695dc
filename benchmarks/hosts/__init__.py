"""Whole models of other libraries. Each module has MODELS, build(), predict() and train()."""

import os

os.environ.update(YOLO_OFFLINE="1", YOLO_AUTOINSTALL="false", HF_HUB_DISABLE_TELEMETRY="1")
