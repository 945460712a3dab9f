"""The readings that NVIDIA's driver takes by itself and keeps for some seconds.

Utilisation: NVML's plain figure covers only a part of the time, on an H200 100 ms of every 200. But
the driver also keeps the mean of each 200 ms, with no gaps between them, stamped at its end. An
interval's mean is put together from those windows, and so is known only once the window that holds
its end has closed.

Power: the driver keeps some 120 readings, 20 ms apart.
"""

from __future__ import annotations

import threading
import time
from collections import deque
from collections.abc import Iterator, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

from glmon.model.clock import MILLISECOND, SECOND, Clock
from glmon.model.metrics import Burst, Unit
from glmon.providers.checks import is_possible
from glmon.providers.gpu import families
from glmon.providers.gpu.nvidia.gpm import GpmReader
from glmon.providers.gpu.nvidia.library import NOT_FOUND, NvmlDevice, code_of, number_in

_MICROSECOND = 1000
# A greater change between the two clocks means that the wall clock was set.
_CLOCK_STEP_NS = 50 * MILLISECOND
_OLDEST_NS = 10 * SECOND

#: The driver keeps about 70 windows, of a sixth of a second at least.
KEEP_UP_NS = 5 * SECOND
_LONGEST_WINDOW_NS = 1500 * MILLISECOND
# A window was seen to come 3 ms after its stamp, and to be up to 2 ms longer than usual.
_MARGIN_NS = 15 * MILLISECOND
# A mean needs this much of its interval, which the stamps' jitter must not spoil.
_LEAST_COVERED = 0.95

#: The power buffer holds 2.4 s.
FETCH_PERIOD_S = 1.8
# Readings must come this near an interval's ends for their mean to be its mean. An interval that
# is not much longer is served as well by the instant reading, which is far cheaper.
_COVERAGE_NS = 100 * MILLISECOND
_MAX_UNAVERAGED = 1 << 15


