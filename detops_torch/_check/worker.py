"""A process to run trials in. A crash, a hang or a fault on the GPU costs only that process."""

import concurrent.futures
import contextlib
import multiprocessing
import os
import signal
from collections.abc import Callable
from concurrent.futures.process import BrokenProcessPool
from typing import Any
from unittest import mock

from .trials import Mismatch


class Failure(Exception):
    """An error, a crash or a hang. The next call gets a fresh process."""


class Worker:
    def __init__(self, timeout: float, **environment: str) -> None:
        self._timeout, self._environment = timeout, environment
        self._pool: concurrent.futures.ProcessPoolExecutor | None = None
        self._pid = 0

    def run(self, function: Callable[..., Any], *arguments: Any) -> Any:
        try:
            if self._pool is None:
                spawn = multiprocessing.get_context("spawn")
                self._pool = concurrent.futures.ProcessPoolExecutor(1, spawn)
                with mock.patch.dict(os.environ, self._environment):
                    self._pid = self._pool.submit(_started).result()
            return self._pool.submit(function, *arguments).result(self._timeout)
        except Mismatch:
            raise
        except concurrent.futures.TimeoutError:
            reason = f"no answer in {self._timeout:g} s"
        except BrokenProcessPool:
            reason, self._pid = "the process crashed", 0
        except Exception as error:
            reason = f"{type(error).__name__}: {error}".partition("\n")[0]
        self.close()
        raise Failure(reason)

    def close(self) -> None:
        if self._pid:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self._pid, signal.SIGKILL)
        if self._pool is not None:
            self._pool.shutdown()
        self._pool, self._pid = None, 0


def _started() -> int:
    """The worker's first job. It waits out the import of torch, so that no trial's limit has to."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent ends us
    return os.getpid()
