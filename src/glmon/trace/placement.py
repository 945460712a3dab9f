"""Turns a block of the layer's records into `EVENT` records, in place and a column at a time.

A Python statement for each event would cost ten times as much. Events are handled singly only
where they are few, or their clock is unsound.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress, repeat
from operator import add, gt, le

from glmon.model.clock import MILLISECOND
from glmon.model.events import Flag, Timing
from glmon.trace.clocks import TOLERANCE_NS, DeviceClock, Stamps
from glmon.trace.columns import column, set_column
from glmon.trace.ring import HOST_LANE, MAX_WEIGHT, Block, DamagedRingError

_SAMPLE_EVERY = 128
_FEWEST_TO_SAMPLE = 48
#: Over this long, a drift of 100 ppm puts one offset out by 25 us.
_LONGEST_TO_SAMPLE_NS = 250 * MILLISECOND


def place_events(
    block: Block, clocks: Sequence[DeviceClock], life_ns: range, shift_ns: int
) -> None:
    """Puts the block's times on the host's boot clock, and adds `shift_ns` to them.

    `clocks` has one for each lane. No honest host time lies outside `life_ns`.
    """
    times = _Times(block)
    times.check(life_ns, len(clocks))
    unsuited = times.shift_by_lane(clocks) if times.is_dense() else times.distinct_lanes
    if unsuited:
        times.place_singly(unsuited, clocks)
    columns = {"start_ns": times.starts, "end_ns": times.ends, "queued_ns": times.enqueued}
    for field, values in columns.items():
        set_column(block.events, field, map(add, values, repeat(shift_ns)))
    set_column(block.events, "timing", times.timings)


def rename(events: bytearray, field: str, ids: Sequence[int]) -> None:
    """Replaces a column of the process's own indexes with the ids that they stand for."""
    indexes = column(events, field)
    try:
        if indexes == indexes[:1] * len(indexes):
            set_column(events, field, array("I", [ids[indexes[0]]]) * len(indexes))
        else:
            set_column(events, field, map(ids.__getitem__, indexes))
    except IndexError:
        raise DamagedRingError(f"an event names an unknown {field}") from None


class _Times:
    """The columns of one block that say when."""

    def __init__(self, block: Block) -> None:
        self._events = events = block.events
        self._bounds = memoryview(block.bounds).cast("q")
        self._device_starts = column(events, "start_ns").tolist()
        self._device_ends = column(events, "end_ns").tolist()
        self._seen = self._bounds[1::2].tolist()
        self._lanes = column(events, "queue").tolist()
        self._failed = column(events, "flags").tobytes()
        self._indexes = range(len(self._lanes))
        self.distinct_lanes = set(self._lanes)
        self.enqueued = column(events, "queued_ns").tolist()
        self.starts, self.ends = self._device_starts.copy(), self._device_ends.copy()
        self.timings = column(events, "timing")

    def check(self, life_ns: range, lane_count: int) -> None:
        if min(self.enqueued) not in life_ns or max(self._seen) not in life_ns:
            raise DamagedRingError("an event is from outside the process's life")
        weights = set(column(self._events, "weight"))
        if (
            max(self.distinct_lanes) >= lane_count
            or not 1 <= min(weights) <= max(weights) <= MAX_WEIGHT
            or self.timings.tobytes().translate(None, bytes([Timing.ALIGNED, Timing.HOST]))
            or self._failed.translate(None, bytes([0, Flag.FAILED]))
        ):
            raise DamagedRingError("an event is unreadable")

    def is_dense(self) -> bool:
        span_ns = abs(self.enqueued[-1] - self.enqueued[0])
        return len(self._lanes) >= _FEWEST_TO_SAMPLE and span_ns <= _LONGEST_TO_SAMPLE_NS

    def shift_by_lane(self, clocks: Sequence[DeviceClock]) -> set[int]:
        """Adds one offset to each lane's events. Returns the lanes for which that will not do."""
        lanes = self._lanes
        # The layer marks what it knows to be without stamps, which on a device is rare.
        if Flag.FAILED in self._failed or (
            self.timings.tobytes().count(Timing.HOST) > lanes.count(HOST_LANE)
        ):
            return self.distinct_lanes
        picks = {*self._indexes[::_SAMPLE_EVERY], *map(lanes.index, self.distinct_lanes)}
        offsets, unsuited = {}, set()
        for lane, sample in self._by_lane(sorted(picks)).items():
            offset = 0 if lane == HOST_LANE else clocks[lane].fit(self._stamps(sample))
            offsets[lane] = offset or 0
            if offset is None:
                unsuited.add(lane)
        shifts = list(map(offsets.__getitem__, lanes))
        self.starts = list(map(add, self.starts, shifts))
        self.ends = list(map(add, self.ends, shifts))

        chain = (self.enqueued, self.starts, self.ends, self._seen)
        for earlier, later in zip(chain, chain[1:]):
            if all(map(le, earlier, later)):
                continue
            for index in compress(self._indexes, map(gt, earlier, later)):
                if lanes[index] not in unsuited and not self._nudge(index):
                    unsuited.add(lanes[index])
        return unsuited

    def place_singly(self, lanes: set[int], clocks: Sequence[DeviceClock]) -> None:
        chosen = compress(self._indexes, map(lanes.__contains__, self._lanes))
        for lane, indexes in self._by_lane(chosen).items():
            stamped, unstamped = [], []
            for index in indexes:
                enqueued_ns, seen_ns = self.enqueued[index], self._seen[index]
                if enqueued_ns > seen_ns:
                    raise DamagedRingError("an event ended before it was enqueued")
                if self._failed[index]:
                    self._set(index, seen_ns, seen_ns, Timing.HOST)
                elif lane == HOST_LANE:
                    self._set(index, enqueued_ns, seen_ns, Timing.HOST)
                elif self.timings[index] == Timing.HOST:
                    unstamped.append(index)
                else:
                    stamped.append(index)
            clock = clocks[lane]
            for group, place in (stamped, clock.place), (unstamped, clock.place_by_host):
                for index, placed in zip(group, place(self._stamps(group)) if group else ()):
                    self._set(index, *placed)

    def _nudge(self, index: int) -> bool:
        """Moves an event that is only just outside its host bounds into them."""
        start_ns, duration_ns = self.starts[index], self.ends[index] - self.starts[index]
        earliest_ns, latest_ns = self.enqueued[index], self._seen[index] - duration_ns
        moved_ns = min(max(start_ns, earliest_ns), latest_ns)
        if duration_ns < 0 or moved_ns < earliest_ns or abs(moved_ns - start_ns) > TOLERANCE_NS:
            return False
        self.starts[index], self.ends[index] = moved_ns, moved_ns + duration_ns
        return True

    def _set(self, index: int, start_ns: int, end_ns: int, timing: Timing) -> None:
        self.starts[index], self.ends[index], self.timings[index] = start_ns, end_ns, timing

    def _by_lane(self, indexes: Iterable[int]) -> dict[int, list[int]]:
        grouped = defaultdict(list)
        for index in indexes:
            grouped[self._lanes[index]].append(index)
        return grouped

    def _stamps(self, indexes: Iterable[int]) -> list[Stamps]:
        starts, ends = self._device_starts, self._device_ends
        return [
            Stamps(self.enqueued[at], self._bounds[2 * at], starts[at], ends[at], self._seen[at])
            for at in indexes
        ]
