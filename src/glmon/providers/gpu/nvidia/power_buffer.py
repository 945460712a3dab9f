"""The driver's own record of a GPU's power: some 120 readings, 20 ms apart."""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any

from glmon.model.clock import MILLISECOND, SECOND, Clock
from glmon.model.metrics import Burst
from glmon.providers.gpu import families
from glmon.providers.gpu.inventory import Card
from glmon.providers.gpu.nvidia.library import number_in

#: The buffer holds 2.4 s.
FETCH_PERIOD_S = 1.8
_MICROSECOND = 1000
# A greater change between the two clocks means that the wall clock was set.
_CLOCK_STEP_NS = 50 * MILLISECOND
_OLDEST_NS = 10 * SECOND
# Readings must come this near an interval's ends for their mean to be its mean. An interval that
# is not much longer is served as well by the instant reading, which is far cheaper.
_COVERAGE_NS = 100 * MILLISECOND
_MAX_UNAVERAGED = 1 << 15


class PowerBuffer:
    """Fetching costs more than all of a sample's other calls together, so an idle GPU's readings
    are let go, all but those just before and just after some work.
    """

    def __init__(self, api: Any, handle: Any, card: Card, clock: Clock) -> None:
        self._api, self._handle, self._card, self._clock = api, handle, card, clock
        self._lock = threading.Lock()
        self._bursts: deque[Burst] = deque(maxlen=256)
        self._unaveraged: deque[tuple[int, float]] = deque(maxlen=_MAX_UNAVERAGED)
        self._averaged_ns = clock.now_ns()
        self._fetches_owed = 0
        self._last_stamp_us = 0
        self._offset_ns = clock.now_ns() - time.time_ns()

    def note_use(self) -> None:
        was_idle, self._fetches_owed = not self._fetches_owed, 2
        # The work may be over already, and `glmon run` about to end with it.
        if was_idle:
            self.fetch()

    def fetch_if_used(self) -> None:
        if self._card.sleep.reason():
            return
        # Samples may be further apart than the buffer is long, so they cannot be relied on to tell.
        with suppress(self._api.NVMLError):
            if self._api.nvmlDeviceGetUtilizationRates(self._handle).gpu:
                self.note_use()
        if self._fetches_owed:
            self._fetches_owed -= 1
            self.fetch()

    def fetch(self) -> None:
        # NVML raises when nothing is new. A real failure shows in the power metric itself.
        with self._lock, suppress(self._api.NVMLError):
            value_type, readings = self._api.nvmlDeviceGetSamples(
                self._handle, self._api.NVML_TOTAL_POWER_SAMPLES, self._last_stamp_us
            )
            self._keep({r.timeStamp: number_in(r.sampleValue, value_type) for r in readings})
        self._follow_wall_clock()

    def mean_since_last_asked(self) -> float | None:
        """None while the GPU is idle, or where the readings do not cover that time."""
        start_ns, end_ns = self._averaged_ns, self._clock.now_ns()
        self._averaged_ns = end_ns
        long_enough = end_ns - start_ns >= 2 * _COVERAGE_NS
        if self._fetches_owed and long_enough:
            self.fetch()
        with self._lock:
            readings = [reading for reading in self._unaveraged if reading[0] > start_ns]
            self._unaveraged.clear()
        if not (readings and long_enough):
            return None
        times, watts = zip(*readings)
        covered = times[0] - start_ns <= _COVERAGE_NS and end_ns - times[-1] <= _COVERAGE_NS
        return sum(watts) / len(watts) if covered else None

    def take(self) -> Iterator[Burst]:
        while self._bursts:
            yield self._bursts.popleft()

    def _keep(self, milliwatts: dict[int, float]) -> None:
        self._follow_wall_clock()
        now_us = time.time_ns() // _MICROSECOND
        after_us = max(self._last_stamp_us, now_us - _OLDEST_NS // _MICROSECOND)
        if stamps := sorted(stamp for stamp in milliwatts if after_us < stamp <= now_us):
            self._last_stamp_us = stamps[-1]
            times = tuple(stamp * _MICROSECOND + self._offset_ns for stamp in stamps)
            watts = tuple(milliwatts[stamp] / 1000 for stamp in stamps)
            self._bursts.append(Burst(families.POWER.id_of(self._card.number), times, watts))
            self._unaveraged.extend(zip(times, watts))

    def _follow_wall_clock(self) -> None:
        """The stamps are the wall clock's. Once it is set, those so far cannot be placed."""
        wall_ns = time.time_ns()
        before_ns, self._offset_ns = self._offset_ns, self._clock.now_ns() - wall_ns
        if abs(self._offset_ns - before_ns) > _CLOCK_STEP_NS:
            self._last_stamp_us = wall_ns // _MICROSECOND


class Fetcher:
    """Empties the buffers in time, whatever the sampling interval, and off the sampling path."""

    def __init__(self, buffers: Sequence[PowerBuffer]) -> None:
        self._buffers = buffers
        self._stopping = threading.Event()
        self._thread = threading.Thread(target=self._run, name="power buffers", daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._thread.join()

    def _run(self) -> None:
        due = time.monotonic() + FETCH_PERIOD_S
        while not self._stopping.wait(due - time.monotonic()):
            due = time.monotonic() + FETCH_PERIOD_S
            for buffer in self._buffers:
                buffer.fetch_if_used()