class SampleBuffer:
    """Of one quantity of one GPU. `kind` is an nvmlSamplingType_t."""

    def __init__(self, gpu: NvmlDevice, kind: int, clock: Clock) -> None:
        self._gpu, self._kind, self.clock = gpu, kind, clock
        self._last_stamp_us = 0
        self._offset_ns = clock.now_ns() - time.time_ns()

    def fetch(self) -> list[tuple[int, float]]:
        """The readings that are new, oldest first and on the monitor's clock. Raises NVMLError."""
        try:
            value_type, readings = self._gpu.ask("Samples", self._kind, self._last_stamp_us)
        except self._gpu.api.NVMLError as error:
            if code_of(error) != NOT_FOUND:
                raise
            value_type, readings = 0, []
        now_us = self._follow_wall_clock()
        after_us = max(self._last_stamp_us, now_us - _OLDEST_NS // _MICROSECOND)
        new = {r.timeStamp: r.sampleValue for r in readings if after_us < r.timeStamp <= now_us}
        self._last_stamp_us = max(new, default=self._last_stamp_us)
        return [
            (stamp * _MICROSECOND + self._offset_ns, number_in(new[stamp], value_type))
            for stamp in sorted(new)
        ]

    def _follow_wall_clock(self) -> int:
        """The stamps are the wall clock's. Once it is set, those so far cannot be placed."""
        wall_ns = time.time_ns()
        before_ns, self._offset_ns = self._offset_ns, self.clock.now_ns() - wall_ns
        if abs(self._offset_ns - before_ns) > _CLOCK_STEP_NS:
            self._last_stamp_us = wall_ns // _MICROSECOND
        return wall_ns // _MICROSECOND


class _Window(NamedTuple):
    start_ns: int
    end_ns: int
    percent: float
    #: How far above its mean it is taken to end, and how far below it to begin.
    tilt: float

    def work_until(self, time_ns: int) -> float:
        """In percent times nanoseconds."""
        length_ns = self.end_ns - self.start_ns
        part = min(1.0, max(0.0, (time_ns - self.start_ns) / length_ns))
        return length_ns * part * (self.percent - self.tilt * (1 - part))


class UtilisationMeans:
    """One GPU's. Fetching windows takes 2 ms of CPU, so it is not done where the answer is 0."""

    def __init__(self, gpu: NvmlDevice, clock: Clock, with_memory: bool) -> None:
        """Raises NVMLError."""
        #: Tells cheaply, if somewhat late and with no stamps, whether anything has run.
        self.idle_probe: GpmReader | None = None
        self._api, self._clock = gpu.api, clock
        self._busy = _Windows(SampleBuffer(gpu, gpu.api.NVML_GPU_UTILIZATION_SAMPLES, clock))
        self._memory: _Windows | None = None
        if with_memory and self.offered:
            with suppress(gpu.api.NVMLError):
                memory = _Windows(SampleBuffer(gpu, gpu.api.NVML_MEMORY_UTILIZATION_SAMPLES, clock))
                self._memory = memory if memory.offered else None
        self._ended_ns = self._worked_ns = clock.now_ns()

    @property
    def offered(self) -> bool:
        return self._busy.offered

    @property
    def has_memory(self) -> bool:
        return self._memory is not None

    @property
    def lag_ns(self) -> int:
        return self._busy.length_ns + _MARGIN_NS

    def fetch(self) -> None:
        for windows in filter(None, (self._busy, self._memory)):
            windows.fetch()

    def until(self, end_ns: int, instant: Any) -> list[float | None]:
        """The GPU's mean since the last call, then its memory's. `instant` is NVML's figure."""
        start_ns, self._ended_ns = self._ended_ns, end_ns
        if instant.gpu or not self._has_been_idle():
            self._worked_ns = self._clock.now_ns()
        if self._worked_ns < start_ns - 2 * self._busy.length_ns:
            busy = self._busy.pass_over(end_ns)
        elif (busy := self._busy.mean(start_ns, end_ns)) is None and self._busy.stopped:
            # In case the driver rests with the GPU.
            busy = None if instant.gpu else 0.0
        if self._memory is None:
            return [busy]
        if busy == 0 and not instant.memory:
            return [busy, self._memory.pass_over(end_ns)]
        return [busy, self._memory.mean(start_ns, end_ns)]

    def _has_been_idle(self) -> bool:
        with suppress(self._api.NVMLError):
            return self.idle_probe is not None and list(self.idle_probe.read()) == [0]
        return False


class _Windows:
    def __init__(self, buffer: SampleBuffer) -> None:
        self.length_ns = 0
        self._buffer, self._clock = buffer, buffer.clock
        self._windows: deque[_Window] = deque()
        self._last: tuple[int, float] | None = None
        self.fetch()

    @property
    def offered(self) -> bool:
        """Whether the driver keeps such windows for this GPU."""
        return bool(self._windows)

    @property
    def stopped(self) -> bool:
        return self._clock.now_ns() - self._windows[-1].end_ns > _LONGEST_WINDOW_NS

    def fetch(self) -> None:
        if self._last and 0 <= self._clock.now_ns() - self._last[0] < self.length_ns:
            return
        for end_ns, percent in self._buffer.fetch():
            start_ns, before = self._last or (end_ns, percent)
            if 0 < end_ns - start_ns <= _LONGEST_WINDOW_NS and percent <= 100:
                # Work that began or ended in this window lies towards the busier neighbour.
                room = min(percent, 100 - percent)
                tilt = max(-room, min(room, percent - before))
                self._windows.append(_Window(start_ns, end_ns, percent, tilt))
                self.length_ns = end_ns - start_ns
            self._last = end_ns, percent

    def pass_over(self, end_ns: int) -> float | None:
        """For an interval that is known to have been idle."""
        self._forget_before(end_ns)
        return 0.0

    def mean(self, start_ns: int, end_ns: int) -> float | None:
        """None where the windows do not cover that time.

        Where the newest window ends too early, it is the mean over as long a time that ends there.
        """
        self.fetch()
        if end_ns <= start_ns or self.stopped:
            return None
        # Within a window nothing is known, so a shorter interval is given a whole one's mean.
        length_ns = max(end_ns - start_ns, self.length_ns)
        end_ns = min(end_ns, self._windows[-1].end_ns)
        start_ns = end_ns - length_ns
        work = covered_ns = 0.0
        for window in self._windows:
            work += window.work_until(end_ns) - window.work_until(start_ns)
            covered_ns += max(0, min(window.end_ns, end_ns) - max(window.start_ns, start_ns))
        self._forget_before(end_ns)
        if covered_ns < _LEAST_COVERED * length_ns:
            return None
        return min(100.0, max(0.0, work / covered_ns))

    def _forget_before(self, time_ns: int) -> None:
        while len(self._windows) > 1 and self._windows[0].end_ns < time_ns - _LONGEST_WINDOW_NS:
            self._windows.popleft()


class PowerBuffer:
    """Fetching costs more than all of a sample's other calls together, so an idle GPU's readings
    are let go, all but those just before and just after some work.
    """

    def __init__(self, gpu: NvmlDevice, clock: Clock) -> None:
        #: The GPU's power limit, against which a reading may be impossible.
        self.limit: float | None = None
        self._gpu, self._api, self._clock = gpu, gpu.api, clock
        self._buffer = SampleBuffer(gpu, gpu.api.NVML_TOTAL_POWER_SAMPLES, clock)
        self._lock = threading.Lock()
        self._bursts: deque[Burst] = deque(maxlen=256)
        self._unaveraged: deque[tuple[int, float]] = deque(maxlen=_MAX_UNAVERAGED)
        self._averaged_ns = clock.now_ns()
        self._fetches_owed = 0

    def note_use(self) -> None:
        was_idle, self._fetches_owed = not self._fetches_owed, 2
        # The work may be over already, and `glmon run` about to end with it.
        if was_idle:
            self.fetch()

    def fetch_if_used(self) -> None:
        if self._gpu.card.sleep.reason():
            return
        # Samples may be further apart than the buffer is long, so they cannot be relied on to tell.
        with suppress(self._api.NVMLError):
            if self._gpu.ask("UtilizationRates").gpu:
                self.note_use()
        if self._fetches_owed:
            self._fetches_owed -= 1
            self.fetch()

    def fetch(self) -> None:
        # A failure shows in the power metric itself.
        with self._lock, suppress(self._api.NVMLError):
            readings = [(at_ns, milliwatts / 1000) for at_ns, milliwatts in self._buffer.fetch()]
            if kept := [pair for pair in readings if is_possible(pair[1], Unit.WATTS, self.limit)]:
                self._bursts.append(Burst(families.POWER.id_of(self._gpu.card.number), *zip(*kept)))
                self._unaveraged.extend(kept)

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


class PowerFetchThread:
    """Empties the power buffers in time, whatever the sampling interval.

    Not `Provider.keep_up`: that waits its turn behind other providers and behind a sample's pause
    for late readings, which together can outlast the 0.6 s that a buffer has to spare.
    """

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
