"""Follows one ring, and tells what is new in it in the model's terms."""

from __future__ import annotations

import math
import struct
from collections import Counter, deque
from collections.abc import Container, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

from glmon.model.clock import MILLISECOND, SECOND, Clock, boot_ns
from glmon.model.events import (
    EVENT,
    MAX_EVENT_WEIGHT,
    MAX_ID,
    Event,
    Flag,
    Kind,
    Operation,
    Program,
    Queue,
    Running,
    Tally,
    Timing,
)
from glmon.model.program_names import program_name
from glmon.trace.folder import RingName
from glmon.trace.ring.clocks import DeviceClock
from glmon.trace.ring.columns import Vector, column
from glmon.trace.ring.continuity import Continuity
from glmon.trace.ring.placement import place_events, rename
from glmon.trace.ring.reader import LEASE_TICKS, DamagedRingError, Ring

#: A shorter command will have ended before anyone sees that it is running.
_LEAST_RUNNING_NS = 50 * MILLISECOND
#: Timed runs come up to 5 s apart, so the share that is timed is then a mean over this long.
_RUNS_MEAN_NS = 10 * SECOND
_DAY_NS = 86_400 * SECOND
#: Of the events that stand in for lost ones: for one operation, and for one read.
_MAX_SLICES, _MAX_ROWS = 64, 4096
#: When the monitor joined the process. The ring's own bookmark follows.
_BOOKMARK = struct.Struct("<q")
#: Shared by everything that comes while all other ids are in use.
OVERFLOW_ID = MAX_ID - 1


class IdPool:
    """Small ids for operations or queues, which must last through any number of programs.

    Each key has one id for as long as anyone holds it. Ids go round in order, so a freed one is
    reused as late as possible.
    """

    def __init__(self) -> None:
        self._ids: dict[Hashable, int] = {}
        self._keys: dict[int, Hashable] = {}
        self._holders: dict[int, int] = {}
        self._last = 0

    def acquire(self, key: Hashable) -> tuple[int, bool]:
        """The key's id, and whether that is news."""
        known = self._ids.get(key)
        if known is not None:
            self._holders[known] += 1
            return known, False
        if len(self._ids) == OVERFLOW_ID - 1:
            return OVERFLOW_ID, True
        while True:
            self._last = self._last % (OVERFLOW_ID - 1) + 1
            if self._last not in self._keys:
                break
        self._ids[key], self._keys[self._last], self._holders[self._last] = self._last, key, 1
        return self._last, True

    def release(self, held: int) -> None:
        if held == OVERFLOW_ID:
            return
        self._holders[held] -= 1
        if self._holders[held] == 0:
            del self._holders[held], self._ids[self._keys.pop(held)]


@dataclass
class News:
    """What one poll has gathered so far."""

    operations: dict[int, Operation] = field(default_factory=dict)
    queues: dict[int, Queue] = field(default_factory=dict)
    events: list[bytes | bytearray] = field(default_factory=list)
    tallies: list[Tally] = field(default_factory=list)
    lost: int = 0
    shed: int = 0
    abandoned: int = 0


