"""The metric streamer: the GPU writes a report of its counters about every millisecond."""

from __future__ import annotations

import ctypes
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, suppress
from ctypes import byref, c_size_t, c_uint64, c_void_p

from glmon.model.clock import MILLISECOND, SECOND, boot_ns
from glmon.model.metrics import Metric
from glmon.model.platform import Gpu
from glmon.providers.gpu import families
from glmon.providers.gpu.counters.level_zero import api, obstacles
from glmon.providers.gpu.counters.level_zero.api import LevelZeroError, ZeLoader
from glmon.providers.gpu.counters.level_zero.group import MetricGroup
from glmon.providers.gpu.counters.stream import CounterReading, ObstacleError

# The driver rounds it down to a power of two of the GPU's ticks: 0.85 to 1.37 ms.
_PERIOD_NS = 1_500_000
# The GPU reports at each switch of context too. Such reports are joined until they are this long.
_SHORTEST_NS = 600_000
# A longer report spans lost ones, and a counter of 32 bits may have gone round within it.
_LONGEST_NS = 100 * MILLISECOND
# How far two mappings of one moment to the host's clock may differ.
_JITTER_NS = 200_000
# How long the kernel may take to hand a report over.
_DELAY_NS = 100 * MILLISECOND

_DRAIN_NS = 250 * MILLISECOND
_BUFFER_REPORTS, _BATCH_REPORTS = 32768, 1024
# With no usable report for this long the stream has failed. Left unread as long, it is stale.
_PATIENCE_NS = 5 * SECOND

# Reports are stamped by a counter of 32 or 56 bits, at a power of two times the rate of the
# device's timer. All of those go round in a multiple of this many ticks: 14 s or more.
_CYCLE_TICKS = 1 << 29

_CAVEAT = "counting keeps the GPU awake; not checked on hardware"


