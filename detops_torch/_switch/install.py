"""The state of the switch: which hosts are on, and so which of our pieces are in place.

A *piece* is one thing that we replace: a kernel, an extension, a function or a step. Pieces declare
themselves as the modules of `hosts.py` are imported, which happens once the host's own has been.
"""

import contextlib
import ctypes
import functools
import importlib
import importlib.util
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable
from types import ModuleType

from .._after_import import after_import, if_import_fails
from .._library import native
from .._run import EXCLUDE_VARIABLE, INCLUDE_VARIABLE
from . import tally
from .hosts import HOSTS, hosts_to_switch
from .tensors import doubt_on_gpu

_PACKAGE = __name__.partition(".")[0]


class Piece:
    def __init__(self, host: str, name: str) -> None:
        self.host, self.name = host, name

    def is_wanted(self) -> bool:
        return self.host in _watching

    def install(self, undo: contextlib.ExitStack) -> None:
        raise NotImplementedError


excluded: set[str] = set()
_watching: dict[str, contextlib.ExitStack] = {}  # the hosts that are on, with their import hooks
_pieces: dict[Piece, contextlib.ExitStack | None] = {}  # with an undo stack if it is in place
_for_run: set[str] | None = set()  # the hosts that `run` has switched on; None once uninstalled
_memory = tally.open_memory()
_counts_before = tally.Counts()


def count_stock_call(subject: str, reason: str) -> None:
    native.detops_tally(subject.encode(), reason.encode())


def leave_alone(what: str, reason: str, warn: bool = True) -> None:
    count_stock_call("", remark := f"detops leaves {what} as it is, because {reason}")
    if warn:
        warnings.warn(remark, stacklevel=2)


def declare(piece: Piece) -> None:
    """Makes a piece known, and puts it in place or takes it out, as its host is on or off."""
    undo = _pieces.setdefault(piece, None)
    if piece.is_wanted() and undo is None:
        del _pieces[piece]  # keeps those that are in place in the order of their arrival
        _pieces[piece] = undo = contextlib.ExitStack()
        piece.install(undo)
    elif not piece.is_wanted() and undo is not None:
        _pieces[piece] = None
        undo.close()


@ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_char_p, ctypes.c_int)
def _has_passed_trial(operator: bytes, gpu: int) -> bool:
    return not doubt_on_gpu(gpu, (operator.decode(),))


@functools.cache  # one instance for each kernel
class _Kernel(Piece):
    """An override in torch's dispatcher; see csrc/overrides. Several hosts may want the same."""

    def is_wanted(self) -> bool:
        is_used = any((self.host, self.name) in HOSTS[host].kernels for host in _watching)
        return is_used and excluded.isdisjoint([self.host, self.name])

    def install(self, undo: contextlib.ExitStack) -> None:
        names = self.host.encode(), self.name.encode()
        if obstacle := native.detops_override(*names, _has_passed_trial):
            leave_alone(f"{self.host}'s {self.name}", obstacle.decode(), warn=False)
        # Deregistering is safe only while no other thread can be in the dispatcher.
        undo.callback(lambda: native.detops_restore(*names, threading.active_count() == 1))


def unknown_version(host: str) -> str:
    """A remark if we do not know the version of this imported host. Otherwise it is empty."""
    known, version = HOSTS[host].versions, str(getattr(sys.modules[host], "__version__", ""))
    if known is None or ".".join(version.partition("+")[0].split(".")[:2]) in known:
        return ""
    but = ", except for standing in for a missing extension" * HOSTS[host].needs_extension
    return (
        f"detops does not recognise {host} {version or '(of no version)'}, and leaves it as it "
        f"is{but}. It works with {', '.join(known)}"
    )


def load_adapter(host: str, ours: str, home: ModuleType) -> None:
    """Imports our module `ours`, which declares its pieces.

    An adapter that serves several of the host's modules has an `adapt`, which is called for each.
    """
    try:
        adapter = importlib.import_module(f"{_PACKAGE}.{ours}")
        if hasattr(adapter, "adapt"):
            adapter.adapt(home)
    except (ImportError, AttributeError) as error:  # a fork of the host lacks what ours looks up
        leave_alone(home.__name__, f"it is not laid out as detops knows it ({error})")


def stand_in(host: str, name: str) -> ModuleType:
    """Our module for an extension that failed to import. It lasts only while its host is on."""
    if host not in _watching:
        raise ModuleNotFoundError(f"No module named {name!r}", name=name)
    adapter = importlib.import_module(f"{_PACKAGE}.{HOSTS[host].extensions[name]}")
    module = adapter.stand_in(host, name)

    @_watching[host].callback
    def forget() -> None:
        sys.modules.pop(name, None)
        package, _, attribute = name.rpartition(".")
        if getattr(sys.modules.get(package), attribute, None) is module:
            delattr(sys.modules[package], attribute)

    return module


