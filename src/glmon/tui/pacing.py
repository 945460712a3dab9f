"""When to draw: at once for a key, and no more often than is useful for data."""

from __future__ import annotations

import asyncio
import contextlib
import time
from collections.abc import Callable

#: Between frames that answer keys: held keys and floods of input share frames.
_KEY_GAP_S = 1 / 40
#: Data may keep the screen's thread busy for one part in this many, however dear a frame is.
_REST = 10


class Pacer:
    def __init__(self, draw: Callable[[], None], data_gap_s: Callable[[], float]) -> None:
        self._draw, self._data_gap_s = draw, data_gap_s
        self._loop = asyncio.get_running_loop()
        self._timer: asyncio.TimerHandle | None = None
        self._drawn = self._cost_s = 0.0
        self._told = False
        self._stopped = False

    def for_data(self) -> None:
        """Any thread may call it, as often as it likes."""
        if not self._told:
            self._told = True
            with contextlib.suppress(RuntimeError):  # The screen has closed.
                self._loop.call_soon_threadsafe(self._plan_for_data)

    def wake(self, urgent: bool) -> None:
        """Any thread may call it."""
        with contextlib.suppress(RuntimeError):
            self._loop.call_soon_threadsafe(self.for_user if urgent else self._plan_for_data)

    def for_user(self) -> None:
        self._plan(self._drawn + max(_KEY_GAP_S, self._cost_s))

    def within(self, seconds: float) -> None:
        self._plan(self._loop.time() + max(seconds, self._cost_s))

    def stop(self) -> None:
        self._stopped = True
        if self._timer:
            self._timer.cancel()

    def _plan_for_data(self) -> None:
        self._plan(self._drawn + max(self._data_gap_s(), self._cost_s * _REST))

    def _plan(self, when: float) -> None:
        if not self._stopped and (self._timer is None or when < self._timer.when()):
            if self._timer:
                self._timer.cancel()
            self._timer = self._loop.call_at(when, self._frame)

    def _frame(self) -> None:
        self._timer, self._told, self._drawn = None, False, self._loop.time()
        began = time.thread_time()
        self._draw()
        self._cost_s = time.thread_time() - began
