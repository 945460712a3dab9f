"""A clock for the sampler that moves only when a test, or a wait on it, moves it."""

import math
import threading

from glmon.agent.workers import PacingClock
from glmon.model.clock import SECOND, Clock

# Real time, which only ends a test that has failed.
_DEADLOCK_S = 120


class ManualClock(Clock, PacingClock):
    """Both of a sampler's clocks. Time passes only while every worker thread is idle or blocked.

    A provider stands in for a slow read with `spend`, and for a stuck one with `hold`. Nothing else
    takes any time, so the machine's speed changes no result.
    """

    def __init__(self):
        super().__init__(0)
        self.time_ns = 1_000 * SECOND
        #: How far the pacing clock is ahead of the one that stamps samples.
        self.pacing_ahead_ns = 0
        self._suspended_ns = 0
        self._changed = threading.Condition()
        self._unfinished = 0
        #: For each blocked thread, when it wakes and the event that wakes it sooner.
        self._blocked = {}

    def now_ns(self):
        return self.time_ns

    def monotonic_ns(self):
        return self.time_ns + self.pacing_ahead_ns

    def suspended_ns(self):
        return self._suspended_ns

    def sleep(self, nanoseconds):
        self._pass_time(nanoseconds, lambda: False)

    def completion(self):
        with self._changed:
            self._unfinished += 1
        return _Completion(self)

    def suspend(self, seconds):
        self.time_ns += seconds * SECOND
        self._suspended_ns += seconds * SECOND
        self.pacing_ahead_ns -= seconds * SECOND

    def spend(self, seconds):
        """For a provider: blocks its thread for that long."""
        self._block(self.time_ns + round(seconds * SECOND), threading.Event())

    def hold(self, gate):
        """For a provider: blocks its thread until `gate` is set and the clock is next used."""
        self._block(math.inf, gate)

    def settle(self):
        """Returns when every worker thread has finished or is blocked."""
        with self._changed:
            self._changed.notify_all()
            assert self._changed.wait_for(self._is_settled, _DEADLOCK_S), "a worker never finished"

    def _is_settled(self):
        due = any(ns <= self.time_ns or gate.is_set() for ns, gate in self._blocked.values())
        return len(self._blocked) == self._unfinished and not due

    def _block(self, until_ns, gate):
        with self._changed:
            self._blocked[threading.current_thread()] = until_ns, gate
            self._changed.notify_all()
            self._changed.wait_for(lambda: until_ns <= self.time_ns or gate.is_set())
            del self._blocked[threading.current_thread()]

    def _pass_time(self, nanoseconds, is_done):
        end_ns = self.time_ns + nanoseconds
        self.settle()
        while not is_done() and self.time_ns < end_ns:
            self.time_ns = min([end_ns, *(ns for ns, _ in self._blocked.values())])
            self.settle()
        return is_done()


class _Completion(threading.Event):
    def __init__(self, clock):
        super().__init__()
        self._clock = clock

    def set(self):
        with self._clock._changed:
            super().set()
            self._clock._unfinished -= 1
            self._clock._changed.notify_all()

    def wait(self, timeout):
        return self._clock._pass_time(round(timeout * SECOND), self.is_set)
