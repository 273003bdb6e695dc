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
    """Imports one of our torch-free modules without the package's __init__, which imports torch."""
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


def _stand_in(spec: Any, host: str, name: str) -> ModuleType:
    _switch_on(spec, host)
    return importlib.import_module("detops_torch._switch.install").stand_in(host, name)


def _watch_hosts() -> None:
    table, imports, run = map(_light, ("_switch.hosts", "_after_import", "_run"))
    spec = importlib.util.find_spec("detops_torch")
    for host in table.hosts_to_switch(os.environ.get(run.INCLUDE_VARIABLE, "").split()):
        row = table.HOSTS[host]
        if row.kernels or row.modules:
            imports.after_import(host, functools.partial(_switch_on, spec, host))
        if host not in os.environ.get(run.EXCLUDE_VARIABLE, "").split():
            for name in row.extensions:
                imports.if_import_fails(name, functools.partial(_stand_in, spec, host, name))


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
