"""Makes a trace smaller for a link that has fallen behind, without changing any total."""

from __future__ import annotations

import heapq
from collections import defaultdict
from dataclasses import replace
from operator import mul, sub

from glmon.model.events import EVENT, Event, Flag, Trace
from glmon.trace.columns import column

_MAX_WEIGHT = (1 << 32) - 1
_MAX_SLICES = 64


def shed(trace: Trace, max_events: int) -> Trace:
    """Keeps the longest events, and puts `Flag.SUMMARY` rows in place of the rest.

    A summary stands for one operation on one queue over a slice of time, and keeps its total time
    to within half a nanosecond a launch. Each such pair needs a row, so a trace with more pairs
    than `max_events` stays larger than that.
    """
    if len(trace.events) <= max_events * EVENT.size:
        return trace
    events = _Events(trace.events)
    groups = events.groups()
    room = max(0, max_events - len(groups))
    kept = set(heapq.nlargest(room // 2, range(len(events.starts)), events.durations.__getitem__))
    slices = min(_MAX_SLICES, 1 + (room - len(kept)) // len(groups))

    rows = [events.record(index) for index in sorted(kept)]
    replaced = 0
    for group in groups:
        rest = sorted(set(group) - kept, key=events.starts.__getitem__)
        size = max(1, -(-len(rest) // slices))
        for part in (rest[at : at + size] for at in range(0, len(rest), size)):
            if len(part) == 1:
                rows.append(events.record(part[0]))
            else:
                rows += events.summarise(part)
                replaced += events.count_raw(part)
    return replace(trace, events=b"".join(rows), shed=trace.shed + replaced)


class _Events:
    def __init__(self, packed: bytes) -> None:
        self._packed = packed
        self.starts = column(packed, "start_ns")
        self.durations = list(map(sub, column(packed, "end_ns"), self.starts))
        self._delays = list(map(sub, self.starts, column(packed, "queued_ns")))
        self._weights = column(packed, "weight")
        self._bytes = column(packed, "bytes")
        self._flags = column(packed, "flags")

    def groups(self) -> list[list[int]]:
        """Indexes by operation and queue. Failed commands are kept apart: they have no duration."""
        failed = map(int(Flag.FAILED).__and__, self._flags)
        keys = zip(column(self._packed, "operation"), column(self._packed, "queue"), failed)
        groups = defaultdict(list)
        for index, key in enumerate(keys):
            groups[key].append(index)
        return list(groups.values())

    def record(self, index: int) -> bytes:
        return self._packed[index * EVENT.size : (index + 1) * EVENT.size]

    def count_raw(self, indexes: list[int]) -> int:
        """Those that are not summaries from an earlier shedding."""
        flags = bytes(map(self._flags.__getitem__, indexes))
        return flags.count(0) + flags.count(Flag.FAILED)

    def summarise(self, indexes: list[int]) -> list[bytes]:
        weights = list(map(self._weights.__getitem__, indexes))
        weight = sum(weights)
        duration_ns, delay_ns, moved = (
            (2 * sum(map(mul, weights, map(values.__getitem__, indexes))) + weight) // (2 * weight)
            for values in (self.durations, self._delays, self._bytes)
        )
        middle = Event(*EVENT.unpack(self.record(indexes[len(indexes) // 2])))
        summary = Event(
            start_ns=middle.start_ns,
            end_ns=middle.start_ns + duration_ns,
            queued_ns=middle.start_ns - delay_ns,
            bytes=moved,
            timing=middle.timing,
            flags=middle.flags | Flag.SUMMARY,
            operation=middle.operation,
            queue=middle.queue,
        )
        shares = (min(left, _MAX_WEIGHT) for left in range(weight, 0, -_MAX_WEIGHT))
        return [EVENT.pack(*summary._replace(weight=share)) for share in shares]
