"""Makes a trace smaller for a link that has fallen behind, without changing any total."""

from __future__ import annotations

import heapq
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import replace
from itertools import compress, count
from operator import mul, sub

from glmon.model.events import EVENT, MAX_EVENT_WEIGHT, Event, Flag, Timing, Trace
from glmon.trace.ring.columns import byte_column, column, set_column

_MAX_SLICES = 64
_IS_ALIGNED = bytes(timing == Timing.ALIGNED.value for timing in range(256))
_IS_MEASURED = bytes(not flags & (Flag.SUMMARY.value | Flag.INFERRED.value) for flags in range(256))


def shed(trace: Trace, max_events: int) -> Trace:
    """Keeps the longest events, and puts `Flag.SUMMARY` rows in place of the rest.

    A summary stands for a run of one operation's events on one queue, and keeps their total time
    to within half a nanosecond a launch. Each such pair needs a row, and so does each queue's last
    exact event, so a trace with more of those than `max_events` stays larger than that.

    On a queue that loses events, those that stay get `Flag.AFTER_UNTIMED`. Its last stays because
    the next trace's first event may count on it.
    """
    if len(trace.events) <= max_events * EVENT.size:
        return trace
    events = _Events(trace.events)
    groups = events.groups()
    lasts = events.last_exact()
    room = max(0, max_events - len(groups) - len(lasts))
    longest = events.longest(room // 2)
    slices = min(_MAX_SLICES, 1 + (room - len(longest)) // len(groups))

    kept = longest | lasts
    rows = [events.record(index) for index in sorted(kept)]
    thinned: set[int] = set()
    replaced = 0
    for group in groups:
        rest = [index for index in group if index not in kept]
        size = max(1, -(-len(rest) // slices))
        for run in (rest[at : at + size] for at in range(0, len(rest), size)):
            if len(run) == 1:
                rows.append(events.record(run[0]))
            else:
                rows += events.summarise(run)
                replaced += events.count_raw(run)
                thinned.add(events.queues[run[0]])
    return replace(trace, events=_flagged(b"".join(rows), thinned), shed=trace.shed + replaced)


def _exact(packed: bytes) -> Iterator[int]:
    """For each event, whether it is at its command's true place."""
    aligned = byte_column(packed, "timing").translate(_IS_ALIGNED)
    return map(mul, aligned, byte_column(packed, "flags").translate(_IS_MEASURED))


def _flagged(packed: bytes, queues: set[int]) -> bytes:
    flags, events = column(packed, "flags"), bytearray(packed)
    for index, queue in compress(enumerate(column(packed, "queue")), _exact(packed)):
        if queue in queues:
            flags[index] |= Flag.AFTER_UNTIMED.value
    set_column(events, "flags", flags)
    return bytes(events)


class _Events:
    def __init__(self, packed: bytes) -> None:
        self._packed = packed
        self._ends = column(packed, "end_ns")
        self._durations = list(map(sub, self._ends, column(packed, "start_ns")))
        self.queues = column(packed, "queue")
        self._weights = column(packed, "weight").tolist()
        self._flags = column(packed, "flags").tobytes()

    def groups(self) -> list[list[int]]:
        """Indexes by operation, variant and queue. Failed commands, with no duration, are apart."""
        failed = self._flags.translate(bytes(flags & Flag.FAILED for flags in range(256)))
        keys = zip(
            *(column(self._packed, f) for f in ("operation", "variant")), self.queues, failed
        )
        groups = defaultdict(list)
        for index, key in enumerate(keys):
            groups[key].append(index)
        return list(groups.values())

    def last_exact(self) -> set[int]:
        exact = compress(count(), _exact(self._packed))
        by_end = sorted(exact, key=self._ends.__getitem__)
        return set(dict(zip(map(self.queues.__getitem__, by_end), by_end)).values())

    def longest(self, number: int) -> set[int]:
        if number == 0:
            return set()
        least_ns = heapq.nlargest(number, self._durations)[-1]
        return set(compress(count(), map(least_ns.__lt__, self._durations)))

    def record(self, index: int) -> bytes:
        return self._packed[index * EVENT.size : (index + 1) * EVENT.size]

    def count_raw(self, indexes: list[int]) -> int:
        """Those that are not summaries from an earlier shedding."""
        summary = Flag.SUMMARY.value
        return sum(not self._flags[index] & summary for index in indexes)

    def summarise(self, indexes: list[int]) -> Iterator[bytes]:
        """The summary has the mean duration, and the times of the middle event."""
        weights = list(map(self._weights.__getitem__, indexes))
        weight = sum(weights)
        total_ns = sum(map(mul, weights, map(self._durations.__getitem__, indexes)))
        middle = Event(*EVENT.unpack(self.record(indexes[len(indexes) // 2])))
        summary = Event(
            start_ns=middle.start_ns,
            end_ns=middle.start_ns + (2 * total_ns + weight) // (2 * max(weight, 1)),
            queued_ns=middle.queued_ns,
            timing=middle.timing,
            flags=middle.flags & Flag.FAILED | Flag.SUMMARY,
            operation=middle.operation,
            variant=middle.variant,
            queue=middle.queue,
        )
        for left in range(weight, 0, -MAX_EVENT_WEIGHT):
            yield EVENT.pack(*summary._replace(weight=min(left, MAX_EVENT_WEIGHT)))
