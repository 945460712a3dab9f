"""Turns a block of the layer's records into `EVENT` records, in place and a column at a time.

A Python statement for each event would cost ten times as much. Only small blocks, and the events
that a block's one offset does not suit, are handled singly.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from itertools import compress, repeat
from operator import add, gt, le

from glmon.model.clock import MILLISECOND
from glmon.model.events import Flag, Timing
from glmon.trace.clocks import DeviceClock, Stamps
from glmon.trace.columns import column, set_column
from glmon.trace.ring import Block, DamagedRingError

HOST_LANE = 0

_SAMPLE_EVERY = 128
_FEWEST_TO_SAMPLE = 48
#: Over this long, a drift of 100 ppm costs one offset 25 us.
_LONGEST_TO_SAMPLE_NS = 250 * MILLISECOND
_MAX_WEIGHT = 4096


def place_events(
    block: Block, clocks: Sequence[DeviceClock], life_ns: range, shift_ns: int
) -> None:
    """Puts the block's times on the host's boot clock, and adds `shift_ns` to them.

    `clocks` has one for each lane. No honest host time lies outside `life_ns`.
    """
    times = _Times(block)
    times.check(life_ns, len(clocks))
    singles = times.shift_by_lane(clocks) if times.is_dense() else range(len(times.lanes))
    times.place_singly(singles, clocks)
    for field, values in ("start_ns", times.starts), ("end_ns", times.ends):
        set_column(block.events, field, map(add, values, repeat(shift_ns)))
    set_column(block.events, "queued_ns", map(add, times.enqueued, repeat(shift_ns)))
    set_column(block.events, "timing", times.timings)


def rename(events: bytearray, field: str, ids: Sequence[int]) -> None:
    """Replaces a column of the process's own indexes with the ids that they stand for."""
    indexes = column(events, field)
    first = indexes[:1]
    try:
        if indexes == first * len(indexes):
            set_column(events, field, array("I", [ids[first[0]]]) * len(indexes))
        else:
            set_column(events, field, map(ids.__getitem__, indexes))
    except IndexError:
        raise DamagedRingError(f"an event names an unknown {field}") from None


class _Times:
    def __init__(self, block: Block) -> None:
        events = block.events
        self._events = events
        self._bounds = memoryview(block.bounds).cast("q")
        self._device_starts = self.starts = column(events, "start_ns").tolist()
        self._device_ends = self.ends = column(events, "end_ns").tolist()
        self.enqueued = column(events, "queued_ns").tolist()
        self.seen = self._bounds[1::2].tolist()
        self.lanes = column(events, "queue").tolist()
        self._distinct_lanes = set(self.lanes)
        self.timings = column(events, "timing")
        self._flags = column(events, "flags")

    def check(self, life_ns: range, lane_count: int) -> None:
        if min(self.enqueued) not in life_ns or max(self.seen) not in life_ns:
            raise DamagedRingError("an event is from outside the process's life")
        weights = set(column(self._events, "weight"))
        if (
            max(self._distinct_lanes) >= lane_count
            or not 1 <= min(weights) <= max(weights) <= _MAX_WEIGHT
            or self.timings.tobytes().translate(None, bytes([Timing.ALIGNED, Timing.HOST]))
            or self._flags.tobytes().translate(None, bytes([0, Flag.FAILED]))
        ):
            raise DamagedRingError("an event is unreadable")

    def is_dense(self) -> bool:
        span_ns = abs(self.enqueued[-1] - self.enqueued[0])
        return len(self.lanes) >= _FEWEST_TO_SAMPLE and span_ns <= _LONGEST_TO_SAMPLE_NS

    def shift_by_lane(self, clocks: Sequence[DeviceClock]) -> Sequence[int]:
        """Adds one offset to each lane's events. Returns those that it did not suit."""
        count = len(self.lanes)
        picks = {*range(0, count, _SAMPLE_EVERY), *map(self.lanes.index, self._distinct_lanes)}
        offsets: dict[int, int] = {}
        for lane, sample in self._by_lane(sorted({*picks, count - 1})).items():
            offset = 0 if lane == HOST_LANE else clocks[lane].fit(self._stamps(sample))
            # An offset that puts events before any host time sends them to be placed singly.
            offsets[lane] = -(1 << 64) if offset is None else offset
        shifts = list(map(offsets.__getitem__, self.lanes))
        self.starts = list(map(add, self.starts, shifts))
        self.ends = list(map(add, self.ends, shifts))

        misfits: set[int] = set()
        chain = (self.enqueued, self.starts, self.ends, self.seen)
        for earlier, later in zip(chain, chain[1:]):
            if not all(map(le, earlier, later)):
                misfits.update(compress(range(count), map(gt, earlier, later)))
        if self.timings.tobytes().count(Timing.HOST) > self.lanes.count(HOST_LANE):
            misfits.update(index for index in range(count) if self._is_unstamped(index))
        if Flag.FAILED in self._flags.tobytes():
            misfits.update(compress(range(count), self._flags))
        return sorted(misfits)

    def place_singly(self, indexes: Iterable[int], clocks: Sequence[DeviceClock]) -> None:
        for lane, on_lane in self._by_lane(indexes).items():
            if any(self.enqueued[index] > self.seen[index] for index in on_lane):
                raise DamagedRingError("an event ended before it was enqueued")
            stamped = [index for index in on_lane if self._is_stamped(index)]
            unstamped = [index for index in on_lane if self._is_unstamped(index)]
            for index in set(on_lane).difference(stamped, unstamped):
                # The host's own time, or a failed command, which took none.
                self.starts[index] = (self.seen if self._flags[index] else self.enqueued)[index]
                self.ends[index], self.timings[index] = self.seen[index], Timing.HOST
            clock = clocks[lane]
            for chosen, place in (stamped, clock.place), (unstamped, clock.place_by_host):
                for index, placed in zip(chosen, place(self._stamps(chosen)) if chosen else ()):
                    self.starts[index], self.ends[index], self.timings[index] = placed

    def _is_stamped(self, index: int) -> bool:
        return self.timings[index] != Timing.HOST and not self._flags[index]

    def _is_unstamped(self, index: int) -> bool:
        on_device = self.lanes[index] != HOST_LANE
        return on_device and self.timings[index] == Timing.HOST and not self._flags[index]

    def _by_lane(self, indexes: Iterable[int]) -> dict[int, list[int]]:
        grouped = defaultdict(list)
        for index in indexes:
            grouped[self.lanes[index]].append(index)
        return grouped

    def _stamps(self, indexes: Iterable[int]) -> list[Stamps]:
        starts, ends = self._device_starts, self._device_ends
        return [
            Stamps(self.enqueued[at], self._bounds[2 * at], starts[at], ends[at], self.seen[at])
            for at in indexes
        ]
