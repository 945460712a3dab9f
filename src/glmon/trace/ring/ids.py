"""The ids that a trace has in place of a ring's own numbers."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field, replace

from glmon.model.calls import Count, Subject
from glmon.model.events import MAX_ID, Kind, Operation, Queue, Tally, Timing, Variant
from glmon.trace.folder import RingName
from glmon.trace.ring.definitions import DamagedRingError, Definitions

#: Shared by everything that comes while all other ids are in use.
OVERFLOW_ID = MAX_ID - 1
#: Of one ring's variants, so that a message can hold them all. Further ones count as variant 0.
_MOST_VARIANT_CHARACTERS = 3 << 20


class IdPool:
    """Small ids for operations, variants or queues, which must last through any number of programs.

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
    variants: dict[int, Variant] = field(default_factory=dict)
    subjects: list[Subject] = field(default_factory=list)
    counts: list[Count] = field(default_factory=list)
    events: list[bytes | bytearray] = field(default_factory=list)
    tallies: list[Tally] = field(default_factory=list)
    lost: int = 0
    shed: int = 0
    abandoned: int = 0


@dataclass
class IdPools:
    operations: IdPool = field(default_factory=IdPool)
    variants: IdPool = field(default_factory=IdPool)
    queues: IdPool = field(default_factory=IdPool)


class RingIds:
    """The lists are indexed as in the ring."""

    def __init__(
        self, name: RingName, program: str, definitions: Definitions, pools: IdPools
    ) -> None:
        self.operations: list[int] = []
        self.variants: list[int] = []
        self.queues: list[Queue] = []
        #: The ids of those operations that run on a device.
        self.device_work: set[int] = set()
        self._name, self._program, self._definitions, self._pools = (
            name,
            program,
            definitions,
            pools,
        )
        self._variant_ids: dict[Variant, int] = {}
        self._variant_characters = 0

    @property
    def lacks_variants(self) -> bool:
        return self._variant_characters > _MOST_VARIANT_CHARACTERS

    def of(self, operation: int, lane: int) -> tuple[int, int, int]:
        """The ids of the operation, its variant and the queue."""
        if operation >= len(self.operations) or lane >= len(self.queues):
            raise DamagedRingError("a count is for an unknown operation or queue")
        return self.operations[operation], self.variants[operation], self.queues[lane].id

    def give(self, news: News) -> None:
        """To all that the ring has defined since the last call."""
        definitions, api = self._definitions, self._definitions.api
        for index in range(len(self.operations), len(definitions.operations)):
            defined = definitions.operations[index]
            operation, is_new = self._pools.operations.acquire((api, defined.kind, defined.name))
            self.operations.append(operation)
            self.variants.append(self.variant(definitions.variants[index], news))
            if defined.kind.on_device:
                self.device_work.add(operation)
            if operation == OVERFLOW_ID:
                news.operations[operation] = Operation(operation, Kind.OTHER, "(other commands)")
            elif is_new:
                news.operations[operation] = replace(defined, id=operation)
        for device in definitions.devices[len(self.queues) :]:
            lane, timing = len(self.queues), Timing.ALIGNED if device else Timing.HOST
            queue_id, _ = self._pools.queues.acquire((self._name, lane))
            queue = Queue(queue_id, self._name.pid, self._program, lane, device, timing, api=api)
            self.queues.append(queue)
            news.queues[queue_id] = queue

    def variant(self, defined: Variant | None, news: News) -> int:
        """`defined` has 0 for its id."""
        if defined is None or not (defined.phases or defined.build):
            return 0
        if defined not in self._variant_ids and not self.lacks_variants:
            options = defined.build.options if defined.build else ""
            self._variant_characters += len(options) + sum(map(len, defined.phases))
            number, is_new = self._pools.variants.acquire(defined)
            self._variant_ids[defined] = number
            if is_new and number != OVERFLOW_ID:
                news.variants[number] = replace(defined, id=number)
        return self._variant_ids.get(defined, 0)

    def release(self) -> None:
        for operation in self.operations:
            self._pools.operations.release(operation)
        for variant in self._variant_ids.values():
            self._pools.variants.release(variant)
        for queue in self.queues:
            self._pools.queues.release(queue.id)
