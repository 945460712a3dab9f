"""One GPU's stream: fine readings while it works, one a second while it idles."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from glmon.model.clock import MILLISECOND, SECOND, boot_ns
from glmon.model.metrics import Metric
from glmon.providers.gpu.counters.cupti import obstacles
from glmon.providers.gpu.counters.cupti.activity import WorkDetector
from glmon.providers.gpu.counters.cupti.api import CuptiError
from glmon.providers.gpu.counters.cupti.readings import ClockJumpError, ReadingMaker, scales_for
from glmon.providers.gpu.counters.cupti.selection import CounterSet
from glmon.providers.gpu.counters.cupti.session import (
    PERIOD_NS,
    HardwareOverflowError,
    SamplingError,
    SamplingSession,
)
from glmon.providers.gpu.counters.stream import CounterReading, ObstacleError

#: Each decoding has a fixed cost of 2 ms, and the image must hold all that it takes in. With a
#: `read` each second, this makes two of about equal size.
_DECODE_WITHIN_NS = 520 * MILLISECOND
#: An idle reading is left to a `read` where there is one each second.
_IDLE_READING_WITHIN_NS = 1200 * MILLISECOND
_IDLE_READING_NS = 900 * MILLISECOND
_WATCH_EVERY_NS = 100 * MILLISECOND
#: A second failure this soon after one will not be the last.
_QUICKLY_NS = 30 * SECOND
#: For so long, decodings may give no reading.
_MOST_EMPTY_NS = 5 * SECOND
_TRIES_FOR_FIRST_SAMPLE = 50


class CuptiStream:
    """Decoding costs as much on an idle GPU as on a busy one, so an idle session is stopped."""

    def __init__(
        self,
        metrics: Sequence[Metric],
        counters: CounterSet,
        memory_bytes_a_cycle: float,
        open_session: Callable[[], SamplingSession],
        work: WorkDetector,
        first_offset_ns: int,
        on_overflowing: Callable[[], object],
    ) -> None:
        """Raises `HardwareOverflowError` for a set that overflows at once."""
        self.metrics = metrics
        self._counters = counters
        self._memory_bytes_a_cycle = memory_bytes_a_cycle
        self._open_session = open_session
        self._work = work
        self._first_offset_ns = first_offset_ns
        self._on_overflowing = on_overflowing
        self._readings: list[CounterReading] = []
        self._failed_ns: int | None = None
        self._begin()

    def keep_up(self) -> int:
        with self._recovering():
            if boot_ns() >= self._due_ns:
                self._collect()
            elif not self._session.is_running:
                self._follow_work()
        wait_ns = max(0, self._due_ns - boot_ns())
        return wait_ns if self._session.is_running else min(wait_ns, _WATCH_EVERY_NS)

    def read(self, *, last: bool = False) -> list[CounterReading]:
        if last or self._session.is_running or boot_ns() - self._decoded_ns >= _IDLE_READING_NS:
            with self._recovering():
                self._collect()
        readings, self._readings = self._readings, []
        return readings

    def close(self) -> None:
        self._session.close()

    @property
    def _due_ns(self) -> int:
        is_running = self._session.is_running
        return self._decoded_ns + (_DECODE_WITHIN_NS if is_running else _IDLE_READING_WITHIN_NS)

    def _begin(self) -> None:
        self._session = session = self._open_session()
        try:
            self._maker = ReadingMaker(
                PERIOD_NS if session.is_timed else None, self._first_offset_ns
            )
            session.start()
            for _ in range(_TRIES_FOR_FIRST_SAMPLE):
                self._await_sample()
                self._decoded_ns = self._last_reading_ns = boot_ns()
                if samples := session.decode():
                    break
            else:
                raise SamplingError("CUPTI started sampling, and gave no sample")
            counters = self._counters.counters
            peaks = session.peaks([counter.name for counter in counters if counter.is_share])
            self._scales = scales_for(counters, peaks, self._memory_bytes_a_cycle)
            self._readings += self._maker.make(samples, session.decoded_ns, self._scales)
        except BaseException:
            session.close()
            raise

    def _await_sample(self) -> None:
        time.sleep(2 * self._session.longest_period_ns / SECOND)

    def _collect(self) -> None:
        session = self._session
        if not session.is_running:
            session.start()
            self._await_sample()
            session.stop()
        self._decode()
        self._follow_work()

    def _follow_work(self) -> None:
        self._work.ask_nvml()
        if self._session.is_running and not self._work.is_working:
            self._session.stop()
            self._decode()
        if self._work.is_working and not self._session.is_running:
            self._session.start()

    def _decode(self) -> None:
        before_ns, self._decoded_ns = self._decoded_ns, boot_ns()
        samples = self._session.decode()
        readings = self._maker.make(samples, self._session.decoded_ns, self._scales)
        self._readings += readings
        if readings:
            self._last_reading_ns = self._decoded_ns
        elif before_ns - self._last_reading_ns > _MOST_EMPTY_NS:
            raise SamplingError("for seconds, CUPTI gave no sample with sound stamps and counts")
        self._work.consider(readings)

    @contextmanager
    def _recovering(self) -> Iterator[None]:
        """Begins a new session where this one cannot go on. The time between is a gap."""
        try:
            yield
        except ClockJumpError:
            self._begin_again()
        except (SamplingError, CuptiError) as error:
            before_ns, self._failed_ns = self._failed_ns, boot_ns()
            if before_ns is not None and self._failed_ns - before_ns < _QUICKLY_NS:
                raise self._give_up(error) from error
            self._begin_again()

    def _begin_again(self) -> None:
        self.close()
        try:
            self._begin()
        except (SamplingError, CuptiError) as error:
            raise self._give_up(error) from error

    def _give_up(self, error: Exception) -> ObstacleError:
        self.close()
        if isinstance(error, HardwareOverflowError):
            self._on_overflowing()
        return ObstacleError(obstacles.of_sampling(error))
