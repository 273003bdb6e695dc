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


def _switch_on(spec: Any, host: str, *_: ModuleType) -> None:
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


def _watch_hosts() -> None:
    table, imports = _light("_switch.hosts"), _light("_after_import")
    spec = importlib.util.find_spec("detops_torch")
    for host in table.hosts_to_switch(os.environ.get(_light("_run").INCLUDE_VARIABLE, "").split()):
        switch_on = functools.partial(_switch_on, spec, host)
        row = table.HOSTS[host]
        if row.kernels or row.modules:
            imports.after_import(host, switch_on)
        for extension in row.extensions:
            imports.before_import(extension, switch_on)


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
    _watch_hosts()
    _step_aside()
