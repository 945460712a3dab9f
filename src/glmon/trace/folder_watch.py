"""Sleeps until a file appears in a folder. Looking instead was a third of an idle agent's cost."""

from __future__ import annotations

import os
import select
from contextlib import suppress

_IN_MOVED_TO, _IN_CREATE = 0x80, 0x100


class FolderWatch:
    """Raises OSError where inotify cannot be had: a user gets only so many instances of it."""

    def __init__(self, folder: str) -> None:
        try:
            import ctypes
        except ImportError as error:
            raise OSError(str(error)) from None

        libc = ctypes.CDLL(None, use_errno=True)
        self._descriptor: int = libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC)
        if self._descriptor < 0:
            raise OSError(ctypes.get_errno(), "no inotify instance")
        events = _IN_CREATE | _IN_MOVED_TO
        if libc.inotify_add_watch(self._descriptor, os.fsencode(folder), events) < 0:
            self.close()
            raise OSError(ctypes.get_errno(), "no inotify watch")

    def wait(self, timeout_s: float, interrupter: int) -> None:
        """Returns at once if a file has come since the last call, or `interrupter` is readable."""
        # Not select(), which cannot watch the high descriptors of an agent with many CPUs.
        watched = select.poll()
        for descriptor in (self._descriptor, interrupter):
            watched.register(descriptor, select.POLLIN)
        watched.poll(timeout_s * 1000)
        with suppress(BlockingIOError):
            while os.read(self._descriptor, 65536):
                pass

    def close(self) -> None:
        os.close(self._descriptor)
