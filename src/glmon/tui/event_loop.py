"""The screen's event loop: timers, calls from other threads, and descriptors that become ready.

asyncio would do the same, for 2 MiB more and 20 ms longer before the first key is answered.
"""

from __future__ import annotations

import io
import os
import selectors
import signal
import sys
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from functools import partial

Call = Callable[[], object]


class EventLoop:
    """Make it, turn it and close it on the main thread. What a call raises comes out of `turn`."""

    def __init__(self) -> None:
        self._calls: deque[Call] = deque()
        self._alarms: dict[Alarm, float] = {}
        self._selector = selectors.DefaultSelector()
        self._watchers: dict[int, dict[int, Call]] = {}
        self._woken, self._waker = _waking_pair()
        self.watch(self._woken.fileno(), selectors.EVENT_READ, partial(self._woken.read, 4096))
        # Python runs a handler only once this thread is awake, and any thread may get the signal.
        self._earlier_waker = signal.set_wakeup_fd(self._waker.fileno(), warn_on_full_buffer=False)

    def call_soon(self, function: Callable[..., object], *arguments: object) -> None:
        """From any thread or signal handler, even once the loop is closed."""
        if not self._waker.closed:
            self._calls.append(partial(function, *arguments))
            with suppress(OSError, ValueError):
                self._waker.write(b"\0")

    def alarm(self, ring: Call) -> Alarm:
        return Alarm(ring, self._alarms)

    def watch(self, descriptor: int, event: int, ready: Call | None) -> None:
        """`event` is one of those in `selectors`. With None, it is no longer watched for."""
        watchers = self._watchers.setdefault(descriptor, {})
        if watchers:
            self._selector.unregister(descriptor)
        if ready:
            watchers[event] = ready
        else:
            watchers.pop(event, None)
        if watchers:
            self._selector.register(descriptor, sum(watchers))

    def turn(self) -> None:
        """Waits until there is something to do, and does it."""
        due = min(self._alarms.values(), default=None)
        wait_s = None if due is None else max(due - time.monotonic(), 0)
        for key, events in self._selector.select(0 if self._calls else wait_s):
            for event in selectors.EVENT_READ, selectors.EVENT_WRITE:
                if events & event and (ready := self._watchers[key.fd].get(event)):
                    ready()
        # Those that come meanwhile wait for the next turn, so that a flood starves nothing.
        for _ in range(len(self._calls)):
            self._calls.popleft()()
        for alarm in list(self._alarms):
            alarm.ring_if_due()

    def close(self) -> None:
        signal.set_wakeup_fd(self._earlier_waker)
        self._selector.close()
        self._waker.close()
        self._woken.close()


class Alarm:
    """Rings once, at the time on `time.monotonic` that it was last set for."""

    def __init__(self, ring: Call, times: dict[Alarm, float]) -> None:
        self._ring, self._times = ring, times

    @property
    def when(self) -> float | None:
        return self._times.get(self)

    def set(self, when: float) -> None:
        self._times[self] = when

    def set_after(self, seconds: float | None) -> None:
        """With None, it will not ring."""
        if seconds is None:
            self._times.pop(self, None)
        else:
            self.set(time.monotonic() + seconds)

    def ring_if_due(self) -> None:
        if self.when is not None and self.when <= time.monotonic():
            del self._times[self]
            self._ring()


def _waking_pair() -> tuple[io.RawIOBase, io.RawIOBase]:
    """An end to read and an end to write, neither of which blocks."""
    if sys.platform == "win32":
        # Windows can wait only for sockets. Each stays open as long as its file does.
        import socket

        reading, writing = socket.socketpair()
        with reading, writing:
            reading.setblocking(False)
            writing.setblocking(False)
            writing.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
            return reading.makefile("rb", 0), writing.makefile("wb", 0)
    ends = os.pipe()
    for end in ends:
        os.set_blocking(end, False)
    return io.FileIO(ends[0]), io.FileIO(ends[1], "w")
