"""When to draw: at once for a key, and no more often than is useful for data."""

from __future__ import annotations

import time
from collections.abc import Callable

from glmon.tui.event_loop import EventLoop

#: Between frames that answer keys: held keys and floods of input share frames.
_KEY_GAP_S = 1 / 40
#: Data may keep the screen's thread busy for one part in this many, however slow a frame is.
_REST = 10


class Pacer:
    def __init__(
        self, loop: EventLoop, draw: Callable[[], None], data_gap_s: Callable[[], float]
    ) -> None:
        self._loop, self._draw, self._data_gap_s = loop, draw, data_gap_s
        self._alarm = loop.alarm(self._frame)
        self._drawn = self._cost_s = 0.0
        self._told = False

    def for_data(self) -> None:
        """Any thread may call it, as often as it likes."""
        if not self._told:
            self._told = True
            self.wake(urgent=False)

    def wake(self, urgent: bool) -> None:
        """Any thread may call it."""
        self._loop.call_soon(self.for_user if urgent else self._plan_for_data)

    def for_user(self) -> None:
        self._plan(self._drawn + max(_KEY_GAP_S, self._cost_s))

    def within(self, seconds: float) -> None:
        self._plan(time.monotonic() + max(seconds, self._cost_s))

    def _plan_for_data(self) -> None:
        self._plan(self._drawn + max(self._data_gap_s(), self._cost_s * _REST))

    def _plan(self, when: float) -> None:
        if self._alarm.when is None or when < self._alarm.when:
            self._alarm.set(when)

    def _frame(self) -> None:
        self._told, self._drawn = False, time.monotonic()
        began = time.thread_time()
        self._draw()
        self._cost_s = time.thread_time() - began
