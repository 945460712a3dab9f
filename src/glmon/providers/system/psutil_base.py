"""The base of the providers that read through psutil, which a remote host may lack."""

from __future__ import annotations

import importlib
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, ClassVar

from glmon.model.metrics import Metric
from glmon.providers.base import Provider
from glmon.providers.reasons import missing_library


class PsutilProvider(Provider):
    source = "psutil"

    _redirection_lock: ClassVar[threading.Lock] = threading.Lock()
    _redirections: ClassVar[int] = 0
    _psutil: Any = None

    def discover(self) -> Iterator[Metric]:
        try:
            self._psutil = importlib.import_module("psutil")
        except ImportError as error:
            reason = missing_library("psutil", error)
            yield from (s.metric(unavailable=reason) for s in self.specs if "{}" not in s.id)
        else:
            yield from self.offer()

    def offer(self) -> Iterator[Metric]:
        """As `discover`, once psutil is known to be there."""
        return (spec.metric() for spec in self.specs)

    @contextmanager
    def psutil(self) -> Iterator[Any]:
        """The module, reading the saved tree if there is one.

        Its root is a global, so it is put back when the last of our threads is done with it.
        """
        if self.machine.root.live:
            yield self._psutil
            return
        with self._redirection_lock:
            self._psutil.PROCFS_PATH = self.machine.root.locate("proc")
            PsutilProvider._redirections += 1
        try:
            yield self._psutil
        finally:
            with self._redirection_lock:
                PsutilProvider._redirections -= 1
                if not PsutilProvider._redirections:
                    self._psutil.PROCFS_PATH = "/proc"
