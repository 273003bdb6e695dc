"""Python imports this as it starts. It switches each host on once the program has imported it."""

import atexit
import functools
import importlib
import importlib.util
import os
import sys
import warnings
from types import ModuleType
from typing import Any

_HERE = os.path.dirname(os.path.abspath(__file__))


def _light(name: str) -> Any:
    """One of our modules that need no torch, without running the package, which imports it."""
    alias = sys.modules.setdefault("_detops_light", ModuleType("_detops_light"))
    alias.__path__ = [os.path.dirname(_HERE)]
    return importlib.import_module(f"{alias.__name__}.{name}")


def _switch_on(spec: Any, host: str, _: ModuleType) -> None:
    try:
        # `spec` was found before the program's folder was on the path. That may be a clone of
        # detops, whose sources would hide the installed package.
        if spec and spec.name not in sys.modules:
            sys.modules[spec.name] = package = importlib.util.module_from_spec(spec)
            spec.loader.exec_module(package)
        importlib.import_module("detops_torch._switch.install").follow_import(host)
    except ImportError as error:  # as when the program starts the Python of another environment
        sys.modules.pop("detops_torch", None)
        warnings.warn(f"{sys.executable} runs {host} without detops: {error}", stacklevel=2)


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
    atexit.register(_light("_run.summary").write_if_first_process)
    _installed = importlib.util.find_spec("detops_torch")
    for _host in _light("_switch.hosts").HOSTS:
        _light("_after_import").after_import(
            _host, functools.partial(_switch_on, _installed, _host)
        )
    _step_aside()
