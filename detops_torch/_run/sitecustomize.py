"""Python imports this as it starts. It installs each adapter once its library is imported."""

import contextlib
import functools
import importlib
import importlib.util
import os
import sys
import warnings

_HERE = os.path.dirname(os.path.abspath(__file__))


def _install(host: str) -> None:
    try:
        adapter = importlib.import_module(f"detops_torch.adapters.{host}")
    except ImportError as error:  # as when the program starts the Python of another environment
        warnings.warn(f"{sys.executable} runs {host} without detops: {error}", stacklevel=2)
    else:
        adapter.install()


def _allow_checkpoints() -> None:
    """For tools that read mmengine's checkpoints, and never import mmcv."""
    with contextlib.suppress(ImportError):  # `_install` warns of that, if it matters
        checkpoints = importlib.import_module("detops_torch.adapters.mmcv._checkpoints")
        sys.modules["torch"].serialization.add_safe_globals(checkpoints.missing_safe_globals())


def _watch_imports() -> None:
    # By its path, since our package would import torch before the program has set its variables.
    path = os.path.join(os.path.dirname(_HERE), "_after_import.py")
    spec = importlib.util.spec_from_file_location("_detops_after_import", path)
    assert spec and spec.loader
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    for host in ("mmcv", "detectron2", "ultralytics"):
        module.after_import(host, functools.partial(_install, host))
    module.after_import("mmengine", _allow_checkpoints)


def _step_aside() -> None:
    """Imports the sitecustomize that this one hides, if there is any."""
    sys.path[:] = [folder for folder in sys.path if os.path.abspath(folder) != _HERE]
    ours = sys.modules.pop(__name__)
    try:
        if importlib.util.find_spec(__name__):
            importlib.import_module(__name__)
    finally:
        sys.modules.setdefault(__name__, ours)


if __name__ == "sitecustomize":
    _watch_imports()
    _step_aside()