class RingFollower:
    """A process has one ring for each API that it uses."""

    def __init__(
        self, name: RingName, ring: Ring, clock: Clock, operation_ids: IdPool, queue_ids: IdPool
    ) -> None:
        ring.refresh_definitions()
        self.name, self.ring = name, ring
        self.program = Program(name.pid, program_name(ring.definitions.command_line))
        #: The kinds of operation that it has been seen to carry out.
        self.kinds: set[Kind] = set()
        #: As last read. Every trace lists them, even one for which this ring was not read.
        self.running: list[Running] = []
        self._clock = clock
        self._operation_ids, self._queue_ids = operation_ids, queue_ids
        # These are indexed as in the ring.
        self._operations: list[int] = []
        self._definitions = ring.definitions.operations
        self._queues: list[Queue] = []
        self._clocks: list[DeviceClock] = []
        #: The ids of those operations that run on a device.
        self._device_work: set[int] = set()
        self._continuity = Continuity()
        #: For each recent read: its time, its launches by weight, and its events.
        self._recent_reads: deque[tuple[int, int, int]] = deque()
        self._joined_ns = 0
        self._read_at_ns = name.created_ns + clock.offset_ns

    def __str__(self) -> str:
        return f"{self.program.name} (pid {self.program.pid})"

    def skip_to_now(self) -> None:
        self._joined_ns = self._read_at_ns = self._clock.now_ns()
        self.ring.skip_to_now()
        self.kinds.add(Kind.KERNEL)  # For all that is known; its silence needs no explaining.

    def bookmark(self) -> bytes:
        """Definitions need no place in it: whoever resumes reads them all again."""
        return _BOOKMARK.pack(self._joined_ns) + self.ring.bookmark()

    def resume(self, bookmark: bytes) -> None:
        (self._joined_ns,) = _BOOKMARK.unpack_from(bookmark)
        self.ring.resume(bookmark[_BOOKMARK.size :])
        self.kinds.add(Kind.KERNEL)  # As in skip_to_now.

    def read(self, news: News, alive: bool) -> None:
        self.ring.refresh()
        self._give_ids(news)
        for operation, lane, launches, moved in self.ring.new_launches():
            news.tallies.append(Tally(*self._ids(operation, lane), launches, moved))
            self.kinds.add(self._definitions[operation].kind)
        period = range(self._read_at_ns, self._clock.now_ns())
        self._read_at_ns = period.stop
        blocks = self._read_events(news)
        if lost := self.ring.new_losses():
            news.lost += lost
            self._make_up_for_losses(blocks, period, news)
        if alive:
            self.running = self._read_running()
        else:
            news.abandoned += self.ring.header.pending

    def oldest_unfinished(self) -> str:
        """The oldest command that was not seen to end, and its queue; empty if there is none."""
        oldest = self.ring.oldest_unfinished()
        if not oldest or oldest[1] >= len(self._definitions):
            return ""
        lane, operation = oldest
        command = self._definitions[operation]
        name = f"one of {', '.join(command.suspects)}" if command.suspects else command.name
        return f"{name} on queue {lane}"

    def release_ids(self) -> None:
        for operation in self._operations:
            self._operation_ids.release(operation)
        for queue in self._queues:
            self._queue_ids.release(queue.id)

    def _ids(self, operation: int, lane: int) -> tuple[int, int]:
        if operation >= len(self._operations) or lane >= len(self._queues):
            raise DamagedRingError("a count is for an unknown operation or queue")
        return self._operations[operation], self._queues[lane].id

    def _give_ids(self, news: News) -> None:
        api = self.ring.definitions.api
        for defined in self._definitions[len(self._operations) :]:
            operation, is_new = self._operation_ids.acquire((api, defined.kind, defined.name))
            self._operations.append(operation)
            if defined.kind.on_device:
                self._device_work.add(operation)
            if operation == OVERFLOW_ID:
                news.operations[operation] = Operation(operation, Kind.OTHER, "(other commands)")
            elif is_new:
                news.operations[operation] = replace(defined, id=operation)
        for device in self.ring.definitions.devices[len(self._queues) :]:
            lane, timing = len(self._queues), Timing.ALIGNED if device else Timing.HOST
            queue_id, _ = self._queue_ids.acquire((self.name, lane))
            queue = Queue(queue_id, self.name.pid, self.program.name, lane, device, timing, api=api)
            self._queues.append(queue)
            self._clocks.append(DeviceClock())
            news.queues[queue_id] = queue

    def _read_events(self, news: News) -> list[bytearray]:
        # A fork's ring is made only once its first command or wait is under way.
        life_ns = range(max(0, self.name.created_ns - _DAY_NS), boot_ns())
        queue_ids = [queue.id for queue in self._queues]
        blocks = []
        for block in self.ring.new_events():
            place_events(block, self._clocks, life_ns, self._clock.offset_ns)
            self._continuity.mark(block, len(queue_ids))
            rename(block.events, "operation", self._operations)
            rename(block.events, "queue", queue_ids)
            if self._joined_ns:
                self._count_stragglers(block.events, news)
            blocks.append(block.events)
        if blocks:
            news.events += blocks
            self._update_sampling(blocks)
            self._update_clock_labels(news)
        return blocks

    def _make_up_for_losses(self, read: list[bytearray], period: range, news: News) -> None:
        totals = [(*self._ids(*total[:2]), *total[2:]) for total in self.ring.new_totals()]
        untrusted = {q.id for q in self._queues if q.device and q.timing is not Timing.ALIGNED}
        news.events.append(_stand_ins(totals, read, period, untrusted))

    def _count_stragglers(self, events: bytearray, news: News) -> None:
        """Counts commands that were under way when the monitor started, and have ended since."""
        enqueued = Vector.of(column(events, "queued_ns"))
        for index in enqueued.filled(self._joined_ns).where_above(enqueued):
            event = Event(*EVENT.unpack_from(events, index * EVENT.size))
            # The host's calls are counted as they end, and what is inferred has no enqueue time.
            if event.operation in self._device_work and event.queued_ns:
                moved = min(event.weight * event.moved, 1 << 62)
                news.tallies.append(Tally(event.operation, event.queue, event.weight, moved))

    def _update_sampling(self, blocks: list[bytearray]) -> None:
        has_runs = self.ring.header.lease_age < LEASE_TICKS
        events = b"".join(blocks) if has_runs else blocks[-1]
        on_device = map(self._device_work.__contains__, column(events, "operation"))
        weights = list(compress(column(events, "weight"), on_device))
        if not weights:
            return
        reads = self._recent_reads
        while reads and (not has_runs or reads[0][0] < self._read_at_ns - _RUNS_MEAN_NS):
            reads.popleft()
        reads.append((self._read_at_ns, sum(weights), len(weights)))
        _, launches, timed = map(sum, zip(*reads))
        one_in = launches / timed
        if one_in > 4:  # Rounded, or the figure would flicker.
            one_in = 2 ** round(math.log2(one_in))
        self.program = replace(self.program, timing_one_in=math.ceil(one_in))

    def _update_clock_labels(self, news: News) -> None:
        for lane, (queue, clock) in enumerate(zip(self._queues, self._clocks)):
            if queue.device and (queue.timing, queue.clock_note) != (clock.timing, clock.note):
                queue = replace(queue, timing=clock.timing, clock_note=clock.note)
                self._queues[lane] = news.queues[queue.id] = queue

    def _read_running(self) -> list[Running]:
        latest_ns = boot_ns() - _LEAST_RUNNING_NS
        return [
            Running(*self._ids(operation, lane), since_ns + self._clock.offset_ns)
            for lane, operation, since_ns in self.ring.running()
            if operation < len(self._operations) and 0 < since_ns <= latest_ns
        ]


