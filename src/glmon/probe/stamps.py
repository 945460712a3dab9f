"""What a device's profiling clock is like, from the stamps that it puts on events."""

from __future__ import annotations

import dataclasses
import math
import time
from typing import NamedTuple

import numpy as np
import pyopencl as cl

from glmon.model.clock import MILLISECOND
from glmon.probe.bench import Bench, ReadyKernel
from glmon.probe.child import Message

_HOST_CLOCKS = {
    name: getattr(time, name)
    for name in ("CLOCK_MONOTONIC", "CLOCK_MONOTONIC_RAW", "CLOCK_REALTIME", "CLOCK_BOOTTIME")
    if hasattr(time, name)
}
#: A device's clock this close to one of the host's counts as that one.
_SAME_EPOCH_NS = 5 * MILLISECOND
#: Stamps that gain or lose more than this are not those of one clock that counts nanoseconds.
_MOST_DRIFT = 0.01


class Reading(NamedTuple):
    """One launch: the host's monotonic clock around it, and its four stamps."""

    before: int
    after: int
    stamps: tuple[int, int, int, int]

    @property
    def offset(self) -> int:
        """Of the device's clock, plus however long the enqueue call took to read it."""
        return self.stamps[0] - self.before


class ClockCheck:
    """Takes readings when it is made and again for the result, to see the drift between."""

    def __init__(self, bench: Bench) -> None:
        self._bench = bench
        profiling = cl.command_queue_properties.PROFILING_ENABLE
        self._queue = cl.CommandQueue(bench.context, bench.device, profiling)
        self._tiny = bench.launch("launch_count", 1, bench.upload(np.zeros(1, np.uint32)))
        self._early = self._read(self._tiny, 100)

    def result(self) -> Message:
        late = self._read(self._tiny, 100)
        long = self._read(self._bench.arithmetic(np.float32, 0.03).launch, 3)
        if not (self._early and late and long):
            return dict.fromkeys(
                ("base", "resolution_ns", "drift_ppm", "duration_ratio", "stamps_in_order")
            )
        readings = self._early + late + long
        first, last = (min(group, key=lambda r: r.offset) for group in (self._early, late))
        drift = (last.offset - first.offset) / (last.before - first.before)
        steady = abs(drift) < _MOST_DRIFT
        origin = readings[0].stamps[0]
        return {
            "base": _base(last) if steady else "none",
            "resolution_ns": math.gcd(*(s - origin for r in readings for s in r.stamps)) or None,
            "drift_ppm": drift * 1e6 if steady else None,
            "duration_ratio": max((r.stamps[3] - r.stamps[2]) / (r.after - r.before) for r in long),
            "stamps_in_order": all(list(r.stamps) == sorted(r.stamps) for r in readings),
        }

    def _read(self, launch: ReadyKernel, count: int) -> list[Reading]:
        """Nothing, if the driver refuses to give stamps."""
        launch = dataclasses.replace(launch, queue=self._queue)
        readings = []
        for _ in range(count):
            before = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
            event = launch()
            event.wait()
            after = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
            profile = event.profile
            try:
                stamps = (profile.queued, profile.submit, profile.start, profile.end)
            except cl.Error:
                return []
            readings.append(Reading(before, after, stamps))
        return readings


def _base(reading: Reading) -> str:
    monotonic = time.clock_gettime_ns(time.CLOCK_MONOTONIC)
    distances = {
        name: abs(time.clock_gettime_ns(clock) - monotonic - reading.offset)
        for name, clock in _HOST_CLOCKS.items()
    }
    # To the millisecond, so that of two clocks that agree the first is always named.
    nearest = min(distances, key=lambda name: distances[name] // MILLISECOND)
    return nearest if distances[nearest] < _SAME_EPOCH_NS else "device"
