"""Gives freed memory back to the system, which glibc seldom does by itself.

Analysis makes tens of megabytes of short-lived arrays, on thread after thread. Left alone, each
thread's heap stays at the largest that it has ever been, and a monitor creeps upwards for hours.
"""

from __future__ import annotations

import ctypes
import sys
import time

_M_ARENA_MAX = -8
_TRIM_EVERY_S = 2.0


class Heap:
    """Make it before the threads that allocate much. With another C library it does nothing."""

    def __init__(self) -> None:
        self._trimmed_s = time.monotonic()
        library = ctypes.CDLL(None) if sys.platform == "linux" else None
        self._trim = getattr(library, "malloc_trim", None)
        if library and self._trim:
            # Threads take turns under the interpreter's lock, so one heap slows none of them.
            library.mallopt(_M_ARENA_MAX, 1)

    def trim_if_due(self) -> None:
        if self._trim and time.monotonic() - self._trimmed_s >= _TRIM_EVERY_S:
            self._trim(ctypes.c_size_t(0))
            self._trimmed_s = time.monotonic()
