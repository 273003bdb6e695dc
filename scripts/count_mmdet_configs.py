"""Counts the model configs of the installed mmdet whose kernels detops provides.

A type that a config names is taken to need every kernel in each file of `mmcv.ops` that its own
file, or that of a base class, imports from. That errs towards too many.
"""

import collections
import functools
import importlib
import inspect
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from mmengine import Config

import detops_torch


@functools.cache
def lacking_kernels(module: str) -> set[str]:
    """Those that one Python module of mmcv or mmdet can reach."""
    source = inspect.getsource(sys.modules[module])
    if module.startswith("mmcv.ops."):
        extension = sys.modules["mmcv._ext"]
        kernels = re.findall(r"ext_module\.(\w+)", source)
        return {name for name in kernels if not hasattr(getattr(extension, name), "displaced")}
    ops = importlib.import_module("mmcv.ops")
    imports = " ".join(re.findall(r"from mmcv\.ops\S* import (\([^)]*\)|.*)", source))
    used = [getattr(ops, name, None) for name in re.findall(r"\w+", imports)]
    # The `apply` of an autograd.Function belongs to the module of its class.
    homes = {getattr(each, "__self__", each).__module__ for each in used if callable(each)}
    return set().union(*(lacking_kernels(home) for home in homes if home.startswith("mmcv.ops.")))


@functools.cache
def lacking_for(name: str) -> set[str]:
    registry = importlib.import_module("mmdet.registry")
    found: Any = registry.MODELS.get(name) or registry.TASK_UTILS.get(name)
    homes = {cls.__module__ for cls in getattr(found, "__mro__", ())}
    return set().union(
        *(lacking_kernels(home) for home in homes if home.startswith(("mmcv", "mmdet")))
    )


def types_in(part: object) -> Iterator[str]:
    if isinstance(part, dict):
        yield str(part.get("type")).rpartition(".")[2]
        part = [*part.values()]
    if isinstance(part, list | tuple):
        for child in part:
            yield from types_in(child)


def main() -> None:
    detops_torch.install()
    importlib.import_module("mmdet.utils").register_all_modules()
    folder = Path(importlib.import_module("mmdet").__path__[0])
    counts: collections.Counter[str] = collections.Counter()
    for path in sorted(folder.glob(".mim/configs/**/*.py")):
        if "_base_" in path.parts:
            continue
        try:
            model = Config.fromfile(path, import_custom_modules=False).get("model")
        except Exception as error:  # some need another package, or do not load at all
            print(f"{path.name} does not load: {error!r:.100}")
            continue
        if model:
            lacking = sorted({kernel for name in types_in(model) for kernel in lacking_for(name)})
            counts[", ".join(lacking) or "served"] += 1
    for name, count in counts.most_common():
        print(f"{name}: {count} of {counts.total()} ({count / counts.total():.1%})")


if __name__ == "__main__":
    main()