class MetricStreamer:
    """Making one raises `LevelZeroError` or `ObstacleError`."""

    def __init__(self, loader: ZeLoader, gpu: Gpu, driver: c_void_p, device: c_void_p) -> None:
        self._loader, self._device = loader, device
        self._group = MetricGroup(loader, gpu, device)
        self.metrics = _metrics(gpu, self._group.has_busy)
        properties = loader.properties("zeDeviceGetProperties", device, api.ZeDeviceProperties)
        # The driver truncates a quotient, so 19.2 MHz can come as 19,199,999.
        self._tick_ns: float = SECOND / round(properties.timerResolution, -3)
        with ExitStack() as held:
            context = loader.create("zeContextCreate", driver, byref(api.ZeContextDesc()))
            held.callback(self._release, "zeContextDestroy", context)
            activate = ("zetContextActivateMetricGroups", context, device)
            loader.call(*activate, 1, byref(self._group.handle))
            held.callback(self._release, *activate, 0, None)
            # The driver makes its buffer twice as large as the count at which it would notify.
            wish = api.ZetMetricStreamerDesc(
                notifyEveryNReports=_BUFFER_REPORTS // 2, samplingPeriod=_PERIOD_NS
            )
            self._handle = loader.create(
                "zetMetricStreamerOpen", context, device, self._group.handle, byref(wish), None
            )
            held.callback(self._release, "zetMetricStreamerClose", self._handle)
            self._raw = ctypes.create_string_buffer(self._read_data(0, None))
            self._held = held.pop_all()
        self._joiner = _ReportJoiner()
        self._opened_ns = self._drained_ns = self._usable_ns = boot_ns()

    def keep_up(self) -> int:
        if (wait_ns := self._drained_ns + _DRAIN_NS - boot_ns()) > 0:
            return wait_ns
        self._drain()
        return _DRAIN_NS

    def read(self, *, last: bool = False) -> list[CounterReading]:
        self._drain()
        if last:
            self._joiner.finish()
        readings, self._joiner.readings = self._joiner.readings, []
        return readings

    def close(self) -> None:
        self._held.close()

    def _release(self, function: str, *arguments: object) -> None:
        with suppress(LevelZeroError):  # A GPU that is lost has nothing left to release.
            self._loader.call(function, *arguments)

    def _drain(self) -> None:
        before_ns, self._drained_ns = self._drained_ns, boot_ns()
        try:
            reports = [report for raw in self._batches() for report in self._group.calculate(raw)]
            _, host_ns, device_ns = min(self._read_clocks() for _ in range(3))
        except LevelZeroError as error:
            raise ObstacleError(obstacles.stopped(error)) from None
        if host_ns - before_ns >= _PATIENCE_NS:  # They could be a whole cycle older than they seem.
            self._usable_ns = host_ns
            return
        cycle_ns = _CYCLE_TICKS * self._tick_ns
        for stamp_ns, length_ns, *values in reports:
            age_ns = (device_ns - stamp_ns + _JITTER_NS) % cycle_ns - _JITTER_NS
            end_ns = host_ns - round(age_ns)
            # A stream's first report may be reckoned from the last of an earlier stream.
            recent = end_ns >= before_ns - _DELAY_NS and end_ns - length_ns >= self._opened_ns
            if recent and 0 < length_ns <= _LONGEST_NS:
                self._joiner.add(end_ns, int(length_ns), values)
                self._usable_ns = host_ns
        if host_ns - self._usable_ns >= _PATIENCE_NS:
            cause = "its reports' times do not fit its clock" if reports else "it sends no reports"
            raise ObstacleError(obstacles.stopped(cause))

    def _batches(self) -> Iterator[bytes]:
        for _ in range(2 * _BUFFER_REPORTS // _BATCH_REPORTS):
            try:
                size = self._read_data(len(self._raw), self._raw)
            except LevelZeroError as error:
                if error.code != api.ZE_RESULT_WARNING_DROPPED_DATA:
                    raise
                continue  # The buffer overflowed, so new reports may lie among these.
            if size:
                yield ctypes.string_at(self._raw, size)
            if size < len(self._raw) // 2:
                return

    def _read_data(self, room: int, raw: object) -> int:
        """The bytes read or, given no room, the room that a batch needs."""
        size = c_size_t(room)
        self._loader.call(
            "zetMetricStreamerReadData", self._handle, _BATCH_REPORTS, byref(size), raw
        )
        return size.value

    def _read_clocks(self) -> tuple[int, int, float]:
        """How long it took, the host's time, and the device's within its cycle.

        The host's time that the driver gives is of another clock than ours.
        """
        unused, ticks = c_uint64(), c_uint64()
        start_ns = boot_ns()
        self._loader.call("zeDeviceGetGlobalTimestamps", self._device, byref(unused), byref(ticks))
        took_ns = boot_ns() - start_ns
        return took_ns, start_ns + took_ns // 2, ticks.value % _CYCLE_TICKS * self._tick_ns


class _ReportJoiner:
    """Turns reports into readings. Short ones are joined, and so are those of an idle GPU."""

    def __init__(self) -> None:
        self.readings: list[CounterReading] = []
        self._start_ns = self._end_ns = 0
        #: Bytes read and written, then each percentage times nanoseconds.
        self._sums: list[float] = []

    def add(self, end_ns: int, length_ns: int, values: Sequence[float]) -> None:
        if end_ns - length_ns > self._end_ns + _JITTER_NS:
            self.finish()
            self._start_ns = end_ns - length_ns
        self._end_ns = max(self._end_ns, end_ns)
        amounts = [*values[:2], *(percent * length_ns for percent in values[2:])]
        self._sums = [a + b for a, b in zip(self._sums, amounts)] if self._sums else amounts
        if self._end_ns - self._start_ns >= _SHORTEST_NS:
            self.finish()

    def finish(self) -> None:
        start_ns, length_ns = self._start_ns, self._end_ns - self._start_ns
        if self._sums and length_ns > 0:
            read, written, *shares = (amount / length_ns for amount in self._sums)
            rates = (read * SECOND, written * SECOND, (read + written) * SECOND)
            values = (*rates, *(min(share, 100.0) for share in shares))
            previous = self.readings[-1] if self.readings else None
            if previous and previous.end_ns == start_ns and not any((*values, *previous.values)):
                start_ns = self.readings.pop().start_ns
            self.readings.append(CounterReading(start_ns, self._end_ns, values))
        self._start_ns, self._sums = self._end_ns, []


def _metrics(gpu: Gpu, has_busy: bool) -> list[Metric]:
    traffic = "what passes its own caches"
    if gpu.integrated:
        traffic += ", though some may hit a cache that it shares with the CPU"
    notes = {
        families.MEMORY_READ: traffic,
        families.MEMORY_WRITE: traffic,
        families.MEMORY_BANDWIDTH: traffic,
        families.EU_ACTIVE: "time executing, without stalls",
    }
    if has_busy:
        notes[families.BUSY] = "time running commands, perhaps without the video engines"
    return [
        spec.metric(gpu.number, source="Level Zero (metric streamer)", note=f"{note}; {_CAVEAT}")
        for spec, note in notes.items()
    ]