def _stand_ins(
    totals: Iterable[tuple[int, int, int, int]],
    read: Sequence[bytearray],
    period: range,
    untrusted_queues: Container[int],
) -> bytes:
    """`Flag.SUMMARY` events for whatever `totals` has and `read` lacks, so that no total shrinks.

    A total is an operation, a queue, a weight and a time. The lost events ended in `period`, before
    any that were read. Where a queue's stamps are not to be trusted, neither is its time, and they
    are taken to be like those that were read.
    """
    weights, times_ns = _sums(read)
    firsts = [min(column(block, "end_ns")) for block in read[:1]]
    end_ns = max(period.start, min([period.stop, *firsts]))
    missing = []
    for operation, queue, weight, total_ns in totals:
        pair = operation, queue
        weight, total_ns = weight - weights[pair], total_ns - times_ns[pair]
        if queue in untrusted_queues:
            total_ns = weight * times_ns[pair] // max(weights[pair], 1)
        if 0 < weight <= MAX_EVENT_WEIGHT and 0 < total_ns // weight <= period.stop:
            missing.append((operation, queue, weight, total_ns))
    slices = max(1, min(_MAX_SLICES, _MAX_ROWS // max(len(missing), 1)))
    spread = range(period.start, end_ns)
    return b"".join(row for each in missing for row in _spread(*each, spread, slices))


def _sums(read: Sequence[bytearray]) -> tuple[Counter[tuple[int, int]], Counter[tuple[int, int]]]:
    weights: Counter[tuple[int, int]] = Counter()
    times_ns: Counter[tuple[int, int]] = Counter()
    fields = ("operation", "queue", "weight", "start_ns", "end_ns", "flags")
    failed = Flag.FAILED.value
    for block in read:
        for operation, queue, weight, start, end, flags in zip(*(column(block, f) for f in fields)):
            if not flags & failed:
                weights[operation, queue] += weight
                times_ns[operation, queue] += weight * (end - start)
    return weights, times_ns


def _spread(
    operation: int, queue: int, weight: int, total_ns: int, period: range, slices: int
) -> Iterator[bytes]:
    slices = min(slices, weight)
    mean_ns = round(total_ns / weight)
    for index in range(slices):
        end_ns = period.start + len(period) * (index + 1) // slices
        yield EVENT.pack(
            *Event(
                start_ns=end_ns - mean_ns,
                end_ns=end_ns,
                timing=Timing.HOST,
                flags=Flag.SUMMARY,
                operation=operation,
                queue=queue,
                weight=weight * (index + 1) // slices - weight * index // slices,
            )
        )
