"""From CUPTI's raw samples to readings: their stamps checked and moved, their counts scaled."""

from __future__ import annotations

import time
from collections.abc import Iterator, Sequence
from operator import mul
from typing import NamedTuple

from glmon.model.clock import MILLISECOND, SECOND, boot_ns
from glmon.providers.gpu.counters.cupti.selection import ChosenCounter
from glmon.providers.gpu.counters.cupti.session import RawSample, SamplingError
from glmon.providers.gpu.counters.stream import CounterReading

#: Counts were exact over pauses of this length. Over a longer one they might have wrapped.
_LONGEST_NS = 3 * SECOND
#: CUPTI fits the GPU's clock to the host's anew for each decoding, so the joins are not exact.
_JOIN_NS = 100_000
#: How far a stamp may lie outside the time in which it must have been taken.
_SLACK_NS = 50 * MILLISECOND
#: The newest sample ends about this near to its decoding.
_NEWEST_WITHIN_NS = 10 * MILLISECOND
#: Counters in different parts of the chip are not read at quite the same moment. A share that is
#: further past 100% than this is no rounding.
_HIGHEST_SHARE = 125.0
_MOST_STALE = 2000


class ClockJumpError(SamplingError):
    """The wall clock was set or the machine was suspended, so the samples cannot be placed."""


def wall_offset_ns() -> int:
    """What to add to a Unix time to get one of `boot_ns`."""
    tries = [(boot_ns(), time.time_ns(), boot_ns()) for _ in range(3)]
    before, wall, after = min(tries, key=lambda clocks: clocks[2] - clocks[0])
    return (before + after) // 2 - wall


def _suspended_ns() -> int:
    return min(-time.monotonic_ns() + boot_ns() for _ in range(3))


class CountScales(NamedTuple):
    """What turns a sample's counts into values."""

    #: For each rate, to be divided by the nanoseconds.
    of_rates: list[float]
    #: For each share, to be divided by the cycles.
    of_shares: list[float]
    #: The rates that must first be multiplied by the memory's cycles.
    by_memory_cycles: list[int]


def scales_for(
    counters: Sequence[ChosenCounter], share_peaks: Sequence[float], memory_bytes_a_cycle: float
) -> CountScales:
    if not all(peak > 0 for peak in share_peaks):
        raise SamplingError(f"CUPTI gives the counters' peak rates as {share_peaks}")
    rates = [counter for counter in counters if not counter.is_share]
    of_peak = memory_bytes_a_cycle / 100
    return CountScales(
        [1e9 * (of_peak if rate.is_of_memory_peak else rate.wanted.bytes_each) for rate in rates],
        [100 / peak for peak in share_peaks],
        [column for column, rate in enumerate(rates) if rate.is_of_memory_peak],
    )


class ReadingMaker:
    """For the samples of one session. It is made before the session starts."""

    def __init__(self, period_ns: int | None, first_offset_ns: int) -> None:
        """`period_ns` is None where it varies. `first_offset_ns` held when CUPTI started."""
        self._period_ns = period_ns
        self._first_offset_ns = first_offset_ns
        self._offset_ns = wall_offset_ns()
        self._suspended_ns = _suspended_ns()
        self._began_ns = boot_ns()
        self._end_ns = 0
        self._is_first = True
        self._stale: list[list[float]] = []

    def make(
        self, samples: list[RawSample], decoded_ns: int, scales: CountScales
    ) -> list[CounterReading]:
        """Those that cannot be trusted are left out. Raises `ClockJumpError`."""
        offset_ns = self._offset_for(samples, decoded_ns)
        if self._is_first and samples:
            # It starts at some time before the session, and its counts do not.
            samples, self._is_first = samples[1:], False
        readings = []
        of_rates, of_shares, by_memory_cycles = scales
        rates = len(of_rates)
        for start_ns, end_ns, counts in self._placed(samples, offset_ns, boot_ns() + _SLACK_NS):
            # False for a NaN too, which CUPTI gives for a counter that it did not get.
            if not sum(counts) >= 0:
                continue
            for column in by_memory_cycles:
                counts[column] *= counts[-2]
            length_ns, cycles = end_ns - start_ns, counts[-1] or 1.0
            values = [count / length_ns for count in map(mul, counts, of_rates)]
            shares = [count / cycles for count in map(mul, counts[rates:], of_shares)]
            if shares and (highest := max(shares)) > 100:
                if highest > _HIGHEST_SHARE:
                    continue
                shares = [min(share, 100.0) for share in shares]
            readings.append(CounterReading(start_ns, end_ns, values + shares))
        return readings

    def _offset_for(self, samples: Sequence[RawSample], decoded_ns: int) -> int:
        offset_ns = wall_offset_ns()
        jumps = (offset_ns - self._offset_ns, _suspended_ns() - self._suspended_ns)
        if max(map(abs, jumps)) > MILLISECOND:
            raise ClockJumpError("the clock was set, or the machine suspended")
        newest_ns = next((end for start, end, _ in reversed(samples) if end > start), 0)
        # NVIDIA does not say whether the stamps follow a wall clock that has been set.
        age_ns = decoded_ns - newest_ns
        if abs(age_ns - self._first_offset_ns) < _NEWEST_WITHIN_NS < abs(age_ns - offset_ns):
            return self._first_offset_ns
        return offset_ns

    def _placed(
        self, samples: Sequence[RawSample], offset_ns: int, latest_ns: int
    ) -> Iterator[RawSample]:
        earliest_ns = self._began_ns - _SLACK_NS
        for start_ns, end_ns, counts in samples:
            if start_ns == end_ns:
                # Under load the counts may come with an old stamp, or none.
                if len(self._stale) < _MOST_STALE:
                    self._stale.append(counts)
                continue
            start_ns += offset_ns
            end_ns += offset_ns
            if self._stale:
                yield from self._restamped(start_ns)
            length_ns = end_ns - start_ns
            if abs(start_ns - self._end_ns) <= _JOIN_NS:
                start_ns = self._end_ns
            if (
                0 < length_ns <= _LONGEST_NS
                and max(self._end_ns, earliest_ns) <= start_ns < end_ns <= latest_ns
            ):
                self._end_ns = end_ns
                yield start_ns, end_ns, counts

    def _restamped(self, until_ns: int) -> Iterator[RawSample]:
        """The stale samples, if at one a period they just fill the time up to the next good one."""
        stale, self._stale = self._stale, []
        if (
            self._period_ns
            and abs(until_ns - self._end_ns - len(stale) * self._period_ns) <= _JOIN_NS
        ):
            for counts in stale:
                start_ns, self._end_ns = self._end_ns, self._end_ns + self._period_ns
                yield start_ns, self._end_ns, counts
