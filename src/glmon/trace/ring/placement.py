"""Turns a block of a tracer's records into `EVENT` records, in place.

Most blocks need only one offset for each lane, added a column at a time. Events are placed singly,
at twenty times the cost, where they are few or a clock is unsound.
"""

from __future__ import annotations

from array import array
from collections import defaultdict
from collections.abc import Iterable, Sequence
from functools import cached_property

from glmon.model.clock import MILLISECOND
from glmon.model.events import Flag, Timing
from glmon.trace.ring.clocks import TOLERANCE_NS, DeviceClock, Placed, Stamps
from glmon.trace.ring.columns import Vector, byte_column, column, look_up, set_column
from glmon.trace.ring.definitions import HOST_LANE, DamagedRingError
from glmon.trace.ring.reader import MAX_WEIGHT, Block

_SAMPLE_EVERY = 256
_FEWEST_TO_SAMPLE = 24
#: Over this long, a drift of 100 ppm puts one offset out by 40 us. NVIDIA's is 5 ppm.
_LONGEST_TO_SAMPLE_NS = 400 * MILLISECOND
_MAX_INFERRED_WEIGHT = 1 << 30
_FAILED, _INFERRED = Flag.FAILED.value, Flag.INFERRED.value
_WITHOUT_AFTER_UNTIMED = bytes(flags & ~Flag.AFTER_UNTIMED.value for flags in range(256))


def place_events(
    block: Block, clocks: Sequence[DeviceClock], life_ns: range, shift_ns: int
) -> None:
    """Puts the block's times on the host's boot clock, and adds `shift_ns` to them.

    `clocks` has one for each lane. No honest host time lies outside `life_ns`.
    """
    times = _Times(block)
    times.check(life_ns, len(clocks))
    starts, ends = times.place_together(clocks) or times.place_singly(clocks)
    shift = starts.filled(shift_ns)
    for field, vector in ("start_ns", starts), ("end_ns", ends), ("queued_ns", times.earliest):
        set_column(block.events, field, (vector + shift).values())
    if times.inferred:
        enqueued = column(block.events, "queued_ns")
        for index in times.inferred:
            enqueued[index] = 0
        set_column(block.events, "queued_ns", enqueued)


def rename(events: bytearray, field: str, ids: Sequence[int]) -> None:
    """Replaces a column of the process's own indexes with the ids that they stand for."""
    lowest, *higher = (byte_column(events, field, byte) for byte in range(4))
    if higher == [bytes(len(lowest))] * 3 and _all_below(lowest, len(ids)):
        set_column(events, field, look_up(lowest, ids, "I"))
        return
    try:
        set_column(events, field, list(map(ids.__getitem__, column(events, field))))
    except IndexError:
        raise DamagedRingError(f"an event names an unknown {field}") from None


def _all_below(values: bytes, limit: int) -> bool:
    return not values.translate(None, bytes(range(min(limit, 256))))


