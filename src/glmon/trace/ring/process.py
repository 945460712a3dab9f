"""One traced process, in the model's terms."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import compress

from glmon.model.clock import MILLISECOND, SECOND, Clock, boot_ns
from glmon.model.events import EVENT, Event, Kind, Operation, Program, Queue, Running, Tally, Timing
from glmon.model.program_names import program_name
from glmon.trace.folder import RingName
from glmon.trace.ring.clocks import DeviceClock
from glmon.trace.ring.columns import Vector, byte_column, column
from glmon.trace.ring.ids import OVERFLOW_ID, IdPool
from glmon.trace.ring.lost import stand_ins
from glmon.trace.ring.placement import place_events, rename
from glmon.trace.ring.reader import HOST_LANE, DamagedRingError, Ring

#: A shorter command will have ended before anyone sees that it is running.
_LEAST_RUNNING_NS = 50 * MILLISECOND
_DAY_NS = 86_400 * SECOND


@dataclass
class News:
    """What one poll has gathered so far."""

    operations: dict[int, Operation] = field(default_factory=dict)
    queues: dict[int, Queue] = field(default_factory=dict)
    events: list[bytes | bytearray] = field(default_factory=list)
    tallies: list[Tally] = field(default_factory=list)
    running: list[Running] = field(default_factory=list)
    lost: int = 0
    shed: int = 0
    abandoned: int = 0


class TracedProcess:
    def __init__(
        self, name: RingName, ring: Ring, clock: Clock, operation_ids: IdPool, queue_ids: IdPool
    ) -> None:
        self.ring = ring
        self.program = Program(name.pid, program_name(ring.command_line()))
        #: The kinds of operation that it has been seen to carry out.
        self.kinds: set[Kind] = set()
        self._name = name
        self._clock = clock
        self._operation_ids, self._queue_ids = operation_ids, queue_ids
        # These are indexed as in the ring.
        self._operations: list[int] = []
        self._definitions: list[Operation] = []
        self._queues: list[Queue] = []
        self._clocks: list[DeviceClock] = []
        self._joined_ns = 0
        self._read_at_ns = name.created_ns + clock.offset_ns

    def __str__(self) -> str:
        return f"{self.program.name} (pid {self.program.pid})"

    def skip_to_now(self) -> None:
        self._joined_ns = self._read_at_ns = self._clock.now_ns()
        self.ring.skip_to_now()
        self.kinds.add(Kind.KERNEL)  # For all that is known; its silence needs no explaining.

    def read(self, news: News, alive: bool) -> None:
        self.ring.refresh()
        self._read_definitions(news)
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
            self._read_running(news)
        else:
            news.abandoned += self.ring.header.pending

    def oldest_unfinished(self) -> str:
        """The oldest command that was not seen to end, and its queue; empty if there is none."""
        lane, operation = self.ring.oldest_unfinished() or (HOST_LANE, 0)
        if lane == HOST_LANE or operation >= len(self._definitions):
            return ""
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

    def _read_definitions(self, news: News) -> None:
        for kind, name in self.ring.new_names():
            operation, is_new = self._operation_ids.acquire((kind, name))
            self._operations.append(operation)
            self._definitions.append(Operation(operation, kind, name))
            if operation == OVERFLOW_ID:
                news.operations[operation] = Operation(operation, Kind.OTHER, "(other commands)")
            elif is_new:
                news.operations[operation] = self._definitions[-1]
        for device in self.ring.new_lanes():
            lane = len(self._queues)
            queue_id, _ = self._queue_ids.acquire((self._name, lane))
            queue = Queue(queue_id, self.program.pid, self.program.name, lane, device)
            if lane == HOST_LANE:
                queue = replace(queue, device=None, timing=Timing.HOST)
            self._queues.append(queue)
            self._clocks.append(DeviceClock())
            news.queues[queue_id] = queue

    def _read_events(self, news: News) -> list[bytearray]:
        # A fork's ring is made only once its first command or wait is under way.
        life_ns = range(max(0, self._name.created_ns - _DAY_NS), boot_ns())
        queue_ids = [queue.id for queue in self._queues]
        blocks = []
        for block in self.ring.new_events():
            place_events(block, self._clocks, life_ns, self._clock.offset_ns)
            lanes = byte_column(block.events, "queue")
            rename(block.events, "operation", self._operations)
            rename(block.events, "queue", queue_ids)
            if self._joined_ns:
                self._count_stragglers(block.events, news)
            blocks.append(block.events)
        if blocks:
            news.events += blocks
            self._update_sampling(list(compress(column(blocks[-1], "weight"), lanes)))
            self._update_clock_labels(news)
        return blocks

    def _make_up_for_losses(self, read: list[bytearray], period: range, news: News) -> None:
        totals = [(*self._ids(*total[:2]), *total[2:]) for total in self.ring.new_totals()]
        untrusted = {q.id for q in self._queues if q.device and q.timing is not Timing.ALIGNED}
        news.events.append(stand_ins(totals, read, period, untrusted))

    def _count_stragglers(self, events: bytearray, news: News) -> None:
        """Counts commands that were under way when the monitor started, and have ended since."""
        enqueued = Vector.of(column(events, "queued_ns"))
        for index in enqueued.filled(self._joined_ns).where_above(enqueued):
            event = Event(*EVENT.unpack_from(events, index * EVENT.size))
            # The host's calls are counted as they end, and what is inferred has no enqueue time.
            if event.queue != self._queues[HOST_LANE].id and event.queued_ns:
                moved = min(event.weight * event.moved, 1 << 62)
                news.tallies.append(Tally(event.operation, event.queue, event.weight, moved))

    def _update_sampling(self, weights: Sequence[int]) -> None:
        if not weights:
            return
        one_in = sum(weights) / len(weights)
        if one_in > 4:  # Rounded, or the figure would flicker.
            one_in = 2 ** round(math.log2(one_in))
        self.program = replace(self.program, timing_one_in=math.ceil(one_in))

    def _update_clock_labels(self, news: News) -> None:
        for lane, (queue, clock) in enumerate(zip(self._queues, self._clocks)):
            if lane != HOST_LANE and (queue.timing, queue.clock_note) != (clock.timing, clock.note):
                queue = replace(queue, timing=clock.timing, clock_note=clock.note)
                self._queues[lane] = news.queues[queue.id] = queue

    def _read_running(self, news: News) -> None:
        latest_ns = boot_ns() - _LEAST_RUNNING_NS
        for lane, operation, since_ns in self.ring.running():
            if operation < len(self._operations) and 0 < since_ns <= latest_ns:
                since_ns += self._clock.offset_ns
                news.running.append(Running(*self._ids(operation, lane), since_ns))