def _watch(host: str) -> None:
    def adapt(ours: str, home: ModuleType) -> None:
        if remark := unknown_version(host):
            count_stock_call("", remark)
            warnings.warn(remark, stacklevel=2)
        if not remark or (HOSTS[host].needs_extension and home.__name__ == host):
            load_adapter(host, ours, home)

    def override(name: str, library: ModuleType) -> None:
        declare(_Kernel(library.__name__, name))

    hooks = _watching[host] = contextlib.ExitStack()
    for library, name in HOSTS[host].kernels:
        hooks.callback(after_import(library, functools.partial(override, name)))
    for theirs, ours in HOSTS[host].modules.items():
        hooks.callback(after_import(theirs, functools.partial(adapt, ours)))
    for name in HOSTS[host].extensions:
        hooks.callback(if_import_fails(name, functools.partial(stand_in, host, name)))


def _switch_to(hosts: Iterable[str], exclude: Iterable[str]) -> None:
    exclude = {*exclude, *os.environ.get(EXCLUDE_VARIABLE, "").split()}
    hosts = {*hosts} - exclude
    if hosts and not _watching and tally.FILE_VARIABLE not in os.environ:
        _counts_before.clear()  # a fresh start counts from here
        _counts_before.update(tally.read(_memory))
    native.detops_tally_into(ctypes.byref(ctypes.c_char.from_buffer(_memory)) if hosts else None)
    excluded.intersection_update(exclude)
    excluded.update(exclude)
    for host in HOSTS:
        if host in hosts and host not in _watching:
            _watch(host)
        elif host not in hosts and host in _watching:
            _watching.pop(host).close()
    # Pieces leave in reverse order, since one may have been put on top of another.
    for piece in [*(piece for piece in reversed(_pieces) if not piece.is_wanted()), *_pieces]:
        declare(piece)


def _switch_or_stay(hosts: Iterable[str], exclude: Iterable[str]) -> contextlib.ExitStack:
    """Switches to `hosts`, or changes nothing if that fails. Closing the result switches back."""
    hosts_before, excluded_before = [*_watching], [*excluded]
    with contextlib.ExitStack() as back:
        back.callback(lambda: _switch_to([*hosts_before, *(_for_run or ())], excluded_before))
        _switch_to(hosts, exclude)
        return back.pop_all()


def checked_names(exclude: Iterable[str] | str) -> list[str]:
    known = [*HOSTS, *filter(str.islower, sys.modules[_PACKAGE].ops.__all__)]
    names = [exclude] if isinstance(exclude, str) else [*exclude]
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"exclude names {unknown[0]!r}, which is neither a host nor an operator of detops. "
            f"Those are: {', '.join(known)}"
        )
    return names


def checked_options(include: Iterable[str] | str) -> list[str]:
    known = [name for name, host in HOSTS.items() if host.is_optional]
    names = [include] if isinstance(include, str) else [*include]
    if unknown := [name for name in names if name not in known]:
        raise ValueError(f"include names {unknown[0]!r}, but takes only: {', '.join(known)}")
    return names


def install(
    exclude: Iterable[str] | str = (), include: Iterable[str] | str = ()
) -> contextlib.AbstractContextManager[object]:
    """Switches the whole process to detops, for every library that it knows.

    That reaches torch, torchvision, transformers, timm, mmcv, mmdet, detectron2 and Ultralytics,
    whether they are imported before or after, and the extensions of research code. No module
    changes its class, and saved files stay as they were. A later call replaces both arguments, and
    a `with` block puts back the state that it found.

    Args:
        exclude: names of libraries, or of detops' operators, that stay as they are.
        include: "DCNv2" also stands in for its extension, which has the common name `_ext`.

    Examples:
        >>> with install(exclude=["nms"]):
        ...     pooled = torch.max_pool2d(torch.rand(1, 8, 200, 200), 2)
        >>> print(explain())
        detops served these calls: max_pool 1.
    """
    asked = [*checked_options(include), *os.environ.get(INCLUDE_VARIABLE, "").split()]
    return _switch_or_stay(hosts_to_switch(asked), checked_names(exclude))


def uninstall() -> None:
    """Undoes `install`. Converted models stay converted.

    Examples:
        >>> _ = install()
        >>> uninstall()
    """
    global _for_run
    _for_run = None
    _switch_to((), ())


def follow_import(host: str) -> None:
    """`run` switches each host on as its import ends, unless the program has uninstalled."""
    if _for_run is not None:
        _for_run.add(host)
        _switch_to([*_watching, host], excluded)


def switches_of(host: str, *more: str) -> tuple[Callable[[], bool], Callable[[], None]]:
    """The `install` and `uninstall` of one adapter."""

    def install() -> bool:
        """Switches this library alone. For a version that detops does not know, it gives False."""
        # A folder of that name in the working directory imports too, as a namespace without origin.
        spec = None if sys.modules.get(host) else importlib.util.find_spec(host)
        if not sys.modules.get(host) and getattr(spec, "origin", None) is None:
            message = f"detops cannot adapt {host}, which is not installed"
            raise ModuleNotFoundError(message, name=host)
        importlib.import_module(host)
        if remark := unknown_version(host):
            warnings.warn(remark, stacklevel=2)
        if not remark or HOSTS[host].needs_extension:
            _switch_or_stay([*_watching, host, *more], excluded)
        return host in _watching and not remark

    def uninstall() -> None:
        """Switches this library off."""
        _switch_to(_watching.keys() - {host, *more}, excluded)

    return install, uninstall


def is_installed(host: str) -> bool:
    return host in _watching


def report() -> str:
    counts = tally.read(_memory) - _counts_before
    return tally.summary(counts) if counts or _watching else "detops is not installed."