class _Times:
    """The columns of one block that say when."""

    def __init__(self, block: Block) -> None:
        self._events = events = block.events
        bounds = array("q", block.bounds)
        self._enqueued, self._seen = column(events, "queued_ns"), bounds[1::3]
        self._queued, self._untimed = bounds[0::3], bounds[2::3]
        self._starts, self._ends = column(events, "start_ns"), column(events, "end_ns")
        self._lanes = byte_column(events, "queue")
        self._timings = byte_column(events, "timing")
        self._flags = byte_column(events, "flags").translate(_WITHOUT_AFTER_UNTIMED)
        self.earliest, self._latest = Vector.of(self._enqueued), Vector.of(self._seen)

    def check(self, life_ns: range, lane_count: int) -> None:
        born, now = self.earliest.filled(life_ns.start), self.earliest.filled(life_ns.stop)
        chain = (born, self.earliest, self._latest, now)
        if any(map(Vector.is_anywhere_above, chain, chain[1:])):
            raise DamagedRingError("an event is from outside the process's life")
        weights = set(column(self._events, "weight"))
        heaviest = _MAX_INFERRED_WEIGHT if self.inferred else MAX_WEIGHT
        if not (
            1 <= min(weights) <= max(weights) <= heaviest
            and _all_below(self._lanes, lane_count)
            and _all_below(self._timings, len(Timing))
            and _all_below(self._flags, 2 * max(Flag))
        ):
            raise DamagedRingError("an event is unreadable")

    @cached_property
    def inferred(self) -> list[int]:
        if _all_below(self._flags, _INFERRED):
            return []
        return [index for index, flags in enumerate(self._flags) if flags & _INFERRED]

    def place_together(self, clocks: Sequence[DeviceClock]) -> tuple[Vector, Vector] | None:
        """Starts and ends by one offset for each lane, or None if that will not do."""
        offsets = self._fit_offsets(clocks) if self._is_dense_and_stamped() else None
        if offsets is None:
            return None
        shifts = Vector.of(look_up(self._lanes, offsets, "q"))
        starts, ends = Vector.of(self._starts) + shifts, Vector.of(self._ends) + shifts
        if starts.is_anywhere_above(ends):
            return None
        outside = {*self.earliest.where_above(starts), *ends.where_above(self._latest)}
        return self._nudge(starts.values(), ends.values(), outside) if outside else (starts, ends)

    def place_singly(self, clocks: Sequence[DeviceClock]) -> tuple[Vector, Vector]:
        placed: dict[int, Placed] = {}
        for lane, indexes in self._by_lane(range(len(self._lanes))).items():
            stamped, unstamped = [], []
            for index in indexes:
                if lane == HOST_LANE or self._flags[index] & _INFERRED:
                    placed[index] = Placed(self._enqueued[index], self._seen[index], Timing.HOST)
                elif self._flags[index] & _FAILED:
                    placed[index] = Placed(self._seen[index], self._seen[index], Timing.HOST)
                elif self._timings[index] == Timing.HOST:
                    unstamped.append(index)
                else:
                    stamped.append(index)
            if stamped:
                placed.update(zip(stamped, clocks[lane].place(self._stamps(stamped))))
            placed.update(zip(unstamped, clocks[lane].place_by_host(self._stamps(unstamped))))
        starts, ends, timings = zip(*map(placed.__getitem__, range(len(placed))))
        set_column(self._events, "timing", timings)
        return Vector.of(array("q", starts)), Vector.of(array("q", ends))

    def _is_dense_and_stamped(self) -> bool:
        return (
            len(self._lanes) >= _FEWEST_TO_SAMPLE
            and abs(self._enqueued[-1] - self._enqueued[0]) <= _LONGEST_TO_SAMPLE_NS
            and self._timings.count(Timing.HOST) == self._lanes.count(HOST_LANE)
            and _all_below(self._flags, 1)
        )

    def _fit_offsets(self, clocks: Sequence[DeviceClock]) -> list[int] | None:
        firsts = {self._lanes.find(lane) for lane in range(len(clocks))} - {-1}
        picks = sorted(firsts.union(range(0, len(self._lanes), _SAMPLE_EVERY)))
        offsets = [0] * len(clocks)
        for lane, sample in self._by_lane(picks).items():
            offset = 0 if lane == HOST_LANE else clocks[lane].fit(self._stamps(sample))
            if offset is None:
                return None
            offsets[lane] = offset
        return offsets

    def _nudge(
        self, starts: array[int], ends: array[int], indexes: Iterable[int]
    ) -> tuple[Vector, Vector] | None:
        """Moves events into their host bounds, if each is only just outside them."""
        for index in indexes:
            duration_ns = ends[index] - starts[index]
            start_ns = min(
                max(starts[index], self._enqueued[index]), self._seen[index] - duration_ns
            )
            if start_ns < self._enqueued[index] or abs(start_ns - starts[index]) > TOLERANCE_NS:
                return None
            starts[index], ends[index] = start_ns, start_ns + duration_ns
        return Vector.of(starts), Vector.of(ends)

    def _by_lane(self, indexes: Iterable[int]) -> dict[int, list[int]]:
        grouped = defaultdict(list)
        for index in indexes:
            grouped[self._lanes[index]].append(index)
        return grouped

    def _stamps(self, indexes: Sequence[int]) -> list[Stamps]:
        columns = self._enqueued, self._queued, self._starts, self._ends, self._seen, self._untimed
        return list(map(Stamps, *(map(each.__getitem__, indexes) for each in columns)))
