"""Turns one GPU's readings into each sample's means, and the fine readings that go with them."""

from __future__ import annotations

from array import array
from bisect import bisect_left, bisect_right
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import repeat
from operator import add, mul, sub

from glmon.model.clock import MILLISECOND, SECOND
from glmon.model.metrics import LONGEST_STEP_NS, Metric
from glmon.providers.gpu import families
from glmon.providers.gpu.counters.messages import CountedInterval
from glmon.providers.gpu.counters.state import LEAST_COVERED
from glmon.providers.gpu.counters.stream import CounterReading

# The monitor may nudge the clock between two samples, so stamps keep clear of a burst's limit.
_STEP_NS = LONGEST_STEP_NS - 5 * MILLISECOND
#: After this long, a burst's reading is not taken to hold back to the one before it.
BREAK_NS = LONGEST_STEP_NS + 5 * MILLISECOND
# A stream holds an idle GPU's readings back for about a second.
_LONGEST_HOLD_NS = 1500 * MILLISECOND
_IDLE_PERCENT = 1
# A device's clock is mapped to ours anew at each read, which moves its stamps by less than this.
_JITTER_NS = 100_000
# No stream leaves its GPU unread for so long, so the machine was suspended.
_LONGEST_READING_NS = 30 * SECOND
# The agent asks every few seconds. If it has been stopped, older readings than these are lost.
_MOST_READINGS = 1 << 14
# Veltkamp's splitting with this factor rounds to the nearest number of 12 significant bits.
_SPLITTER = float(2 ** (53 - 12) + 1)


class IntervalCutter:
    def __init__(self, gpu_number: int, metrics: Sequence[Metric]) -> None:
        available = {metric.id: metric for metric in metrics if not metric.unavailable}
        both = families.MEMORY_BANDWIDTH.metric(gpu_number)
        ways = [spec.id_of(gpu_number) for spec in (families.MEMORY_READ, families.MEMORY_WRITE)]
        #: The columns to add up for `memory_bandwidth`, where the stream does not give that.
        self._ways: list[int] = []
        if both.id not in available and all(way in available for way in ways):
            self._ways = [list(available).index(way) for way in ways]
            available[both.id] = replace(available[ways[0]], id=both.id, label=both.label)
        self.metrics = tuple({**{metric.id: metric for metric in metrics}, **available}.values())
        #: The end of the newest reading.
        self.read_ns = 0
        self._ids = tuple(available)
        self._activity_id = families.EU_ACTIVE.id_of(gpu_number)
        self._newest: Sequence[float] = ()
        self._starts: list[int] = []
        self._ends: list[int] = []
        self._rows: list[Sequence[float]] = []
        #: How many of those have gone out as fine readings, and the stamp of the last that did.
        self._sent, self._sent_ns = 0, -BREAK_NS

    def add(self, readings: Iterable[CounterReading]) -> None:
        starts, ends, rows = self._starts, self._ends, self._rows
        for start_ns, end_ns, values in readings:
            if start_ns - self.read_ns <= _JITTER_NS:
                start_ns = self.read_ns
            if 0 < end_ns - start_ns <= _LONGEST_READING_NS:
                self.read_ns, self._newest = end_ns, values
                starts.append(start_ns)
                ends.append(end_ns)
                rows.append(values)
        self._forget(max(0, len(rows) - _MOST_READINGS))

    def can_stand_in(self, until_ns: int) -> bool:
        """Whether the newest reading is recent, and that of an idle GPU."""
        activity = dict(zip(self._ids, self._newest)).get(self._activity_id, 100)
        return activity < _IDLE_PERCENT and 0 < until_ns - self.read_ns <= _LONGEST_HOLD_NS

    def cut(self, start_ns: int, end_ns: int, *, stand_in: bool = False) -> CountedInterval:
        """Forgets what lies before `end_ns`. A stand-in counts in the means alone."""
        starts, ends, rows = self._starts, self._ends, self._rows
        if stand_in:
            starts, ends, rows = [*starts, self.read_ns], [*ends, end_ns], [*rows, self._newest]
        columns = self._columns(rows)
        means = _means(starts, ends, columns, start_ns, end_ns)
        sent, due = self._sent, max(self._sent, bisect_left(self._starts, end_ns))
        times_ns, indices = self._steps(sent, due)
        if indices == list(range(sent, due)):
            values = [_rounded(column[sent:due]) for column in columns]
        else:
            values = [_rounded([column[index] for index in indices]) for column in columns]
        self._sent = due
        self._forget(bisect_right(self._ends, end_ns))
        return CountedInterval(self._ids, means, array("q", times_ns), values)

    def _forget(self, count: int) -> None:
        del self._starts[:count], self._ends[:count], self._rows[:count]
        self._sent = max(0, self._sent - count)

    def _columns(self, rows: Sequence[Sequence[float]]) -> list[Sequence[float]]:
        columns: list[Sequence[float]] = list(zip(*rows))
        if columns and self._ways:
            columns.append(list(map(add, *(columns[way] for way in self._ways))))
        return columns

    def _steps(self, first: int, last: int) -> tuple[list[int], list[int]]:
        """The stamps of a burst that holds over just the time of those rows, and each one's row."""
        times_ns: list[int] = []
        indices: list[int] = []
        sent_ns = self._sent_ns
        for index, start_ns, end_ns in zip(
            range(first, last), self._starts[first:last], self._ends[first:last]
        ):
            if start_ns != sent_ns:
                # Any sooner, a reading would be taken to hold over the time that was lost.
                start_ns = max(start_ns, sent_ns + BREAK_NS)
                if start_ns >= end_ns:
                    continue
                times_ns.append(start_ns)
                indices.append(index)
            if (length_ns := end_ns - start_ns) > _STEP_NS:
                count = -(-length_ns // _STEP_NS)
                times_ns += (start_ns + length_ns * step // count for step in range(1, count))
                indices += repeat(index, count - 1)
            times_ns.append(sent_ns := end_ns)
            indices.append(index)
        self._sent_ns = sent_ns
        return times_ns, indices


def _means(
    starts: list[int],
    ends: list[int],
    columns: Sequence[Sequence[float]],
    start_ns: int,
    end_ns: int,
) -> list[float]:
    first, last = bisect_right(ends, start_ns), bisect_left(starts, end_ns)
    if first >= last:
        return []
    lengths = list(map(float, map(sub, ends[first:last], starts[first:last])))
    lengths[0] -= max(0, start_ns - starts[first])
    lengths[-1] -= max(0, ends[last - 1] - end_ns)
    covered_ns = sum(lengths)
    if not covered_ns or covered_ns < LEAST_COVERED * (end_ns - start_ns):
        return []
    return [sum(map(mul, column[first:last], lengths)) / covered_ns for column in columns]


def _rounded(values: Sequence[float]) -> array[float]:
    """The bits that are dropped are noise, which would not compress."""
    return array("d", [(scaled := value * _SPLITTER) - (scaled - value) for value in values])
